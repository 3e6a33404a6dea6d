#include "node/alloc/task_runner.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/job/template.h"
#include "node/alloc/lifecycle.h"
#include "node/alloc/task_files.h"
#include "node/alloc/task_history.h"
#include "node/alloc/volume_mounts.h"
#include "node/storage/csi/plugin.h"

#define RESTART_PATIENCE_MS 15000 /* a server waits 20 s for a node's answer */

enum stage {
    STAGE_WAITING,   /* for its turn, or for the delay before a restart */
    STAGE_RECORDING, /* the ID of the new run is being saved */
    STAGE_STARTING,  /* folders are being made, or the driver is at work */
    STAGE_FILLING,   /* between those two: artifacts and templates are being put in place */
    STAGE_RUNNING,
    STAGE_ENDED,      /* the end is being saved */
    STAGE_RELEASING,  /* the driver is releasing the run */
    STAGE_DONE,       /* dead, or left for the next agent; a user can still restart it */
    STAGE_UNMOUNTING, /* the allocation has finished, and the secrets are being discarded */
    STAGE_FINISHED,
};

struct measure_waiter {
    measured_fn *done;
    void *ctx;
};

struct restart_waiter {
    signalled_fn *done;
    void *ctx;
};

struct task_runner {
    struct task_setup setup;
    const struct task *spec;
    const struct driver *driver; /* NULL if this release has no such driver */
    struct task_dir dir;
    struct task_files *files;
    enum stage stage;
    struct driver_task *run;
    bool stopping;           /* no other run follows */
    bool is_kill_sent;       /* this run has had its kill signal */
    bool needs_volume_check; /* this run was recovered, and its volumes are yet to be checked */
    bool has_fatal_error;    /* this run must end, and no other follows */

    struct csi_task *csi_task; /* if it is a plugin, until its allocation has finished */
    struct vec measure_waiters;
    struct timer restart_delay;
    struct vec restart_waiters;
    struct timer restart_patience;

    /* For the thread that makes the folders. */
    char *owner;
    struct strings host_users;
    int result;
    struct error err;
};

static void update_prober(struct task_runner *task) {
    if (task->csi_task)
        prober_set_running(&task->csi_task->prober,
                           task->stage == STAGE_RUNNING && !task->is_kill_sent);
}

static void end_restart_waits(void *ctx) {
    struct task_runner *task = ctx;
    CLEANUP(vec_clear) struct vec waiters = task->restart_waiters;
    task->restart_waiters = (struct vec){0};
    timer_stop(&task->restart_patience);
    VEC_EACH (struct restart_waiter, waiter, &waiters) {
        waiter->done(waiter->ctx, NULL);
        free(waiter);
    }
}

static void move(struct task_runner *task, enum stage stage) {
    task->stage = stage;
    if (stage == STAGE_RUNNING || stage == STAGE_DONE)
        end_restart_waits(task);
    update_prober(task);
    task->setup.notify(task->setup.ctx, false);
}

static void on_measured(void *ctx, const struct task_usage *usage, const struct error *err) {
    struct task_runner *task = ctx;
    CLEANUP(vec_clear) struct vec waiters = task->measure_waiters;
    task->measure_waiters = (struct vec){0};
    VEC_EACH (struct measure_waiter, waiter, &waiters) {
        waiter->done(waiter->ctx, usage, err);
        free(waiter);
    }
}

enum ending {
    ENDING_SUCCESS,
    ENDING_FAILURE,
    ENDING_UNRECOVERABLE /* another try would end the same way */
};

