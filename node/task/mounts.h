/* A list of task_mount: what a driver mounts into one task. */
#pragma once

#include "node/task/driver/driver.h"

/* Adds a copy of the mount, unless an equal one is there. Fails if a different mount has the same
 * path in the task. */
MUST_USE int mounts_add(struct vec *mounts, const struct task_mount *mount, struct error *err);
/* Sorts parents before what is mounted beneath them. */
void mounts_sort(struct vec *mounts);
void mounts_clear(struct vec *mounts);
