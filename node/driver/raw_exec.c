/* Runs a program on the host under a supervisor, with no isolation. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "node/driver/driver.h"
#include "node/supervisor/client.h"
#include "node/supervisor/process_source.h"
#include "node/supervisor/usage.h"

#define RECONNECT_MS 1000

struct raw_task {
    struct driver_task base;
    char *state_dir;
    int directory, connection;
    struct watch watch;
    struct timer reconnect;
    struct message stop; /* once it has been asked for */
    struct usage_request usage;

    /* While `working`, these belong to another thread. */
    bool working;
    struct task_launch *launch;
    int result;
    struct error err;
    struct exit_status status;

    bool destroy;
    callback_fn *released;
    void *released_ctx;
};

static struct raw_task *raw_task_of(struct driver_task *base) {
    return CONTAINER_OF(base, struct raw_task, base);
}

static struct raw_task *raw_task_new(const char *state_dir) {
    struct raw_task *task = NEW(struct raw_task);
    *task = (struct raw_task){.state_dir = xstrdup(state_dir), .directory = -1, .connection = -1};
    return task;
}

static void raw_task_free(struct raw_task *task) {
    fd_close(&task->directory);
    record_free(&task_launch_type, task->launch);
    free(task->state_dir);
    free(task);
}

static int open_state_dir(struct raw_task *task, struct error *err) {
    task->directory = open(task->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return task->directory < 0 ? error_errno(err, "open %s", task->state_dir) : 0;
}

static void disconnect(struct raw_task *task) {
    usage_request_cancel(&task->usage);
    timer_stop(&task->reconnect);
    watch_stop(&task->watch);
    fd_close(&task->connection);
}

static void remove_state(void *ctx) {
    struct raw_task *task = ctx;
    if (task->destroy && directory_remove(task->state_dir, &task->err) < 0)
        log_warn("%s", task->err.message);
}

static void on_state_removed(void *ctx) {
    struct raw_task *task = ctx;
    task->released(task->released_ctx);
    raw_task_free(task);
}

static void read_exit(void *ctx) {
    struct raw_task *task = ctx;
    task->result = supervisor_saved_exit(task->directory, &task->status, &task->err);
}

static void on_exit_read(void *ctx) {
    struct raw_task *task = ctx;
    task->working = false;
    usage_request_cancel(&task->usage);
    if (task->released)
        loop_work(remove_state, on_state_removed, task);
    else if (task->result < 0)
        task->base.events->on_lost(task->base.ctx, &task->err);
    else
        task->base.events->on_exit(task->base.ctx, task->status);
}

static void collect_exit(struct raw_task *task) {
    task->working = true;
    loop_work(read_exit, on_exit_read, task);
}

static void on_message(void *ctx, int events) {
    struct raw_task *task = ctx;
    struct message message;
    if (message_receive(task->connection, &message, NULL) == RECEIVED_NOTHING_YET)
        return;
    disconnect(task);
    if (message.kind == MESSAGE_EXITED)
        task->base.events->on_exit(task->base.ctx, exit_status_of(message.value));
    else
        collect_exit(task);
}

static void send_stop(const struct raw_task *task) {
    if (task->stop.kind && task->connection >= 0)
        message_send(task->connection, task->stop, NULL);
}

static void watch_supervisor(void *ctx) {
    struct raw_task *task = ctx;
    struct error err;
    task->connection = supervisor_call(task->directory, MESSAGE_WATCH, NULL, &err);
    if (task->connection >= 0) {
        watch_start(&task->watch, task->connection, on_message, task);
        watch_set(&task->watch, WATCH_READ);
        send_stop(task);
    } else if (err.code == ERR_NOT_FOUND) {
        collect_exit(task);
    } else { /* it may well be running, so it must not be started a second time */
        log_warn("%s", err.message);
        timer_start(&task->reconnect, RECONNECT_MS, watch_supervisor, task);
    }
}

static void launch(void *ctx) {
    struct raw_task *task = ctx;
    struct error *err = &task->err;
    task->result = -1;
    if (directory_make(task->state_dir, 0700, err) == 0 && open_state_dir(task, err) == 0)
        task->result = supervisor_launch(task->directory, task->launch, err);
}

static void on_launched(void *ctx) {
    struct raw_task *task = ctx;
    record_free(&task_launch_type, TAKE(task->launch));
    if (task->result < 0) {
        if (task->err.code == ERR_FAILED) /* the node's trouble, not the job's */
            task->err.code = ERR_UNAVAILABLE;
        task->base.events->on_start_failed(task->base.ctx, &task->err);
        return;
    }
    watch_supervisor(task);
    task->base.events->on_started(task->base.ctx);
}

/* HCL lets a number or a boolean stand for a string. */
static int add_argument(struct strings *command, const json_t *value, struct error *err) {
    if (json_is_string(value))
        strings_add(command, json_string_value(value));
    else if (json_is_number(value) || json_is_boolean(value))
        strings_adopt(command, json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
    else
        return error_set(err, ERR_INVALID, "config: args must be a list of strings");
    return 0;
}

static int read_command(const json_t *config, struct strings *command, struct error *err) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value)
        if (!text_equal(key, "command") && !text_equal(key, "args"))
            return error_set(err, ERR_INVALID, "config: raw_exec has no setting \"%s\"", key);
    if (!*json_text_at(config, "command"))
        return error_set(err, ERR_INVALID, "config: command must be the name of a program");
    strings_add(command, json_text_at(config, "command"));

    const json_t *args = json_object_get(config, "args");
    if (args && !json_is_null(args) && !json_is_array(args))
        return error_set(err, ERR_INVALID, "config: args must be a list of strings");
    for (size_t i = 0; i < json_array_size(args); i++)
        if (add_argument(command, json_array_get(args, i), err) < 0)
            return -1;
    return 0;
}

