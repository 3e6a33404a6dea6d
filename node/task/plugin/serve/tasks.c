/* The life of tasks: from StartTask or RecoverTask to DestroyTask. */
#include <signal.h>

#include "base/clock.h"
#include "base/format.h"
#include "base/text.h"
#include "node/task/plugin/serve/private.h"

#define HANDLE_VERSION 1

static struct vec tasks;
static struct grpc_waiters event_watchers;

static struct served_task *find(const char *id, struct error *err) {
    VEC_EACH (struct served_task, task, &tasks)
        if (text_equal(task->config->id, id))
            return task;
    error_set(err, ERR_NOT_FOUND, "task not found for given id");
    return NULL;
}

struct served_task *served_task_running(const char *id, struct error *err) {
    struct served_task *task = find(id, err);
    if (!task || task->stage == SERVED_RUNNING)
        return task;
    error_set(err, ERR_CONFLICT, "task \"%s\" is not running", task->config->name);
    return NULL;
}

static void refuse_start(struct grpc_stream *call, const struct error *err) {
    CLEANUP(grpc_status_deinit) struct grpc_status status = {0};
    grpc_status_set(&status, GRPC_FAILED_PRECONDITION, "%s", err->message);
    plugin_status_mark(&status, err->code == ERR_UNAVAILABLE);
    grpc_respond(call, &status);
}

static void report_exit(struct served_task *task) {
    Drv__Exit result = plugin_exit_encode(task->status);
    Drv__WaitReply reply = DRV__WAIT_REPLY__INIT;
    reply.result = &result; /* even with an error: Nomad crashes without */
    reply.error = task->failure.message;
    grpc_waiters_reply(&task->waiters, &reply.base);
}

static void on_released(void *ctx) {
    struct served_task *task = ctx;
    struct error gone;
    error_set(&gone, ERR_NOT_FOUND, "the task never began, or has been destroyed");
    for (struct grpc_stream *call; (call = grpc_waiters_take(&task->starters));)
        refuse_start(call, &task->failure);
    for (struct grpc_stream *call; (call = grpc_waiters_take(&task->recoverers));)
        grpc_refuse(call, &gone);
    grpc_waiters_reply(&task->destroyers, NULL);
    vec_remove(&tasks, task);
    grpc_message_free(task->config);
    free(task);
}

/* `ctx` holds the SignalTask call, unless that has been cancelled, or is NULL. */
static void on_signalled(void *ctx, const struct error *err) {
    AUTO_FREE struct grpc_waiters *caller = ctx;
    for (struct grpc_stream *call; caller && (call = grpc_waiters_take(caller));)
        if (err)
            grpc_refuse(call, err);
        else
            grpc_reply(call, NULL);
}

/* Does what has been asked for, as far as the task's stage allows. */
static void step(struct served_task *task) {
    const struct driver *driver = served.driver;
    struct error ignored;
    if (task->stage == SERVED_STARTING)
        return;
    if (task->stage != SERVED_RELEASING && !task->never_ran)
        grpc_waiters_reply(&task->recoverers, NULL);
    if (task->stage == SERVED_RUNNING) {
        if (task->must_destroy) {
            driver->stop(task->run, SIGKILL, 0);
            /* A gentler stop may be under way. */
            driver->signal(task->run, SIGKILL, on_signalled, NULL, &ignored);
        } else if (task->must_stop) {
            driver->stop(task->run, task->stop_signal, task->stop_timeout_ns);
        }
        task->must_stop = false;
        return;
    }
    report_exit(task);
    grpc_waiters_reply(&task->stoppers, NULL);
    if (task->stage == SERVED_ENDED && (task->must_destroy || task->never_ran)) {
        task->stage = SERVED_RELEASING;
        driver->release(task->run, true, on_released, task);
    }
}