static void end_run(struct task_runner *task, enum ending ending) {
    text_replace(&task->setup.progress->run_id, "");
    bool restart_ordered = task->setup.progress->restart_ordered;
    task->setup.progress->restart_ordered = task->is_kill_sent = task->needs_volume_check = false;
    on_measured(task, NULL, NULL);
    if (task->stopping) {
        history_mark_killed(&task->setup);
    } else if (ending == ENDING_UNRECOVERABLE || task->has_fatal_error) {
        history_add(&task->setup, "Not Restarting", "Error was unrecoverable");
        history_mark_dead(&task->setup, true);
    } else if (restart_ordered) {
        history_restart_now(&task->setup);
    } else if (ending == ENDING_SUCCESS &&
               task_is_meant_to_end(task->setup.placement.job, task->spec)) {
        history_mark_dead(&task->setup, false);
    } else {
        history_restart_or_fail(&task->setup);
    }
    task->has_fatal_error = false;
    move(task, STAGE_ENDED);
}

static void fail_setup(struct task_runner *task, const struct error *err) {
    history_add(&task->setup, "Setup Failure", "%s", err->message);
    end_run(task, err->code == ERR_FAILED ? ENDING_FAILURE : ENDING_UNRECOVERABLE);
}

static void on_started(void *ctx) {
    struct task_runner *task = ctx;
    task->setup.state->phase = TASK_RUNNING;
    task->setup.state->started_at_ns =
        history_add(&task->setup, "Started", "Task started by client")->time_ns;
    move(task, STAGE_RUNNING);
}

static void on_start_failed(void *ctx, const struct error *err) {
    struct task_runner *task = ctx;
    history_add(&task->setup, "Driver Failure", "%s", err->message);
    end_run(task, err->code == ERR_UNAVAILABLE ? ENDING_FAILURE : ENDING_UNRECOVERABLE);
}

static void on_task_exit(void *ctx, struct exit_status status) {
    struct task_runner *task = ctx;
    history_add_exit(&task->setup, status);
    end_run(task, status.code ? ENDING_FAILURE : ENDING_SUCCESS);
}

static void on_lost(void *ctx, const struct error *err) {
    struct task_runner *task = ctx;
    history_add(&task->setup, "Terminated", "Exit Code: unknown, %s", err->message)->exit_code = -1;
    end_run(task, ENDING_FAILURE);
}

static void on_task_message(void *ctx, const char *message) {
    struct task_runner *task = ctx;
    history_add(&task->setup, "Driver", "%s", message);
}

static void adopt(struct task_runner *task, struct driver_task *run) {
    static const struct driver_events events = {on_started, on_start_failed, on_task_exit,
                                                on_lost,    on_measured,     on_task_message};
    *run = (struct driver_task){.events = &events, .ctx = task};
    task->run = run;
}

static char *run_state_dir(const struct task_runner *task) {
    return xasprintf("%s/%s", task->setup.state_dir, task->setup.progress->run_id);
}

static const char *user_name(const struct task *spec, const struct driver *driver) {
    return *spec->user || !driver ? spec->user : driver->default_user;
}

static int check_driver(const struct task_runner *task, struct error *err) {
    if (!task->driver || (task->driver->fingerprint &&
                          !node_has_driver(task->setup.placement.node, task->spec->driver)))
        return error_set(err, ERR_UNSUPPORTED, "driver \"%s\" is not enabled on this node",
                         task->spec->driver);
    return 0;
}

static int start_run(struct task_runner *task, struct error *err) {
    CLEANUP(task_env_clear) struct task_env env = {0};
    CLEANUP(mounts_clear) struct vec mounts = {0};
    if (task->csi_task &&
        csi_task_plan(task->csi_task, task->driver, &env.variables, &mounts, err) < 0)
        return -1;
    if (task_files_plan_env(task->files, &env, err) < 0 ||
        mounts_plan(&mounts, task->setup.preparation, &env, err) < 0 ||
        task_files_add_mounts(task->files, &mounts, err) < 0)
        return -1;
    if (mounts.count && !task->driver->mounts_volumes)
        return error_set(err, ERR_UNSUPPORTED, "driver \"%s\" cannot mount volumes",
                         task->spec->driver);
    AUTO_FREE char *state_dir = run_state_dir(task);
    const char *network = task->setup.preparation->network;
    const struct task_config config = {
        .state_dir = state_dir,
        .run_id = task->setup.progress->run_id,
        .dir = &task->dir,
        .logs = task->spec->logs ? *task->spec->logs : DEFAULT_LOG_LIMITS,
        .resources = task->spec->resources,
        .mounts = &mounts,
        .network = network ? network : "",
        .user = user_name(task->spec, task->driver),
        .env = &env.variables,
        .config = env.config,
        .placement = &task->setup.placement,
    };
    struct driver_task *run = task->driver->start(task->driver, &config, err);
    if (!run)
        return -1;
    adopt(task, run);
    return 0;
}

