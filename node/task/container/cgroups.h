/* The files of cgroups, of version 1 or 2. `cgroups` are a container's, as runc_cgroups gives them.
 * All block. */
#pragma once

#include "node/task/driver/driver.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

/* Whether the machine has version 2 alone. */
bool cgroups_are_unified(void);
/* Writes to one of a cgroup's files. Sets errno on failure. */
bool cgroup_write(const char *folder, const char *file, const char *text);
/* For those in the cgroup itself, and not in its children. */
void cgroup_for_each_process(const char *folder, void (*visit)(void *ctx, pid_t pid), void *ctx);

/* Moves this process into the cgroups. */
MUST_USE int cgroups_join(const struct string_map *cgroups, struct error *err);
MUST_USE bool cgroups_measure(const struct string_map *cgroups, struct task_usage *usage);
/* How many of their processes the kernel has killed for want of memory. */
int64_t cgroups_oom_kills(const struct string_map *cgroups);
