/* One run of a task in a plugin. The handle is saved before StartTask and again after it, so that a
 * start interrupted by the death of the plugin or the agent can be recovered. Callbacks only record
 * what happened; `step` acts on it. */
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "node/task/driver/supervised.h"
#include "node/task/plugin/host/cgroup.h"
#include "node/task/plugin/host/handle.h"
#include "node/task/plugin/host/meter.h"
#include "node/task/plugin/host/operations.h"
#include "node/task/plugin/host/signals.h"

#define START_TIMEOUT_MS (15 * 60 * 1000) /* it may have an image to fetch */
#define RETRY_MS 1000
#define MAX_MESSAGE_TEXT_BYTES 1024

enum phase {
    PHASE_NEW,       /* waits for the plugin's schema */
    PHASE_SAVED,     /* its logs are to be collected */
    PHASE_PREPARED,  /* StartTask */
    PHASE_WATCHED,   /* RecoverTask where need be, then WaitTask */
    PHASE_ENDING,    /* its cgroup is to be removed */
    PHASE_DRAINING,  /* the rest of its output is being collected */
    PHASE_ENDED,     /* the end has been reported */
    PHASE_RELEASED,  /* DestroyTask, if it is to be destroyed */
    PHASE_FORGOTTEN, /* the plugin is done with it; the node's files are next */
};

enum stop_state {
    STOP_NONE,
    STOP_WANTED, /* StopTask is to be sent, or sent again */
    STOP_SENT,
};

struct hosted_run {
    struct driver_task base;
    struct plugin_user user;
    struct plugin *plugin;
    char *state_dir;
    Drv__Handle *handle;
    json_t *config;                  /* until it is in the handle */
    struct task_launch *logs_launch; /* until it is launched */
    struct driver_task *logs;        /* a supervisor, which outlives the agent */
    bool logs_are_running;
    enum phase phase;
    bool busy;        /* the disk or the supervisor is at work */
    bool is_known;    /* the plugin's current process knows the task */
    bool has_started; /* on_started has been called */
    struct grpc_call *call, *stop_call;
    struct signal_calls signals;
    struct meter meter;
    struct timer pause, wait_timeout, save_again;
    struct deferred step;

    enum stop_state stop;
    int stop_signal;
    int64_t stop_timeout_ns;
    struct exit_status status;
    struct error err; /* if its code is not 0, why there is no status */
    struct error disk_err;
    struct error cgroup_err; /* if its code is not 0, why the task may have no limits */

    bool destroy;
    callback_fn *released;
    void *released_ctx;
};

static void step(void *ctx);

static struct hosted_run *run_of(struct driver_task *base) {
    return CONTAINER_OF(base, struct hosted_run, base);
}

static char *run_id(const struct hosted_run *run) {
    return run->handle->config->id;
}

static void wake(void *ctx) {
    struct hosted_run *run = ctx;
    defer(&run->step, step, run);
}

static void enter(struct hosted_run *run, enum phase phase) {
    run->phase = phase;
    wake(run);
}

static void cancel_calls(struct hosted_run *run) {
    grpc_call_cancel(TAKE(run->call));
    grpc_call_cancel(TAKE(run->stop_call));
    timer_stop(&run->pause);
}

static void end(struct hosted_run *run, const struct error *err) {
    if (err)
        run->err = *err;
    cancel_calls(run);
    meter_stop(&run->meter);
    timer_stop(&run->wait_timeout);
    enter(run, PHASE_ENDING);
}

static void report_message(struct hosted_run *run, const char *message) {
    char clean[MAX_MESSAGE_TEXT_BYTES];
    text_copy(clean, sizeof(clean), message);
    if (run->phase < PHASE_ENDED)
        run->base.events->on_task_message(run->base.ctx, clean);
}

static void call_plugin(struct hosted_run *run, struct grpc_method method,
                        const ProtobufCMessage *request, uint64_t timeout_ms, grpc_done_fn *done) {
    run->call = grpc_call(run->plugin->connection, &method, request, timeout_ms, done, run);
}