static void make_folders(void *ctx) {
    struct task_runner *task = ctx;
    task->result = task_dir_make(&task->dir, task->owner, &task->host_users, &task->err);
    if (task->result == 0 && task->csi_task)
        task->result = csi_task_make_folders(task->csi_task, task->owner, &task->err);
    free(TAKE(task->owner));
    strings_clear(&task->host_users);
}

/* NULL if the task's user is one of its image, not of the host. */
static const char *host_user(const struct task *spec, const struct driver *driver) {
    return driver && driver->has_own_users ? NULL : user_name(spec, driver);
}

static void plan_folders(struct task_runner *task) {
    VEC_EACH (const struct task, each, &task->setup.placement.group->tasks) {
        const struct driver *driver = driver_find(each->driver);
        const char *user = host_user(each, driver);
        bool is_isolated = driver && driver->isolates_files;
        if (user && !is_isolated && !strings_contain(&task->host_users, user))
            strings_add(&task->host_users, user);
    }
    const char *owner = host_user(task->spec, task->driver);
    task->owner = owner ? xstrdup(owner) : NULL;
}

static void on_files_done(void *ctx, enum files_result result, const struct error *err) {
    struct task_runner *task = ctx;
    if (result == FILES_INTERRUPTED) {
        move(task, STAGE_RECORDING);
    } else if (result == FILES_DOWNLOAD_FAILED) {
        history_add(&task->setup, "Failed Artifact Download", "%s", err->message);
        end_run(task, err->code == ERR_FAILED ? ENDING_FAILURE : ENDING_UNRECOVERABLE);
    } else if (result == FILES_FAILED) {
        fail_setup(task, err);
    } else {
        move(task, STAGE_STARTING);
        if (start_run(task, &task->err) < 0)
            on_start_failed(task, &task->err);
    }
}

static void on_folders_made(void *ctx) {
    struct task_runner *task = ctx;
    if (task->result < 0) {
        fail_setup(task, &task->err);
    } else if (check_driver(task, &task->err) < 0) {
        on_start_failed(task, &task->err);
    } else {
        move(task, STAGE_FILLING);
        task_files_prepare(task->files, task->driver, user_name(task->spec, task->driver));
    }
}

static void on_delay_over(void *ctx) {
    move(ctx, STAGE_WAITING);
}

static void on_released(void *ctx) {
    move(ctx, STAGE_WAITING);
}

static void release_run(struct task_runner *task, bool destroy) {
    on_measured(task, NULL, NULL);
    move(task, task->run ? STAGE_RELEASING : STAGE_WAITING);
    if (task->run)
        task->driver->release(TAKE(task->run), destroy, on_released, task);
}

static void announce_stop(struct task_runner *task, const struct task_orders *orders) {
    task->stopping = true;
    if (orders->sibling_failed)
        history_add(&task->setup, "Sibling Task Failed", "Another task of the group failed");
    else if (orders->main_tasks_dead)
        history_add(&task->setup, "Main Tasks Dead", "Main tasks in the group died");
}

