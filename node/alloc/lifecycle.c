#include "node/alloc/lifecycle.h"

enum role {
    ROLE_PRESTART = 1 << 0,
    ROLE_PRESTART_SIDECAR = 1 << 1,
    ROLE_MAIN = 1 << 2,
    ROLE_POSTSTART = 1 << 3,
    ROLE_POSTSTART_SIDECAR = 1 << 4,
    ROLE_POSTSTOP = 1 << 5,
};
#define SIDECARS (ROLE_PRESTART_SIDECAR | ROLE_POSTSTART_SIDECAR)
#define WORKERS (ROLE_PRESTART | ROLE_MAIN | ROLE_POSTSTART)

static enum role role_at(struct lifecycle_view view, size_t index) {
    const struct lifecycle *lifecycle = ((struct task *)view.group->tasks.items[index])->lifecycle;
    if (!lifecycle)
        return ROLE_MAIN;
    if (lifecycle->hook == HOOK_PRESTART)
        return lifecycle->is_sidecar ? ROLE_PRESTART_SIDECAR : ROLE_PRESTART;
    if (lifecycle->hook == HOOK_POSTSTART)
        return lifecycle->is_sidecar ? ROLE_POSTSTART_SIDECAR : ROLE_POSTSTART;
    return ROLE_POSTSTOP;
}

static const struct task_state *state_at(struct lifecycle_view view, size_t index) {
    return view.saved->alloc->task_states.items[index];
}

static const struct task_progress *progress_at(struct lifecycle_view view, size_t index) {
    return view.saved->progress.items[index];
}

static size_t count(struct lifecycle_view view, unsigned roles, enum task_phase phase) {
    size_t found = 0;
    for (size_t i = 0; i < view.group->tasks.count; i++)
        found += (role_at(view, i) & roles) && state_at(view, i)->phase == phase;
    return found;
}

static bool are_dead(struct lifecycle_view view, unsigned roles) {
    return !count(view, roles, TASK_PENDING) && !count(view, roles, TASK_RUNNING);
}

/* Whether any task has tried to run, and so may have left something for poststop to clean up. */
static bool has_begun(struct lifecycle_view view) {
    for (size_t i = 0; i < view.group->tasks.count; i++)
        if (progress_at(view, i)->interval_start_ns || state_at(view, i)->started_at_ns)
            return true;
    return false;
}

/* When all tasks are restarted, all stop before the first starts again. */
static bool is_stopping_for_restart(struct lifecycle_view view) {
    for (size_t i = 0; i < view.group->tasks.count; i++)
        if (progress_at(view, i)->awaits_turn && progress_at(view, i)->restart_ordered)
            return true;
    return false;
}

bool lifecycle_is_ending(struct lifecycle_view view) {
    const struct alloc *alloc = view.saved->alloc;
    return alloc->desired == DESIRED_STOP || alloc_has_failed_task(alloc) ||
           are_dead(view, WORKERS);
}

bool lifecycle_owes_poststop(struct lifecycle_view view) {
    return !are_dead(view, ROLE_POSTSTOP) && has_begun(view);
}

bool lifecycle_may_start(struct lifecycle_view view, size_t index) {
    enum role role = role_at(view, index);
    const struct task_progress *progress = progress_at(view, index);
    if (role == ROLE_POSTSTOP)
        return are_dead(view, WORKERS | SIDECARS);
    if (progress->interval_start_ns && !progress->awaits_turn) /* a restart of this task alone */
        return true;
    if (is_stopping_for_restart(view))
        return false;
    if (role == ROLE_MAIN)
        return are_dead(view, ROLE_PRESTART) && !count(view, ROLE_PRESTART_SIDECAR, TASK_PENDING);
    return role & (ROLE_PRESTART | ROLE_PRESTART_SIDECAR) || !count(view, ROLE_MAIN, TASK_PENDING);
}

bool lifecycle_is_held_back(struct lifecycle_view view, size_t index) {
    enum role role = role_at(view, index);
    if (role & (ROLE_PRESTART | ROLE_PRESTART_SIDECAR))
        return false;
    unsigned earlier = role == ROLE_POSTSTOP ? WORKERS | SIDECARS : ROLE_PRESTART;
    for (size_t i = 0; i < view.group->tasks.count; i++)
        if (role_at(view, i) & earlier && *progress_at(view, i)->run_id)
            return true;
    return false;
}

bool lifecycle_must_stop(struct lifecycle_view view, size_t index) {
    enum role role = role_at(view, index);
    if (!lifecycle_is_ending(view))
        return false;
    if (role == ROLE_POSTSTOP)
        return !has_begun(view);
    return role & WORKERS || state_at(view, index)->phase != TASK_RUNNING ||
           are_dead(view, WORKERS);
}
