#include "node/alloc/alloc_runner.h"

#include "auth/token.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/job/network.h"
#include "node/alloc/lifecycle.h"
#include "node/alloc/task_runner.h"

#define SAVE_RETRY_MS 1000
#define SLOT_DIGITS 32
#define POSTSTOP_GRACE_MS 300000 /* from the order to destroy the allocation */

struct collect_waiter {
    collected_fn *done;
    void *ctx;
};

enum alloc_stage {
    ALLOC_LOOKING_UP, /* in the log of destroyed allocations, to see whether it has run before */
    ALLOC_ACTIVE,
    ALLOC_DESTROYED, /* the removal of its files has begun, and nothing is saved any more */
};

/* What the agent's shutdown asks of the allocation. */
enum shutdown {
    SHUTDOWN_NONE,
    SHUTDOWN_STOP_TASKS,
    SHUTDOWN_LEAVE_TASKS,
};

struct alloc_runner {
    struct alloc_host *host;
    struct saved_alloc *saved;
    const struct group *group; /* NULL if the job is not fit to run */
    struct vec tasks;          /* in the group's order, as are their states and progress */
    char *alloc_dir, *state_dir;
    /* Names one index of one submission of a batch job; NULL for other kinds. Servers with an older
     * state may place the same slot again, under a new ID. */
    char *slot;
    struct preparation preparation;
    struct vec collect_waiters;
    struct deferred step;
    bool unreported, unsaved;
    struct timer save_retry; /* runs while the state on disk is behind because a write failed */
    bool is_save_failing;
    enum alloc_stage stage;
    enum shutdown shutdown;
    bool must_destroy;
    struct timer poststop_grace;
    bool must_stop_poststop;       /* too: a stop alone leaves those tasks to run */
    bool was_destroyed_unfinished; /* the allocation had not finished when its destruction was
                                      ordered */

    /* One piece of disk work runs at a time. Meanwhile the members below belong to its thread. */
    bool is_disk_busy;
    json_t *snapshot;
    bool has_state_dir, completed, completed_slot;
    enum client_status earlier_end;
    int result;
    struct error err;
};

static void step(void *ctx);

void alloc_runner_wake(struct alloc_runner *runner) {
    defer(&runner->step, step, runner);
}

static void notify(void *ctx, bool changed) {
    struct alloc_runner *runner = ctx;
    runner->unreported |= changed;
    runner->unsaved |= changed;
    alloc_runner_wake(runner);
}

static void on_hook_done(void *ctx) {
    alloc_runner_wake(ctx);
}

static void report_progress(void *ctx, const char *message) {
    const struct alloc_runner *runner = ctx;
    VEC_EACH (struct task_runner, task, &runner->tasks)
        task_runner_report_progress(task, message);
}

static char *state_file(const struct alloc_runner *runner) {
    return xasprintf("%s/state.json", runner->state_dir);
}

static void write_snapshot(void *ctx) {
    struct alloc_runner *runner = ctx;
    AUTO_FREE char *path = state_file(runner);
    AUTO_FREE char *parent = xasprintf("%s/..", runner->state_dir);
    runner->has_state_dir =
        runner->has_state_dir || (directory_make(runner->state_dir, 0700, &runner->err) == 0 &&
                                  state_sync_folder(parent, &runner->err) == 0);
    runner->result = runner->has_state_dir ? state_write(path, runner->snapshot, &runner->err) : -1;
}

static void remove_folders(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->result = directory_remove(runner->alloc_dir, &runner->err);
}

/* The state goes last, so that the next agent knows of a removal that was cut short. */
static void remove_files(void *ctx) {
    struct alloc_runner *runner = ctx;
    remove_folders(runner);
    if (runner->result == 0)
        runner->result = destroyed_log_add(runner->host->data_dir, runner->saved->alloc->id,
                                           runner->completed, &runner->err);
    if (runner->result == 0 && runner->completed_slot)
        runner->result =
            destroyed_log_add(runner->host->data_dir, runner->slot, true, &runner->err);
    if (runner->result == 0)
        runner->result = directory_remove(runner->state_dir, &runner->err);
}

