#pragma once

#include "node/task/state.h"

/* Counts a task's end against its policy. Returns false if it has had all its attempts, and
 * otherwise sets `progress->restart_at_ns`. */
bool restart_plan(struct task_progress *progress, const struct restart_policy *policy,
                  int64_t now_ns);
