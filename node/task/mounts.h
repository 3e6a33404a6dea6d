/* A list of task_mount: what a driver mounts into one task. */
#pragma once

#include "node/task/driver/driver.h"

/* Adds a copy, unless the same is there. Fails if another is at its path. */
MUST_USE int mounts_add(struct vec *mounts, const struct task_mount *mount, struct error *err);
/* Parents first. */
void mounts_sort(struct vec *mounts);
void mounts_clear(struct vec *mounts);
