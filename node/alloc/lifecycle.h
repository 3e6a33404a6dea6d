/* The order in which the tasks of a group start and stop. It is derived from what is saved of
 * them, so an agent that restarts finds its place again. No I/O. */
#pragma once

#include "node/task/state.h"

/* `saved` has a state and a progress for each task of `group`, in the same order. */
struct lifecycle_view {
    const struct group *group;
    const struct saved_alloc *saved;
};

/* Whether the task at `index` may begin a run now. */
bool lifecycle_may_start(struct lifecycle_view view, size_t index);
/* Whether a task that must end before the one at `index` can start still has a run. */
bool lifecycle_is_held_back(struct lifecycle_view view, size_t index);
bool lifecycle_must_stop(struct lifecycle_view view, size_t index);
/* Whether the allocation has been stopped, a task has failed, or the main tasks have ended. */
bool lifecycle_is_ending(struct lifecycle_view view);
/* Whether a poststop task runs or is still to run. */
bool lifecycle_owes_poststop(struct lifecycle_view view);

static inline bool task_is_poststop(const struct task *task) {
    return task->lifecycle && task->lifecycle->hook == HOOK_POSTSTOP;
}

/* Whether a run that succeeds is the task's last. */
static inline bool task_is_meant_to_end(const struct job *job, const struct task *task) {
    return task->lifecycle ? !task_is_lasting(task) : job_is_batch(job);
}