static void on_disk_work_done(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->is_disk_busy = false;
    if (runner->result < 0)
        log_error("allocation %.8s: %s", runner->saved->alloc->id, runner->err.message);
    alloc_runner_wake(runner);
}

static void save_again(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->unsaved = true;
    alloc_runner_wake(runner);
}

static void on_saved(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->is_disk_busy = false;
    json_decref(TAKE(runner->snapshot));
    if (runner->result < 0 && !runner->is_save_failing)
        log_error("allocation %.8s: %s; trying again every second", runner->saved->alloc->id,
                  runner->err.message);
    runner->is_save_failing = runner->result < 0;
    timer_stop(&runner->save_retry);
    if (runner->is_save_failing)
        timer_start(&runner->save_retry, SAVE_RETRY_MS, save_again, runner);
    alloc_runner_wake(runner);
}

static void look_up_earlier_end(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->earlier_end = destroyed_log_find(runner->host->data_dir, runner->saved->alloc->id);
    if (runner->earlier_end == CLIENT_PENDING && runner->slot)
        runner->earlier_end = destroyed_log_find(runner->host->data_dir, runner->slot);
}

/* Only before any task has had a run. */
static void end_without_running(struct alloc_runner *runner, enum client_status status) {
    report_progress(runner, "Not started: this node has already run it");
    VEC_EACH (struct task_state, state, &runner->saved->alloc->task_states) {
        state->phase = TASK_DEAD;
        state->failed = status == CLIENT_FAILED;
    }
    runner->saved->collected = true;
    notify(runner, true);
}

static void on_looked_up(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->is_disk_busy = false;
    runner->stage = ALLOC_ACTIVE;
    if (runner->earlier_end != CLIENT_PENDING)
        end_without_running(runner, runner->earlier_end);
    alloc_runner_wake(runner);
}

static void on_folders_removed(void *ctx) {
    struct alloc_runner *runner = ctx;
    on_disk_work_done(runner);
    runner->saved->collected = runner->result == 0;
    runner->unsaved = true;
    CLEANUP(vec_clear) struct vec waiters = runner->collect_waiters;
    runner->collect_waiters = (struct vec){0};
    VEC_EACH (struct collect_waiter, waiter, &waiters) {
        waiter->done(waiter->ctx, runner->result < 0 ? &runner->err : NULL);
        free(waiter);
    }
}

static void start_disk_work(struct alloc_runner *runner, callback_fn *work, callback_fn *done) {
    runner->is_disk_busy = true;
    loop_work(work, done, runner);
}

/* An allocation is not reported as finished while it holds a network or a volume, which its
 * replacement may need. */
static void update_status(struct alloc_runner *runner) {
    struct alloc *alloc = runner->saved->alloc;
    if (!alloc_are_tasks_dead(alloc) || runner->preparation.stage == PREPARATION_RELEASED)
        alloc_derive_status(alloc);
}

static bool has_had_run(const struct alloc_runner *runner) {
    VEC_EACH (const struct task_progress, progress, &runner->saved->progress)
        if (progress->interval_start_ns)
            return true;
    return false;
}

static void prepare_unless_done(struct alloc_runner *runner) {
    enum client_status others =
        runner->slot && !runner->preparation.prepared && !has_had_run(runner)
            ? runner->host->slot_status(runner->host, runner->slot)
            : CLIENT_PENDING;
    if (others == CLIENT_COMPLETE)
        end_without_running(runner, CLIENT_COMPLETE);
    else if (others == CLIENT_PENDING)
        preparation_prepare(&runner->preparation);
}

static struct lifecycle_view lifecycle_of(const struct alloc_runner *runner) {
    return (struct lifecycle_view){runner->group, runner->saved};
}