static struct driver_task *raw_exec_start(const struct driver *driver,
                                          const struct task_config *config, struct error *err) {
    CLEANUP(task_launch_freep) struct task_launch *wanted = record_new(&task_launch_type);
    if (read_command(config->config, &wanted->command, err) < 0)
        return NULL;
    string_map_merge(&wanted->env, config->env);
    text_replace(&wanted->user, config->user);
    text_replace(&wanted->directory, config->dir->own);
    text_replace(&wanted->log_prefix, config->log_prefix);
    wanted->log_files = config->logs.max_files;
    wanted->log_file_mb = config->logs.max_file_mb;

    struct raw_task *task = raw_task_new(config->state_dir);
    task->launch = TAKE(wanted);
    loop_work(launch, on_launched, task);
    return &task->base;
}

static struct driver_task *raw_exec_recover(const struct driver *driver, const char *state_dir,
                                            struct error *err) {
    struct raw_task *task = raw_task_new(state_dir);
    if (open_state_dir(task, err) < 0) {
        raw_task_free(task);
        return NULL;
    }
    watch_supervisor(task);
    return &task->base;
}

static void raw_exec_stop(struct driver_task *base, int signal, int64_t timeout_ns) {
    struct raw_task *task = raw_task_of(base);
    task->stop =
        (struct message){MESSAGE_STOP, signal ? signal : SIGINT, timeout_ns / MILLISECOND_NS};
    send_stop(task);
}

static int raw_exec_signal(struct driver_task *base, int number, struct error *err) {
    struct raw_task *task = raw_task_of(base);
    if (supervisor_check_controls(task->directory, err) < 0)
        return -1;
    struct message message = {.kind = MESSAGE_SIGNAL, .value = number};
    if (task->connection < 0 || !message_send(task->connection, message, NULL))
        return error_set(err, ERR_UNAVAILABLE, "the task's supervisor cannot be reached");
    return 0;
}

static void raw_exec_measure(struct driver_task *base) {
    struct raw_task *task = raw_task_of(base);
    usage_request_start(&task->usage, task->directory, base->events->on_measured, base->ctx);
}

static struct source *raw_exec_exec(struct driver_task *base, const struct exec_spec *spec,
                                    struct error *err) {
    return process_source_start(raw_task_of(base)->directory, spec, err);
}

static void raw_exec_release(struct driver_task *base, bool destroy, callback_fn *done, void *ctx) {
    struct raw_task *task = raw_task_of(base);
    disconnect(task);
    task->destroy = destroy;
    task->released = done;
    task->released_ctx = ctx;
    if (!task->working)
        loop_work(remove_state, on_state_removed, task);
}

static void raw_exec_fingerprint(const struct driver *driver, const struct node_config *config,
                                 struct driver_info *info) {
    info->detected = info->healthy = config->raw_exec_enabled;
    text_replace(&info->description, info->healthy ? "Healthy" : "disabled");
}

const struct driver raw_exec_driver = {
    .name = "raw_exec",
    .default_user = "",
    .fingerprint = raw_exec_fingerprint,
    .start = raw_exec_start,
    .recover = raw_exec_recover,
    .stop = raw_exec_stop,
    .signal = raw_exec_signal,
    .measure = raw_exec_measure,
    .exec = raw_exec_exec,
    .release = raw_exec_release,
};