static void on_started(void *ctx) {
    struct served_task *task = ctx;
    task->stage = SERVED_RUNNING;
    Pb__Time started = pb_time(task->started_ns);
    AUTO_BUF struct buf state = {0};
    pb_pack(&state, &started.base);
    Drv__Handle handle = DRV__HANDLE__INIT;
    handle.version = HANDLE_VERSION;
    handle.config = task->config;
    handle.state = DRV__TASK_STATE__RUNNING;
    handle.driver_state = pb_bytes(buf_span(&state));
    AUTO_FREE Drv__NetworkOverride *override = launch_network_override(task->config);
    Drv__StartReply reply = DRV__START_REPLY__INIT;
    reply.handle = &handle;
    reply.network_override = override;
    grpc_waiters_reply(&task->starters, &reply.base);
    step(task);
}

static void on_exited(void *ctx, struct exit_status status) {
    struct served_task *task = ctx;
    task->stage = SERVED_ENDED;
    task->ended_ns = clock_now_ns();
    task->status = status;
    meters_end(task);
    step(task);
}

static void on_lost(void *ctx, const struct error *err) {
    struct served_task *task = ctx;
    task->failure = *err;
    on_exited(task, (struct exit_status){.code = UINT8_MAX});
}

static void on_start_failed(void *ctx, const struct error *err) {
    struct served_task *task = ctx;
    task->never_ran = true;
    on_lost(task, err);
}

static void on_task_message(void *ctx, const char *message) {
    const struct served_task *task = ctx;
    Pb__Time now = pb_time(clock_now_ns());
    Drv__Event event = DRV__EVENT__INIT;
    event.task_id = task->config->id;
    event.alloc_id = task->config->alloc_id;
    event.task_name = task->config->name;
    event.timestamp = &now;
    event.message = (char *)message;
    grpc_waiters_send(&event_watchers, &event.base);
}

static struct served_task *adopt(const Drv__TaskConfig *config, struct driver_task *run) {
    static const struct driver_events events = {
        .on_started = on_started,
        .on_start_failed = on_start_failed,
        .on_exit = on_exited,
        .on_lost = on_lost,
        .on_measured = meters_report,
        .on_task_message = on_task_message,
    };
    struct served_task *task = NEW(struct served_task);
    /* The copy keeps the fields that orch does not know, which the host wants back in the handle.
     */
    *task = (struct served_task){pb_copy(&config->base), run, .started_ns = clock_now_ns()};
    run->events = &events;
    run->ctx = task;
    vec_push(&tasks, task);
    return task;
}

void serve_start(struct grpc_stream *call, const void *request) {
    const Drv__TaskConfig *config = ((const Drv__Start *)request)->task;
    struct driver_task *run = NULL;
    struct error err;
    if (!config)
        error_set(&err, ERR_INVALID, "the request has no task");
    else if (find(config->id, &err))
        error_set(&err, ERR_CONFLICT, "a task with this id has been started already");
    else
        run = launch_start(config, &err);
    if (run)
        grpc_waiters_add(&adopt(config, run)->starters, call);
    else
        refuse_start(call, &err);
}

static struct served_task *recover(const Drv__Handle *handle, struct error *err) {
    if (!handle || !handle->config) {
        error_set(err, ERR_INVALID, "the request has no handle with a config");
        return NULL;
    }
    if (format_check(handle->version, HANDLE_VERSION, err) < 0) {
        error_wrap(err, "the handle of task %s", handle->config->id);
        return NULL;
    }
    struct served_task *task = find(handle->config->id, err);
    struct driver_task *run = task ? NULL : launch_recover(handle->config, err);
    if (!run)
        return task;
    task = adopt(handle->config, run);
    task->stage = SERVED_RUNNING;
    Pb__Time *started = pb__time__unpack(NULL, handle->driver_state.len, handle->driver_state.data);
    if (pb_time_ns(started))
        task->started_ns = pb_time_ns(started);
    grpc_message_free(started);
    on_task_message(task, "Recovered after a restart of the plugin");
    return task;
}

void serve_recover(struct grpc_stream *call, const void *request) {
    struct error err;
    struct served_task *task = recover(((const Drv__Recover *)request)->handle, &err);
    if (!task) {
        grpc_refuse(call, &err);
        return;
    }
    grpc_waiters_add(&task->recoverers, call);
    step(task);
}