static void step_waiting(struct task_runner *task, const struct task_orders *orders) {
    struct task_progress *progress = task->setup.progress;
    int64_t now_ns = clock_now_ns();
    timer_stop(&task->restart_delay);
    /* A run whose ID is still set has been left for the next agent. */
    if (task->setup.state->phase == TASK_DEAD || *progress->run_id ||
        (orders->leave_running && !orders->stop)) {
        move(task, STAGE_DONE);
    } else if (orders->stop) {
        announce_stop(task, orders);
        history_mark_killed(&task->setup);
    } else if (progress->restart_at_ns > now_ns) {
        uint64_t delay_ms = (progress->restart_at_ns - now_ns) / MILLISECOND_NS + 1;
        timer_start(&task->restart_delay, delay_ms, on_delay_over, task);
    } else if (orders->may_start && task->setup.preparation->stage != PREPARATION_PENDING) {
        progress->awaits_turn = false;
        if (!progress->interval_start_ns)
            progress->interval_start_ns = now_ns;
        free(progress->run_id);
        progress->run_id = state_new_run_id(task->setup.index);
        task->setup.notify(task->setup.ctx, true);
        move(task, STAGE_RECORDING);
    }
}

static void step_recording(struct task_runner *task, const struct task_orders *orders) {
    const struct preparation *preparation = task->setup.preparation;
    if (orders->stop) {
        announce_stop(task, orders);
        end_run(task, ENDING_SUCCESS);
    } else if (orders->saved && orders->save_error) {
        fail_setup(task, orders->save_error);
    } else if (preparation->stage == PREPARATION_FAILED) {
        history_add(&task->setup, "Setup Failure", "%s", preparation->err.message);
        end_run(task, ENDING_UNRECOVERABLE);
    } else if (orders->leave_running) {
        move(task, STAGE_DONE);
    } else if (orders->saved && preparation->stage == PREPARATION_READY) {
        move(task, STAGE_STARTING);
        plan_folders(task);
        loop_work(make_folders, on_folders_made, task);
    }
}

static void send_kill_signal(struct task_runner *task) {
    const struct task *spec = task->spec;
    AUTO_FREE char *timeout = duration_format(spec->kill_timeout_ns);
    history_add(&task->setup, "Killing", "Sent %s. Waiting %s before force killing",
                *spec->kill_signal ? spec->kill_signal : "interrupt", timeout);
    task->is_kill_sent = true;
    update_prober(task);
    task->driver->stop(task->run, signal_from_name(spec->kill_signal), spec->kill_timeout_ns);
}

static void check_recovered_volumes(struct task_runner *task) {
    const struct preparation *preparation = task->setup.preparation;
    struct error err = preparation->err;
    task->needs_volume_check = false;
    /* Without its claim, the volume may have another writer. Any other failure can wait. */
    if (preparation->stage == PREPARATION_READY ? mounts_check(preparation, &err) < 0
                                                : err.code == ERR_GONE) {
        task->has_fatal_error = true;
        history_add(&task->setup, "Failed Restoring Task", "%s", err.message);
    }
}

static void step_running(struct task_runner *task, const struct task_orders *orders) {
    /* An agent that is shutting down may have interrupted the restoring of the volumes. */
    if (task->needs_volume_check && !orders->leave_running &&
        task->setup.preparation->stage != PREPARATION_PENDING)
        check_recovered_volumes(task);
    if (orders->stop && !task->stopping)
        announce_stop(task, orders);
    bool must_end = task->stopping || task->has_fatal_error ||
                    (task->setup.progress->restart_ordered && orders->saved);
    if (must_end && !task->is_kill_sent)
        send_kill_signal(task);
    if (orders->leave_running)
        release_run(task, false);
}

static void on_plugin_overdue(void *ctx) {
    struct task_runner *task = ctx;
    AUTO_FREE char *timeout = duration_format(task->spec->csi_plugin->health_timeout_ns);
    task->has_fatal_error = true;
    history_add(&task->setup, "Plugin became unhealthy",
                "CSI plugin did not become healthy within its health_timeout of %s: %s", timeout,
                task->csi_task->prober.instance->description);
}

static void update_csi_plugin(struct task_runner *task) {
    const struct preparation *preparation = task->setup.preparation;
    if (preparation->stage == PREPARATION_RELEASED)
        csi_task_close(TAKE(task->csi_task), true);
    else if (task->spec->csi_plugin && !task->csi_task)
        task->csi_task =
            csi_task_open(preparation->csi, &task->setup.placement, on_plugin_overdue, task);
}