/* Whether the plugin may not have answered at all. The call is then made again, in a while. */
static bool is_unanswered(struct hosted_run *run, const struct grpc_status *status) {
    bool unanswered = status->code == GRPC_UNAVAILABLE || status->code == GRPC_DEADLINE_EXCEEDED;
    if (unanswered)
        timer_start(&run->pause, RETRY_MS, wake, run);
    return unanswered;
}

static void save(void *ctx) {
    struct hosted_run *run = ctx;
    if (handle_save(run->handle, run->state_dir, &run->disk_err) == 0)
        run->disk_err.code = 0;
}

static void start_saving(void *ctx);

/* A task that has started goes on without its handle on disk: ending it would repeat its work. */
static void on_saved(void *ctx) {
    struct hosted_run *run = ctx;
    run->busy = false;
    if (run->disk_err.code && run->phase == PHASE_SAVED) {
        run->disk_err.code = ERR_UNAVAILABLE;
        end(run, &run->disk_err);
    } else if (run->disk_err.code) {
        timer_start(&run->save_again, RETRY_MS, start_saving, run);
    }
    wake(run);
}

static void start_saving(void *ctx) {
    struct hosted_run *run = ctx;
    run->busy = true;
    loop_work(save, on_saved, run);
}

/* The handle names the cgroup before it exists, so that the next agent can remove it. Without one
 * the task still starts, since many plugins make their own. */
static void save_with_cgroup(void *ctx) {
    struct hosted_run *run = ctx;
    struct error *err = &run->cgroup_err, removal_err;
    AUTO_FREE char *cgroup = plugin_cgroup_choose(run->handle->config, err);
    if (cgroup) {
        handle_set_cgroup(run->handle, cgroup);
        save(run);
        if (run->disk_err.code)
            return;
        if (plugin_cgroup_create(cgroup, err) == 0) {
            if (plugin_cgroup_check(cgroup, err) == 0)
                err->code = 0;
            return;
        }
        if (plugin_cgroup_remove(cgroup, &removal_err) < 0)
            log_debug("%s", removal_err.message);
        handle_set_cgroup(run->handle, "");
    }
    save(run);
}

/* An agent that is not root never makes cgroups, so that is no news. */
static void report_missing_limits(struct hosted_run *run) {
    if (!run->cgroup_err.code || geteuid() != 0)
        return;
    error_wrap(&run->cgroup_err, "The task may run without limits");
    log_warn("task %s: %s", run_id(run), run->cgroup_err.message);
    report_message(run, run->cgroup_err.message);
}

static void on_logs_started(void *ctx) {
    struct hosted_run *run = ctx;
    run->busy = false;
    run->logs_are_running = true;
    wake(run);
}

static void on_logs_failed(void *ctx, const struct error *err) {
    struct hosted_run *run = ctx;
    run->busy = false;
    end(run, err);
}

static void on_logs_ended(void *ctx, struct exit_status status) {
    struct hosted_run *run = ctx;
    run->logs_are_running = false;
    wake(run);
}

static void on_logs_lost(void *ctx, const struct error *err) {
    report_message(ctx, "The task's output is no longer collected");
    on_logs_ended(ctx, (struct exit_status){0});
}

static void adopt_logs(struct hosted_run *run, struct driver_task *logs) {
    static const struct driver_events events = {on_logs_started, on_logs_failed, on_logs_ended,
                                                .on_lost = on_logs_lost};
    run->logs = logs;
    if (logs)
        *logs = (struct driver_task){&events, run};
}

static void step_saved(struct hosted_run *run) {
    AUTO_FREE char *logs_dir = xasprintf("%s/logs", run->state_dir);
    report_missing_limits(run);
    if ((run->busy = run->logs_launch != NULL))
        adopt_logs(run, supervised_start(logs_dir, TAKE(run->logs_launch)));
    enter(run, PHASE_PREPARED);
}