void serve_wait(struct grpc_stream *call, const void *request) {
    struct error err;
    struct served_task *task = find(((const Drv__TaskId *)request)->task_id, &err);
    if (!task) {
        grpc_refuse(call, &err);
        return;
    }
    grpc_waiters_add(&task->waiters, call);
    step(task);
}

static int parse_signal(const char *name, int *number, struct error *err) {
    *number = signal_from_name(name);
    return *number ? 0 : error_set(err, ERR_INVALID, "there is no signal \"%s\"", name);
}

/* Neither this nor DestroyTask fails for an unknown task: Nomad would try again for minutes. */
void serve_stop(struct grpc_stream *call, const void *request) {
    const Drv__Stop *wanted = request;
    struct error err;
    struct served_task *task = find(wanted->task_id, &err);
    if (!task) {
        grpc_reply(call, NULL);
        return;
    }
    /* A task has to stop even if its job names a signal that this system lacks. */
    task->stop_signal = signal_from_name(wanted->signal);
    if (*wanted->signal && !task->stop_signal)
        on_task_message(task, "The kill signal is unknown; sending the default");
    task->stop_timeout_ns = pb_time_ns(wanted->timeout);
    task->must_stop = true;
    grpc_waiters_add(&task->stoppers, call);
    step(task);
}

void serve_destroy(struct grpc_stream *call, const void *request) {
    const Drv__Destroy *wanted = request;
    struct error err;
    struct served_task *task = find(wanted->task_id, &err);
    if (!task) {
        grpc_reply(call, NULL);
    } else if (task->stage < SERVED_ENDED && !wanted->force) {
        error_set(&err, ERR_CONFLICT, "cannot destroy a running task without force");
        grpc_refuse(call, &err);
    } else {
        task->must_destroy = true;
        grpc_waiters_add(&task->destroyers, call);
        step(task);
    }
}

void serve_inspect(struct grpc_stream *call, const void *request) {
    struct error err;
    const struct served_task *task = find(((const Drv__TaskId *)request)->task_id, &err);
    if (!task) {
        grpc_refuse(call, &err);
        return;
    }
    Pb__Time started = pb_time(task->started_ns), ended = pb_time(task->ended_ns);
    Drv__Exit result = plugin_exit_encode(task->status);
    Drv__InspectReply__Task status = DRV__INSPECT_REPLY__TASK__INIT;
    status.id = task->config->id;
    status.name = task->config->name;
    status.state = task->stage < SERVED_ENDED ? DRV__TASK_STATE__RUNNING : DRV__TASK_STATE__EXITED;
    status.started_at = &started;
    status.completed_at = &ended;
    status.result = &result;
    AUTO_FREE Drv__NetworkOverride *override = launch_network_override(task->config);
    Drv__InspectReply reply = DRV__INSPECT_REPLY__INIT;
    reply.task = &status;
    reply.network_override = override;
    grpc_reply(call, &reply.base);
}

static int send_signal(struct grpc_stream *call, const Drv__Signal *wanted, struct error *err) {
    int number = 0;
    if (!(*wanted->exec_id && wanted->hang_up) && parse_signal(wanted->signal, &number, err) < 0)
        return -1;
    if (*wanted->exec_id) {
        if (execs_signal(wanted->task_id, wanted->exec_id, number, err) < 0)
            return -1;
        grpc_reply(call, NULL);
        return 0;
    }
    struct served_task *task = served_task_running(wanted->task_id, err);
    AUTO_FREE struct grpc_waiters *caller = NEW(struct grpc_waiters);
    if (!task || served.driver->signal(task->run, number, on_signalled, caller, err) < 0)
        return -1;
    grpc_waiters_add(TAKE(caller), call);
    return 0;
}

void serve_signal(struct grpc_stream *call, const void *request) {
    struct error err;
    if (send_signal(call, request, &err) < 0)
        grpc_refuse(call, &err);
}

void serve_events(struct grpc_stream *call, const void *request) {
    grpc_waiters_add(&event_watchers, call);
}