static void unmount(void *ctx) {
    const struct task_runner *task = ctx;
    task_dir_unmount(&task->dir);
}

static void on_unmounted(void *ctx) {
    move(ctx, STAGE_FINISHED);
}

/* Until its allocation has finished, even a dead task can be restarted, and needs its secrets. */
static void step_done(struct task_runner *task) {
    if (task->setup.preparation->stage != PREPARATION_RELEASED)
        return;
    move(task, STAGE_UNMOUNTING);
    loop_work(unmount, on_unmounted, task);
}

void task_runner_step(struct task_runner *task, const struct task_orders *orders) {
    update_csi_plugin(task);
    if (task->stage == STAGE_WAITING)
        step_waiting(task, orders);
    else if (task->stage == STAGE_RECORDING)
        step_recording(task, orders);
    else if (task->stage == STAGE_FILLING && (orders->stop || orders->leave_running))
        task_files_interrupt(task->files);
    else if (task->stage == STAGE_RUNNING)
        step_running(task, orders);
    else if (task->stage == STAGE_ENDED && orders->saved)
        release_run(task, !orders->save_error); /* if saving failed, the driver's state is the only
                                                   record of the run */
    if (task->stage == STAGE_DONE)
        step_done(task);
}

static void recover(struct task_runner *task) {
    struct error err;
    error_set(&err, ERR_UNSUPPORTED, "there is no driver \"%s\"", task->spec->driver);
    AUTO_FREE char *state_dir = run_state_dir(task);
    struct driver_task *run =
        task->driver ? task->driver->recover(task->driver, state_dir, &err) : NULL;
    bool was_running = task->setup.state->phase == TASK_RUNNING;
    if (run) {
        adopt(task, run);
        if (was_running)
            move(task, STAGE_RUNNING);
        else
            on_started(task);
        task->needs_volume_check = true;
    } else if (!was_running && err.code == ERR_NOT_FOUND) {
        move(task, STAGE_RECORDING);
    } else { /* it may still run, so it is not started a second time */
        history_add(&task->setup, "Failed Restoring Task", "%s", err.message);
        end_run(task, ENDING_UNRECOVERABLE);
    }
}

struct task_runner *task_runner_new(const struct task_setup *setup) {
    struct task_runner *task = NEW(struct task_runner);
    task->setup = *setup;
    task->spec = setup->placement.task;
    task->driver = driver_find(task->spec->driver);
    task->setup.placement.isolates_files = task->driver && task->driver->isolates_files;
    task_dir_init(&task->dir, setup->alloc_dir, task->spec->name);
    task->files = task_files_new(&task->setup, &task->dir, on_files_done, task);
    if (!setup->state->events.count)
        history_add(&task->setup, "Received", "Task received by client");
    update_csi_plugin(task);
    if (*setup->progress->run_id)
        recover(task);
    return task;
}

bool task_runner_is_done(const struct task_runner *task) {
    return task->stage == STAGE_DONE || task->stage == STAGE_FINISHED;
}

void task_runner_free(struct task_runner *task) {
    csi_task_close(task->csi_task, false);
    task_files_free(task->files);
    task_dir_deinit(&task->dir);
    free(task);
}

void task_runner_report_progress(struct task_runner *task, const char *message) {
    if (task->setup.state->phase != TASK_DEAD)
        history_add(&task->setup, "Task Setup", "%s", message);
}

const char *task_runner_name(const struct task_runner *task) {
    return task->spec->name;
}

int64_t task_runner_restarts(const struct task_runner *task) {
    return task->setup.state->restarts;
}

bool task_runner_is_running(const struct task_runner *task) {
    return task->stage == STAGE_RUNNING;
}

bool task_runner_is_starting(const struct task_runner *task) {
    return task->stage == STAGE_RECORDING || task->stage == STAGE_STARTING ||
           task->stage == STAGE_FILLING;
}