static void step_preparation(struct alloc_runner *runner) {
    struct preparation *preparation = &runner->preparation;
    const struct alloc *alloc = runner->saved->alloc;
    if (preparation->stage == PREPARATION_RELEASED || runner->unsaved || runner->is_disk_busy)
        return;
    if (alloc_are_tasks_dead(alloc)) {
        preparation_release(preparation);
        if (preparation->stage == PREPARATION_RELEASED)
            notify(runner, true);
    } else if (runner->shutdown == SHUTDOWN_NONE && !runner->must_stop_poststop &&
               alloc_runner_is_stopping(runner) && lifecycle_owes_poststop(lifecycle_of(runner))) {
        preparation_prepare(preparation); /* again, if the agent has restarted */
    } else if (runner->shutdown != SHUTDOWN_NONE || alloc_runner_is_stopping(runner)) {
        preparation_interrupt(preparation);
    } else if (runner->host->may_start(runner->host, alloc)) {
        prepare_unless_done(runner);
    }
}

/* Returns whether they are all done. */
static bool step_tasks(struct alloc_runner *runner) {
    const struct alloc *alloc = runner->saved->alloc;
    bool saved = !runner->unsaved && !runner->is_disk_busy, done = true;
    for (size_t i = 0; i < runner->tasks.count; i++) {
        struct task_runner *task = runner->tasks.items[i];
        const struct task_orders orders = {
            .may_start = lifecycle_may_start(lifecycle_of(runner), i),
            .stop = lifecycle_must_stop(lifecycle_of(runner), i) ||
                    (runner->must_stop_poststop && task_is_poststop(runner->group->tasks.items[i])),
            .sibling_failed = alloc_has_failed_task(alloc),
            .main_tasks_dead = alloc->desired == DESIRED_RUN,
            .leave_running = runner->shutdown == SHUTDOWN_LEAVE_TASKS,
            .saved = saved,
            .save_error = saved && runner->result < 0 ? &runner->err : NULL,
        };
        task_runner_step(task, &orders);
        done &= task_runner_is_done(task);
    }
    return done;
}

static void alloc_runner_free(struct alloc_runner *runner) {
    defer_cancel(&runner->step);
    timer_stop(&runner->save_retry);
    timer_stop(&runner->poststop_grace);
    VEC_EACH (struct task_runner, task, &runner->tasks)
        task_runner_free(task);
    vec_clear(&runner->tasks);
    preparation_deinit(&runner->preparation);
    record_free(&saved_alloc_type, runner->saved);
    free(runner->slot);
    free(runner->alloc_dir);
    free(runner->state_dir);
    free(runner);
}

static void step(void *ctx) {
    struct alloc_runner *runner = ctx;
    struct alloc *alloc = runner->saved->alloc;
    if (runner->stage == ALLOC_LOOKING_UP)
        return;
    step_preparation(runner);
    bool tasks_done = step_tasks(runner) && !runner->preparation.busy;
    if (runner->unreported) {
        runner->unreported = false;
        if (runner->group)
            update_status(runner);
        runner->host->on_change(runner->host, alloc);
    }
    if (runner->is_disk_busy)
        return;
    if (runner->unsaved && runner->stage == ALLOC_ACTIVE) {
        runner->unsaved = false;
        runner->snapshot = state_encode(&saved_alloc_type, runner->saved);
        start_disk_work(runner, write_snapshot, on_saved);
    } else if (tasks_done && runner->collect_waiters.count) {
        start_disk_work(runner, remove_folders, on_folders_removed);
    } else if (tasks_done && runner->must_destroy && runner->stage == ALLOC_ACTIVE &&
               alloc_is_finished(alloc)) {
        runner->stage = ALLOC_DESTROYED;
        runner->completed = alloc->status == CLIENT_COMPLETE && !runner->was_destroyed_unfinished;
        runner->completed_slot =
            runner->slot && alloc_runner_slot_status(runner, runner->slot) == CLIENT_COMPLETE;
        start_disk_work(runner, remove_files, on_disk_work_done);
    } else if (tasks_done &&
               (runner->stage == ALLOC_DESTROYED || runner->shutdown != SHUTDOWN_NONE)) {
        runner->host->on_gone(runner->host, alloc,
                              runner->stage == ALLOC_DESTROYED && runner->result == 0);
        alloc_runner_free(runner);
    }
}

