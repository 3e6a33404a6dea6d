/* Writes what happens to a task into its state, and has the allocation save and report that. */
#pragma once

#include "node/alloc/task_runner.h"
#include "node/task/state.h"

/* Counts a task's end against its policy. Returns false if it has had all its attempts, and
 * otherwise sets `progress->restart_at_ns`. */
bool restart_plan(struct task_progress *progress, const struct restart_policy *policy,
                  int64_t now_ns);

/* The caller may fill in more of the event until it returns to the loop. */
PRINTF(3)
struct task_event *history_add(const struct task_setup *task, const char *type, const char *format,
                               ...);
void history_add_exit(const struct task_setup *task, struct exit_status status);
/* Adds no event, and so saves nothing: add an event too. */
void history_mark_dead(const struct task_setup *task, bool failed);
void history_mark_killed(const struct task_setup *task);
/* Both make the task pending again. Only the second counts against the restart policy. */
void history_restart_now(const struct task_setup *task);
void history_restart_or_fail(const struct task_setup *task);
