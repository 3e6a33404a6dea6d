/* A container's cgroups, of version 1 or 2, as runc_cgroups gives them. All block. */
#pragma once

#include "node/task/driver/driver.h"

/* Whether the machine has version 2 alone. */
bool cgroups_are_unified(void);
/* Moves this process into the cgroups. */
MUST_USE int cgroups_join(const struct string_map *cgroups, struct error *err);
MUST_USE bool cgroups_measure(const struct string_map *cgroups, struct task_usage *usage);
/* How many of their processes the kernel has killed for want of memory. */
int64_t cgroups_oom_kills(const struct string_map *cgroups);