/* A task's name becomes a folder beside "alloc". */
static bool is_runnable(const struct task *task) {
    return task->restart && task_dir_is_name(task->name) && !text_equal(task->name, "alloc");
}

static const struct group *runnable_group(const struct saved_alloc *saved) {
    const struct group *group = job_group(saved->job, saved->alloc->group);
    if (!group)
        return NULL;
    VEC_EACH (const struct task, task, &group->tasks)
        if (!is_runnable(task) || group_task(group, task->name) != task)
            return NULL;
    return group;
}

static void add_task(struct alloc_runner *runner, size_t index) {
    struct saved_alloc *saved = runner->saved;
    const struct task *task = runner->group->tasks.items[index];
    if (index == saved->alloc->task_states.count)
        vec_push(&saved->alloc->task_states, record_new(&task_state_type));
    if (index == saved->progress.count)
        vec_push(&saved->progress, record_new(&task_progress_type));
    const struct task_setup setup = {
        .placement = {runner->host->node, saved->job, saved->alloc, runner->group, .task = task,
                      .address = saved->address},
        .state = saved->alloc->task_states.items[index],
        .progress = saved->progress.items[index],
        .preparation = &runner->preparation,
        .alloc_dir = runner->alloc_dir,
        .state_dir = runner->state_dir,
        .notify = notify,
        .ctx = runner,
        .index = index,
    };
    text_replace(&setup.state->name, task->name);
    text_replace(&setup.progress->name, task->name);
    vec_push(&runner->tasks, task_runner_new(&setup));
}

static char *batch_slot(const struct saved_alloc *saved) {
    const struct alloc *alloc = saved->alloc;
    if (!job_is_batch(saved->job))
        return NULL;
    AUTO_FREE char *name = xasprintf(
        "%s\n%s\n%s\n%jd %jd %jd", alloc->namespace, alloc->job_id, alloc->group,
        (intmax_t)alloc->index, (intmax_t)alloc->job_version, (intmax_t)saved->job->submit_time_ns);
    AUTO_FREE char *hash = secret_hash(name);
    return xstrndup(hash, SLOT_DIGITS);
}

static void add_tasks(struct alloc_runner *runner) {
    struct alloc *alloc = runner->saved->alloc;
    runner->group = runnable_group(runner->saved);
    runner->slot = batch_slot(runner->saved);
    runner->preparation = (struct preparation){alloc,
                                               runner->group,
                                               runner->state_dir,
                                               on_hook_done,
                                               report_progress,
                                               runner,
                                               runner->host->volumes,
                                               runner->host->csi,
                                               .stage = runner->group && !alloc_is_finished(alloc)
                                                            ? PREPARATION_PENDING
                                                            : PREPARATION_RELEASED};
    for (size_t i = 0; runner->group && i < runner->group->tasks.count; i++)
        add_task(runner, i);
    if (runner->group) {
        update_status(runner);
    } else {
        alloc->status = CLIENT_FAILED;
        text_replace(&alloc->status_description, "The job has no valid group of this name");
    }
    alloc_runner_wake(runner);
}

static struct alloc_runner *alloc_runner_new(struct alloc_host *host, const char *id) {
    struct alloc_runner *runner = NEW(struct alloc_runner);
    runner->host = host;
    runner->stage = ALLOC_ACTIVE;
    runner->alloc_dir = xasprintf("%s/alloc/%s", host->data_dir, id);
    runner->state_dir = xasprintf("%s/client/allocs/%s", host->data_dir, id);
    return runner;
}

static struct alloc_runner *
alloc_runner_unstarted(struct alloc_host *host, const struct alloc *alloc, const struct job *job) {
    struct alloc unstarted = *alloc;
    unstarted.status = CLIENT_PENDING;
    unstarted.task_states = (struct vec){0};
    struct alloc_runner *runner = alloc_runner_new(host, alloc->id);
    runner->saved = record_new(&saved_alloc_type);
    runner->saved->alloc = record_copy(&alloc_type, &unstarted);
    runner->saved->job = record_copy(&job_type, job);
    const struct group *group = job_group(job, alloc->group);
    if (group)
        text_replace(&runner->saved->address, network_address(group, host->node));
    return runner;
}