static void take_handle(struct hosted_run *run, const Drv__StartReply *reply) {
    struct error err;
    AUTO_FREE char *address = NULL;
    /* What the plugin says of the task's settings is not relied on. */
    Drv__Handle merged = *reply->handle;
    merged.config = run->handle->config;
    Drv__Handle *handle = pb_copy(&merged.base);
    grpc_message_free(run->handle);
    run->handle = handle;
    run->is_known = true;
    if (reply->network_override &&
        !(address = network_override_describe(reply->network_override, &err))) {
        end(run, &err);
        return;
    }
    if (address && (*reply->network_override->address || reply->network_override->n_ports))
        report_message(run, address);
    run->phase = PHASE_WATCHED;
    start_saving(run);
}

static void on_start_answered(void *ctx, const void *reply, const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    struct error err;
    run->call = NULL;
    if (reply && ((const Drv__StartReply *)reply)->handle) {
        take_handle(run, reply);
    } else if (!status->details.len && is_unanswered(run, status)) {
        error_set(&run->err, ERR_UNAVAILABLE, "%s", status->message);
        run->phase = PHASE_WATCHED;
    } else {
        error_set(&err, plugin_status_is_recoverable(status) ? ERR_UNAVAILABLE : ERR_INVALID, "%s",
                  reply ? "the driver gave no handle for the task" : status->message);
        end(run, &err);
    }
}

static void on_wait_over(void *ctx) {
    struct hosted_run *run = ctx;
    struct error err;
    plugin_down_error(run->plugin, &err);
    if (run->phase == PHASE_RELEASED) {
        log_warn("task %s was not destroyed: %s", run_id(run), err.message);
        enter(run, PHASE_FORGOTTEN);
    } else {
        end(run, &err);
    }
}

/* Whether the plugin is ready. If not, starts a bounded wait for it. */
static bool await_plugin(struct hosted_run *run) {
    if (plugin_is_ready(run->plugin))
        timer_stop(&run->wait_timeout);
    else if (run->plugin->is_wait_over)
        on_wait_over(run);
    else if (!timer_is_running(&run->wait_timeout))
        timer_start(&run->wait_timeout, PLUGIN_WAIT_MS, on_wait_over, run);
    return plugin_is_ready(run->plugin);
}

static void step_new(struct hosted_run *run) {
    struct error err;
    if (handle_configure(run->handle, run->plugin->task_schema->spec, run->config, &err) < 0) {
        end(run, &err);
        return;
    }
    bool is_orch = run->plugin->facts->has_exec_options; /* whose drivers make their own cgroups */
    run->phase = PHASE_SAVED;
    run->busy = true;
    loop_work(is_orch ? save : save_with_cgroup, on_saved, run);
}

static void step_prepared(struct hosted_run *run) {
    Drv__Start request = DRV__START__INIT;
    request.task = run->handle->config;
    call_plugin(run, (struct grpc_method){DRIVER_PATH("StartTask"), &drv__start_reply__descriptor},
                &request.base, START_TIMEOUT_MS, on_start_answered);
}

static void send_recover(struct hosted_run *run, grpc_done_fn *done) {
    Drv__Recover request = DRV__RECOVER__INIT;
    request.handle = run->handle;
    call_plugin(run, (struct grpc_method){DRIVER_PATH("RecoverTask"), &pb__empty__descriptor},
                &request.base, PLUGIN_CALL_TIMEOUT_MS, done);
}

static void on_recovered(void *ctx, const void *reply, const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    struct error err;
    run->call = NULL;
    if ((run->is_known = reply != NULL)) {
        run->err.code = 0;
        wake(run);
    } else if (!is_unanswered(run, status)) {
        error_set(&err, ERR_UNAVAILABLE, "the driver could not recover the task: %s",
                  status->message);
        end(run, run->err.code ? NULL : &err);
    }
}

static void on_waited(void *ctx, const void *message, const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    const Drv__WaitReply *reply = message;
    struct error err;
    run->call = NULL;
    if (reply && reply->result && (!*reply->error || plugin_exit_decode(reply->result).code)) {
        if (*reply->error)
            report_message(run, reply->error);
        run->status = plugin_exit_decode(reply->result);
        end(run, NULL);
    } else if (!is_unanswered(run, status)) {
        const char *cause = reply ? reply->error : status->message;
        error_set(&err, ERR_FAILED, "the driver lost the task: %s", *cause ? cause : "no result");
        end(run, &err);
    }
}