void task_runner_restart(struct task_runner *task, bool with_all) {
    struct task_progress *progress = task->setup.progress;
    if (with_all)
        progress->awaits_turn = true;
    if (task->setup.state->phase == TASK_PENDING)
        return;
    history_add(&task->setup, "Restart Signaled", "User requested task to restart");
    if (task->stage == STAGE_RUNNING)
        progress->restart_ordered = true;
    else
        history_restart_now(&task->setup);
    if (task->stage == STAGE_DONE)
        move(task, STAGE_WAITING);
}

void task_runner_await_restart(struct task_runner *task, signalled_fn *done, void *ctx) {
    struct restart_waiter *waiter = NEW(struct restart_waiter);
    *waiter = (struct restart_waiter){done, ctx};
    vec_push(&task->restart_waiters, waiter);
    if (task->restart_waiters.count == 1)
        timer_start(&task->restart_patience, RESTART_PATIENCE_MS, end_restart_waits, task);
}

int task_runner_signal(struct task_runner *task, int number, signalled_fn *done, void *ctx,
                       struct error *err) {
    if (task->driver->signal(task->run, number, done, ctx, err) < 0)
        return -1;
    history_add(&task->setup, "Signaling", "Task being sent signal SIG%s", sigabbrev_np(number))
        ->signal = number;
    return 0;
}

void task_runner_measure(struct task_runner *task, measured_fn *done, void *ctx) {
    struct measure_waiter *waiter = NEW(struct measure_waiter);
    *waiter = (struct measure_waiter){done, ctx};
    vec_push(&task->measure_waiters, waiter);
    if (task->measure_waiters.count == 1)
        task->driver->measure(task->run);
}

bool task_runner_runs_image(const struct task_runner *task) {
    return task->driver && task->driver->has_own_users;
}

bool task_runner_is_privileged(const struct task_runner *task) {
    const char *user = user_name(task->spec, task->driver);
    return task->driver && !task->driver->isolates_files && !task->driver->has_own_users &&
           (!*user || text_equal(user, "root") || text_equal(user, "0"));
}

static int check_exec(const struct task_runner *task, const struct exec_spec *spec,
                      bool *reaches_host, struct error *err) {
    bool may_reach_host = *reaches_host;
    *reaches_host = !task->driver || !task->driver->isolates_files;
    if (*reaches_host && !may_reach_host)
        return error_set(err, ERR_DENIED,
                         "Permission denied: a task that is not isolated from its host needs "
                         "alloc-node-exec, which a policy can grant");
    if (!task->driver || task->stage != STAGE_RUNNING)
        return error_set(err, ERR_CONFLICT, "task \"%s\" is not running", task->spec->name);
    return exec_spec_validate(spec, err);
}

struct source *task_runner_exec(struct task_runner *task, const struct exec_spec *spec,
                                bool *reaches_host, struct error *err) {
    if (check_exec(task, spec, reaches_host, err) < 0)
        return NULL;
    return task->driver->exec(task->run, spec, err);
}

json_t *task_runner_expand(const struct task_runner *task, json_t *json, struct error *err) {
    struct placement placement = task->setup.placement;
    struct task spec = *task->spec; /* borrows */
    placement.task = &spec;
    VEC_EACH (const struct template, template, &spec.templates)
        if (template->is_env) /* it may replace any of them, and a shell knows better */
            spec.env = (struct string_map){0};
    return task_env_expand(placement, &task->dir, json, err);
}

const struct string_map *task_runner_variables(const struct task_runner *task) {
    const struct string_map *locale = &task->setup.progress->locale;
    return locale->count ? locale : &task->spec->env;
}

int task_runner_find_supervisor(struct task_runner *task, const struct exec_spec *spec,
                                bool *reaches_host, struct supervisor_address *address,
                                struct error *err) {
    if (check_exec(task, spec, reaches_host, err) < 0)
        return -1;
    *address = (struct supervisor_address){.terminals = -1};
    return task->driver->find_supervisor
               ? task->driver->find_supervisor(task->run, spec, address, err)
               : 0;
}
