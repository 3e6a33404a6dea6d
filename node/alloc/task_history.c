#include "node/alloc/task_history.h"

#include "base/clock.h"
#include "base/log.h"
#include "node/alloc/lifecycle.h"

static int64_t later(int64_t time_ns, int64_t duration_ns) {
    return time_ns + MIN(duration_ns, INT64_MAX - time_ns);
}

bool restart_plan(struct task_progress *progress, const struct restart_policy *policy,
                  int64_t now_ns) {
    if (now_ns - progress->interval_start_ns >= policy->interval_ns) {
        progress->interval_start_ns = now_ns;
        progress->attempts = 0;
    }
    progress->restart_at_ns = later(now_ns, policy->delay_ns);
    if (++progress->attempts <= policy->attempts)
        return true;
    int64_t interval_end_ns = later(progress->interval_start_ns, policy->interval_ns);
    progress->restart_at_ns = MAX(progress->restart_at_ns, interval_end_ns);
    return policy->mode == RESTART_DELAY;
}

struct task_event *history_add(const struct task_setup *task, const char *type, const char *format,
                               ...) {
    va_list args;
    va_start(args, format);
    struct task_event *event = NEW(struct task_event);
    *event = (struct task_event){
        .type = xstrdup(type), .message = xvasprintf(format, args), .time_ns = clock_now_ns()};
    va_end(args);
    log_info("task %s of allocation %.8s: %s: %s", task->placement.task->name,
             task->placement.alloc->id, type, event->message);

    struct vec *events = &task->state->events;
    vec_push(events, event);
    if (events->count > MAX_TASK_EVENTS) {
        struct task_event *oldest = events->items[0];
        vec_remove(events, oldest);
        record_free(&task_event_type, oldest);
    }
    task->notify(task->ctx, true);
    return event;
}

void history_mark_dead(const struct task_setup *task, bool failed) {
    struct task_state *state = task->state;
    state->phase = TASK_DEAD;
    state->failed = failed;
    state->finished_at_ns = clock_now_ns();
}

void history_mark_killed(const struct task_setup *task) {
    history_add(task, "Killed", "Task successfully killed");
    history_mark_dead(task, false);
}

static void mark_restarting(const struct task_setup *task, int64_t now_ns) {
    AUTO_FREE char *delay = duration_format(task->progress->restart_at_ns - now_ns);
    history_add(task, "Restarting", "Task restarting in %s", delay);
    struct task_state *state = task->state;
    state->phase = TASK_PENDING;
    state->finished_at_ns = 0;
    state->restarts++;
    state->last_restart_ns = now_ns;
}

void history_restart_now(const struct task_setup *task) {
    int64_t now_ns = task->progress->restart_at_ns = clock_now_ns();
    mark_restarting(task, now_ns);
}

void history_restart_or_fail(const struct task_setup *task) {
    struct restart_policy policy = *task->placement.task->restart;
    bool is_poststop = task_is_poststop(task->placement.task);
    /* Nothing stops a poststop task, and its allocation cannot finish until it is dead. */
    if (is_poststop) {
        policy.mode = RESTART_FAIL;
        policy.interval_ns = INT64_MAX;
    }
    int64_t now_ns = clock_now_ns();
    if (restart_plan(task->progress, &policy, now_ns)) {
        mark_restarting(task, now_ns);
        return;
    }
    AUTO_FREE char *interval = duration_format(task->placement.task->restart->interval_ns);
    if (is_poststop)
        history_add(task, "Not Restarting", "Exceeded allowed attempts %lld of a poststop task",
                    (long long)policy.attempts);
    else
        history_add(task, "Not Restarting",
                    "Exceeded allowed attempts %lld in interval %s and mode is \"fail\"",
                    (long long)policy.attempts, interval);
    history_mark_dead(task, true);
}

void history_add_exit(const struct task_setup *task, struct exit_status status) {
    const char *cause = status.oom_killed ? ", Exit Message: \"OOM Killed\"" : "";
    struct task_event *event =
        status.signal ? history_add(task, "Terminated", "Exit Code: %d, Signal: %d%s", status.code,
                                    status.signal, cause)
                      : history_add(task, "Terminated", "Exit Code: %d%s", status.code, cause);
    event->oom_killed = status.oom_killed;
    event->exit_code = status.code;
    event->signal = status.signal;
}