static void on_stop_answered(void *ctx, const void *reply, const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    run->stop_call = NULL;
    if (reply)
        return;
    log_warn("stop task %s: %s", run_id(run), status->message);
    run->stop = STOP_WANTED;
    timer_start(&run->pause, RETRY_MS, wake, run);
}

/* DestroyTask follows, with force. */
static void on_stop_overdue(void *ctx) {
    struct error err;
    error_set(&err, ERR_FAILED, "the driver did not stop the task in time");
    end(ctx, &err);
}

static void send_stop(struct hosted_run *run) {
    static const struct grpc_method method = {DRIVER_PATH("StopTask"), &pb__empty__descriptor};
    Pb__Time timeout = pb_time(run->stop_timeout_ns);
    AUTO_FREE char *signal = run->stop_signal ? signal_name(run->stop_signal) : xstrdup("");
    Drv__Stop request = DRV__STOP__INIT;
    request.task_id = run_id(run);
    request.timeout = &timeout;
    request.signal = signal;
    run->stop = STOP_SENT;
    uint64_t timeout_ms =
        (uint64_t)(run->stop_timeout_ns / MILLISECOND_NS) + PLUGIN_CALL_TIMEOUT_MS;
    run->stop_call = grpc_call(run->plugin->connection, &method, &request.base, timeout_ms,
                               on_stop_answered, run);
    if (!timer_is_running(&run->wait_timeout))
        timer_start(&run->wait_timeout, timeout_ms, on_stop_overdue, run);
}

/* The task may be running, so this waits for the plugin for as long as the agent stays. */
static void step_watched(struct hosted_run *run) {
    const struct plugin *plugin = run->plugin;
    /* An agent that is shutting down leaves it to the next agent to find out whether the task
     * started. */
    if (!run->has_started && (run->is_known || plugin->is_wait_over)) {
        run->has_started = true;
        run->base.events->on_started(run->base.ctx);
    }
    if (!plugin_is_ready(plugin)) {
        if (plugin->is_wait_over && run->stop != STOP_NONE)
            on_wait_over(run);
        return;
    }
    Drv__TaskId wait = DRV__TASK_ID__INIT;
    wait.task_id = run_id(run);
    if (!run->call && !run->is_known)
        send_recover(run, on_recovered);
    else if (!run->call)
        call_plugin(run,
                    (struct grpc_method){DRIVER_PATH("WaitTask"), &drv__wait_reply__descriptor},
                    &wait.base, 0, on_waited);
    if (run->is_known && run->stop == STOP_WANTED)
        send_stop(run);
}

static void remove_cgroup(void *ctx) {
    const struct hosted_run *run = ctx;
    struct error err;
    if (plugin_cgroup_remove(handle_cgroup(run->handle), &err) < 0)
        log_warn("%s", err.message);
}

static void on_cgroup_removed(void *ctx) {
    struct hosted_run *run = ctx;
    run->busy = false;
    wake(run);
}

/* Comes before the end is reported, because no later agent looks at a run whose end was saved. */
static void step_ending(struct hosted_run *run) {
    timer_stop(&run->save_again);
    run->phase = PHASE_DRAINING;
    run->busy = true;
    loop_work(remove_cgroup, on_cgroup_removed, run);
}

static void step_draining(struct hosted_run *run) {
    if (run->logs_are_running) {
        supervised_stop(run->logs, 0, 0);
        return;
    }
    const struct driver_events *events = run->base.events;
    run->phase = PHASE_ENDED;
    if (!run->has_started)
        events->on_start_failed(run->base.ctx, &run->err);
    else if (run->err.code)
        events->on_lost(run->base.ctx, &run->err);
    else
        events->on_exit(run->base.ctx, run->status);
}

static void on_destroyed(void *ctx, const void *reply, const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    run->call = NULL;
    if (status->code == GRPC_UNAVAILABLE && !plugin_is_ready(run->plugin))
        return;
    if (!reply)
        log_debug("destroy task %s: %s", run_id(run), status->message);
    enter(run, PHASE_FORGOTTEN);
}