struct alloc_runner *alloc_runner_start(struct alloc_host *host, const struct alloc *alloc,
                                        const struct job *job) {
    struct alloc_runner *runner = alloc_runner_unstarted(host, alloc, job);
    add_tasks(runner);
    notify(runner, true);
    runner->stage = ALLOC_LOOKING_UP;
    start_disk_work(runner, look_up_earlier_end, on_looked_up);
    return runner;
}

static struct task_state *reported_state(const struct alloc *alloc, const char *task) {
    VEC_EACH (const struct task_state, state, &alloc->task_states)
        if (text_equal(state->name, task))
            return record_copy(&task_state_type, state);
    return record_new(&task_state_type);
}

static void end_with_unknown_outcome(struct task_state *state) {
    struct task_event *event = record_new(&task_event_type);
    text_replace(&event->type, EVENT_OUTCOME_UNKNOWN);
    text_replace(&event->message, "The node's record of it was damaged, and it may have run");
    event->time_ns = state->finished_at_ns = clock_now_ns();
    if (state->events.count >= MAX_TASK_EVENTS) {
        struct task_event *oldest = state->events.items[0];
        vec_remove(&state->events, oldest);
        record_free(&task_event_type, oldest);
    }
    vec_push(&state->events, event);
    state->phase = TASK_DEAD;
    state->failed = true;
}

static void rebuild_task(struct alloc_runner *runner, const struct alloc *reported,
                         const struct group *group, size_t index) {
    const struct task *task = group->tasks.items[index];
    struct task_state *state = reported_state(reported, task->name);
    struct task_progress *progress = record_new(&task_progress_type);
    vec_push(&runner->saved->alloc->task_states, state);
    vec_push(&runner->saved->progress, progress);
    if (state->phase == TASK_DEAD)
        return;
    AUTO_FREE char *run_id = state_find_run_id(runner->state_dir, index, group->tasks.count);
    if (run_id) {
        text_replace(&progress->run_id, run_id);
        progress->interval_start_ns = clock_now_ns();
    }
}

/* Once all runs have been found. A batch's task without one may have run and been cleaned up, and
 * must not run twice, unless it is a sidecar. */
static void settle_task_without_run(struct lifecycle_view view, size_t index) {
    const struct job *job = view.saved->job;
    const struct task_progress *progress = view.saved->progress.items[index];
    struct task_state *state = view.saved->alloc->task_states.items[index];
    if (state->phase == TASK_DEAD || *progress->run_id)
        return;
    bool is_unstarted = state->phase == TASK_PENDING && lifecycle_is_held_back(view, index);
    if (job_is_batch(job) && task_is_meant_to_end(job, view.group->tasks.items[index]) &&
        !is_unstarted)
        end_with_unknown_outcome(state);
    else
        state->phase = TASK_PENDING;
}

struct alloc_runner *alloc_runner_rebuild(struct alloc_host *host, const struct alloc *alloc,
                                          const struct job *job) {
    struct alloc_runner *runner = alloc_runner_unstarted(host, alloc, job);
    const struct group *group = runnable_group(runner->saved);
    for (size_t i = 0; group && i < group->tasks.count; i++)
        rebuild_task(runner, alloc, group, i);
    for (size_t i = 0; group && i < group->tasks.count; i++)
        settle_task_without_run((struct lifecycle_view){group, runner->saved}, i);
    add_tasks(runner);
    notify(runner, true);
    return runner;
}

struct alloc_runner *alloc_runner_recover(struct alloc_host *host, const char *id,
                                          struct error *err) {
    struct alloc_runner *runner = alloc_runner_new(host, id);
    AUTO_FREE char *path = state_file(runner);
    const struct saved_alloc *saved = runner->saved = state_read(path, &saved_alloc_type, err);
    if (saved && saved->job && saved->alloc && text_equal(saved->alloc->id, id)) {
        text_default(&runner->saved->address, "127.0.0.1"); /* the first release saved none */
        add_tasks(runner);
        return runner;
    }
    if (saved)
        error_set(err, ERR_INVALID, "%s: the file is damaged", path);
    alloc_runner_free(runner);
    return NULL;
}

