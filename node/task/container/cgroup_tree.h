/* Where tasks' cgroups go in the hierarchy of version 2. There a cgroup may hold either processes
 * or children with limits, so tasks cannot be beneath the agent's own, as they are in version 1.
 * They go beneath the cgroup that $ORCH_TASKS_CGROUP names, or else beneath the parent of the
 * agent's. All block. */
#pragma once

#include "node/task/container/cgroups.h"

/* Changes nothing. Fails, with the cause, unless tasks can get limits, in either version.
 * Waits up to 10 s for a named cgroup that does not exist. */
MUST_USE int cgroup_tree_check(struct error *err);
/* Makes room for a task's cgroup, which it does not create. Returns the path of that beneath
 * CGROUP_MOUNT, to free. It may move this process, and others, to another cgroup. Fails with
 * ERR_UNAVAILABLE if the parent is missing or not ready. */
MUST_USE char *cgroup_tree_place(const char *name, struct error *err);