static void on_recovered_to_destroy(void *ctx, const void *reply,
                                    const struct grpc_status *status) {
    struct hosted_run *run = ctx;
    run->call = NULL;
    run->is_known = true;
    wake(run);
}

/* A plugin that was launched after the run ended must recover the task before it can clean up. */
static void step_released(struct hosted_run *run) {
    Drv__Destroy destroy = DRV__DESTROY__INIT;
    destroy.task_id = run_id(run);
    destroy.force = true;
    if (run->is_known || run->err.code)
        call_plugin(run, (struct grpc_method){DRIVER_PATH("DestroyTask"), &pb__empty__descriptor},
                    &destroy.base, PLUGIN_CALL_TIMEOUT_MS, on_destroyed);
    else
        send_recover(run, on_recovered_to_destroy);
}

static void remove_state(void *ctx) {
    struct hosted_run *run = ctx;
    if (!run->destroy)
        return;
    remove_cgroup(run); /* a start that was given up on may have made it again */
    if (directory_remove(run->state_dir, &run->disk_err) < 0)
        log_warn("%s", run->disk_err.message);
}

static void finish(void *ctx) {
    struct hosted_run *run = ctx;
    plugin_remove_user(run->plugin, &run->user);
    defer_cancel(&run->step);
    run->released(run->released_ctx);
    grpc_message_free(run->handle);
    json_decref(run->config);
    record_free(&task_launch_type, run->logs_launch);
    free(run->state_dir);
    free(run);
}

static void on_logs_released(void *ctx) {
    loop_work(remove_state, finish, ctx);
}

static void step_forgotten(struct hosted_run *run) {
    cancel_calls(run);
    signal_calls_cancel(&run->signals);
    timer_stop(&run->wait_timeout);
    timer_stop(&run->save_again);
    run->busy = true;
    if (run->logs)
        supervised_release(run->logs, run->destroy, on_logs_released, run);
    else
        on_logs_released(run);
}

static void step(void *ctx) {
    struct hosted_run *run = ctx;
    if (run->busy || timer_is_running(&run->pause))
        return;
    if (run->phase == PHASE_NEW && await_plugin(run))
        step_new(run);
    else if (run->phase == PHASE_SAVED)
        step_saved(run);
    else if (run->phase == PHASE_PREPARED && !run->call && await_plugin(run))
        step_prepared(run);
    else if (run->phase == PHASE_WATCHED)
        step_watched(run);
    else if (run->phase == PHASE_ENDING)
        step_ending(run);
    else if (run->phase == PHASE_DRAINING)
        step_draining(run);
    else if (run->phase == PHASE_RELEASED && !run->call && await_plugin(run))
        step_released(run);
    else if (run->phase == PHASE_FORGOTTEN)
        step_forgotten(run);
}

static void on_plugin_change(struct plugin_user *user) {
    struct hosted_run *run = CONTAINER_OF(user, struct hosted_run, user);
    const struct plugin *plugin = run->plugin;
    bool is_starting = run->phase == PHASE_PREPARED && run->call;
    if (is_starting && (!plugin_is_ready(plugin) || plugin->is_wait_over)) {
        error_set(&run->err, ERR_UNAVAILABLE,
                  "the driver's plugin ended while it started the task");
        run->phase = PHASE_WATCHED;
    }
    if (!plugin_is_ready(plugin) || (is_starting && plugin->is_wait_over)) {
        cancel_calls(run);
        signal_calls_cancel(&run->signals);
        run->is_known = false;
        run->stop = MIN(run->stop, STOP_WANTED);
        if (run->phase == PHASE_WATCHED)
            timer_stop(&run->wait_timeout);
    }
    wake(run);
}

static void on_plugin_event(struct plugin_user *user, const Drv__Event *event) {
    struct hosted_run *run = CONTAINER_OF(user, struct hosted_run, user);
    const Drv__TaskConfig *task = run->handle->config;
    if (text_equal(event->alloc_id, task->alloc_id) && text_equal(event->task_name, task->name))
        report_message(run, event->message);
}