const struct alloc *alloc_runner_alloc(const struct alloc_runner *runner) {
    return runner->saved->alloc;
}

const struct group *alloc_runner_group(const struct alloc_runner *runner) {
    return runner->group;
}

const char *alloc_runner_address(const struct alloc_runner *runner) {
    return runner->saved->address;
}

const char *alloc_runner_network(const struct alloc_runner *runner) {
    if (runner->group && network_hooks.applies(&runner->preparation))
        return runner->preparation.network;
    return "";
}

enum client_status alloc_runner_slot_status(const struct alloc_runner *runner, const char *slot) {
    const struct alloc *alloc = runner->saved->alloc;
    /* A stopped allocation is "complete" too, without having done its work. */
    bool counts = runner->slot && text_equal(runner->slot, slot) && alloc->desired == DESIRED_RUN;
    return counts && alloc->status != CLIENT_FAILED ? alloc->status : CLIENT_PENDING;
}

void alloc_runner_stop(struct alloc_runner *runner) {
    if (!alloc_is_live(runner->saved->alloc))
        return;
    runner->saved->alloc->desired = DESIRED_STOP;
    runner->unsaved = true;
    alloc_runner_wake(runner);
}

static void stop_poststop(void *ctx) {
    struct alloc_runner *runner = ctx;
    runner->must_stop_poststop = true;
    alloc_runner_wake(runner);
}

void alloc_runner_destroy(struct alloc_runner *runner) {
    if (!runner->must_destroy)
        timer_start(&runner->poststop_grace, POSTSTOP_GRACE_MS, stop_poststop, runner);
    runner->was_destroyed_unfinished |= !alloc_is_finished(runner->saved->alloc);
    alloc_runner_stop(runner);
    runner->must_destroy = true;
    alloc_runner_wake(runner);
}

void alloc_runner_close(struct alloc_runner *runner, bool stop_tasks) {
    if (stop_tasks)
        alloc_runner_stop(runner);
    runner->must_stop_poststop |= stop_tasks;
    runner->shutdown = stop_tasks ? SHUTDOWN_STOP_TASKS : SHUTDOWN_LEAVE_TASKS;
    runner->unsaved |= runner->is_save_failing;

    alloc_runner_wake(runner);
}

void alloc_runner_set_unknown(struct alloc_runner *runner, bool unknown) {
    if (runner->saved->unknown == unknown)
        return;
    runner->saved->unknown = unknown;
    if (unknown)
        log_warn("the servers do not know allocation %.8s; it is left as it is",
                 runner->saved->alloc->id);
    save_again(runner);
}

bool alloc_runner_is_unknown(const struct alloc_runner *runner) {
    return runner->saved->unknown;
}

bool alloc_runner_is_stopping(const struct alloc_runner *runner) {
    return !runner->group || lifecycle_is_ending(lifecycle_of(runner));
}

void alloc_runner_collect(struct alloc_runner *runner, collected_fn *done, void *ctx) {
    struct collect_waiter *waiter = NEW(struct collect_waiter);
    *waiter = (struct collect_waiter){done, ctx};
    vec_push(&runner->collect_waiters, waiter);
    alloc_runner_wake(runner);
}

bool alloc_runner_is_collected(const struct alloc_runner *runner) {
    return runner->saved->collected;
}

struct task_runner *alloc_runner_task(const struct alloc_runner *runner, const char *name,
                                      struct error *err) {
    VEC_EACH (struct task_runner, task, &runner->tasks)
        if (text_equal(task_runner_name(task), name))
            return task;
    error_set(err, ERR_INVALID, "unknown task name \"%s\"", name);
    return NULL;
}

int alloc_runner_list_tasks(const struct alloc_runner *runner, const char *name, struct vec *tasks,
                            struct error *err) {
    if (*name && !alloc_runner_task(runner, name, err))
        return -1;
    VEC_EACH (struct task_runner, task, &runner->tasks)
        if (!*name || text_equal(task_runner_name(task), name))
            vec_push(tasks, task);
    return 0;
}