static struct hosted_run *run_new(const struct driver *driver, const char *state_dir,
                                  Drv__Handle *handle, enum phase phase) {
    struct hosted_run *run = NEW(struct hosted_run);
    *run = (struct hosted_run){.user = {on_plugin_change, .on_event = on_plugin_event},
                               .plugin = plugin_of(driver),
                               .state_dir = xstrdup(state_dir),
                               .handle = handle};
    plugin_add_user(run->plugin, &run->user);
    enter(run, phase);
    return run;
}

struct driver_task *hosted_start(const struct driver *driver, const struct task_config *config,
                                 struct error *err) {
    bool has_own_logs = plugin_of(driver)->facts->has_own_logs;
    AUTO_FREE char *out = xasprintf("%s/stdout.fifo", config->state_dir);
    AUTO_FREE char *errors = xasprintf("%s/stderr.fifo", config->state_dir);
    Drv__Handle *handle = has_own_logs ? handle_new(config, "/dev/null", "/dev/null")
                                       : handle_new(config, out, errors);
    struct hosted_run *run = run_new(driver, config->state_dir, handle, PHASE_NEW);
    run->config = json_deep_copy(config->config);
    if (!has_own_logs)
        run->logs_launch = supervised_plan_logs(config, out, errors);
    return &run->base;
}

struct driver_task *hosted_recover(const struct driver *driver, const char *state_dir,
                                   struct error *err) {
    Drv__Handle *handle = handle_load(state_dir, err);
    if (!handle)
        return NULL;
    struct hosted_run *run = run_new(driver, state_dir, handle, PHASE_WATCHED);
    AUTO_FREE char *logs_dir = xasprintf("%s/logs", state_dir);
    adopt_logs(run, supervised_recover(logs_dir, "", err));
    run->logs_are_running = run->logs != NULL;
    run->has_started = true;
    return &run->base;
}

void hosted_stop(struct driver_task *base, int signal, int64_t timeout_ns) {
    struct hosted_run *run = run_of(base);
    run->stop = MAX(run->stop, STOP_WANTED);
    run->stop_signal = signal;
    run->stop_timeout_ns = timeout_ns;
    wake(run);
}

static int check_reachable(const struct hosted_run *run, struct error *err) {
    if (!plugin_is_ready(run->plugin))
        return plugin_down_error(run->plugin, err);
    if (run->phase != PHASE_WATCHED)
        return error_set(err, ERR_CONFLICT, "the task is not running");
    return run->is_known ? 0 : error_set(err, ERR_UNAVAILABLE, "the task is being recovered");
}

int hosted_signal(struct driver_task *base, int number, signalled_fn *done, void *ctx,
                  struct error *err) {
    struct hosted_run *run = run_of(base);
    if (!run->plugin->facts->sends_signals)
        return error_set(err, ERR_UNSUPPORTED, "driver \"%s\" cannot send signals",
                         run->plugin->driver.name);
    if (check_reachable(run, err) < 0)
        return -1;
    return signal_calls_start(&run->signals, run->plugin, run_id(run), number, done, ctx, err);
}

void hosted_measure(struct driver_task *base) {
    struct hosted_run *run = run_of(base);
    struct error err;
    if (check_reachable(run, &err) == 0)
        meter_read(&run->meter, run->plugin->connection, run_id(run), base);
    else if (run->phase == PHASE_WATCHED)
        meter_refuse(&run->meter, &err, base);
}

struct source *hosted_exec(struct driver_task *base, const struct exec_spec *spec,
                           struct error *err) {
    struct hosted_run *run = run_of(base);
    if (check_reachable(run, err) < 0)
        return NULL;
    return exec_source_open(run->plugin, run_id(run), spec, err);
}

void hosted_release(struct driver_task *base, bool destroy, callback_fn *done, void *ctx) {
    struct hosted_run *run = run_of(base);
    cancel_calls(run);
    meter_stop(&run->meter);
    timer_stop(&run->wait_timeout);
    run->destroy = destroy;
    run->released = done;
    run->released_ctx = ctx;
    bool was_sent = run->handle->config->msgpack_config.len > 0;
    enter(run, destroy && was_sent ? PHASE_RELEASED : PHASE_FORGOTTEN);
}
