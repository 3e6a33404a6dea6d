#include "node/task/driver/supervised.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "home/process_tree.h"
#include "node/task/container/runc.h"
#include "node/task/state.h"
#include "node/task/supervisor/client.h"
#include "node/task/supervisor/usage.h"

#define RECONNECT_MS 1000
#define TERMINALS_WAIT_MS 1000
#define CONTINUE_AFTER_MS 2000 /* from a stop to looking whether the supervisor is stopped */

/* A signal has a connection of its own, which the supervisor closes when it has delivered it. */
struct signal_request {
    struct supervised_task *task;
    int connection;
    struct watch watch;
    struct timer timeout;
    signalled_fn *done;
    void *ctx;
};

enum supervised_state {
    SUPERVISED_LAUNCHING,
    SUPERVISED_WATCHING,     /* connected to the supervisor, or about to try again */
    SUPERVISED_READING_EXIT, /* from its file, because the supervisor has gone */
    SUPERVISED_ENDED,
};

struct supervised_task {
    struct driver_task base;
    enum supervised_state state;
    char *state_dir;
    char *runc; /* empty if it has no container */
    int directory, connection;
    int terminals; /* the container's /dev/pts, once the supervisor has sent it */
    struct watch watch;
    struct timer reconnect;
    struct message stop; /* once it has been asked for */
    struct timer stop_timeout;
    bool has_awaited_terminals;
    struct usage_request usage;
    struct vec signals; /* of signal_request */

    /* While launching or reading the exit, these belong to another thread. */
    struct task_launch *launch;
    int result;
    struct error err;
    struct exit_status status;

    bool destroy;
    callback_fn *released;
    void *released_ctx;
};

static struct supervised_task *supervised_task_of(struct driver_task *base) {
    return CONTAINER_OF(base, struct supervised_task, base);
}

static struct supervised_task *supervised_task_new(const char *state_dir, const char *runc) {
    struct supervised_task *task = NEW(struct supervised_task);
    *task = (struct supervised_task){.state_dir = xstrdup(state_dir),
                                     .runc = xstrdup(runc),
                                     .directory = -1,
                                     .connection = -1,
                                     .terminals = -1};
    return task;
}

static void supervised_task_free(struct supervised_task *task) {
    fd_close(&task->directory);
    record_free(&task_launch_type, task->launch);
    vec_clear(&task->signals);
    free(task->runc);
    free(task->state_dir);
    free(task);
}

static int open_state_dir(struct supervised_task *task, struct error *err) {
    task->directory = open(task->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return task->directory < 0 ? error_errno(err, "open %s", task->state_dir) : 0;
}

static void disconnect(struct supervised_task *task) {
    usage_request_cancel(&task->usage);
    timer_stop(&task->reconnect);
    watch_stop(&task->watch);
    fd_close(&task->connection);
    fd_close(&task->terminals);
}

/* A supervisor removes its container itself, unless it is killed. */
static int remove_container(const struct supervised_task *task, struct error *err) {
    return *task->runc ? runc_delete(task->runc, task->state_dir, err) : 0;
}

static void remove_state(void *ctx) {
    struct supervised_task *task = ctx;
    if (task->destroy && (remove_container(task, &task->err) < 0 ||
                          directory_remove(task->state_dir, &task->err) < 0))
        log_warn("%s", task->err.message);
}

static void on_state_removed(void *ctx) {
    struct supervised_task *task = ctx;
    task->released(task->released_ctx);
    supervised_task_free(task);
}

static void read_exit(void *ctx) {
    struct supervised_task *task = ctx;
    if (remove_container(task, &task->err) < 0)
        log_warn("%s", task->err.message);
    task->result = supervisor_saved_exit(task->directory, &task->status, &task->err);
}

static void on_exit_read(void *ctx) {
    struct supervised_task *task = ctx;
    task->state = SUPERVISED_ENDED;
    usage_request_cancel(&task->usage);
    if (task->released)
        loop_work(remove_state, on_state_removed, task);
    else if (task->result < 0)
        task->base.events->on_lost(task->base.ctx, &task->err);
    else
        task->base.events->on_exit(task->base.ctx, task->status);
}

static void collect_exit(struct supervised_task *task) {
    timer_stop(&task->stop_timeout);
    task->state = SUPERVISED_READING_EXIT;
    loop_work(read_exit, on_exit_read, task);
}

static void take_terminals(struct supervised_task *task, struct exec_fds *fds) {
    task->terminals = fds->fd[0];
    fds->fd[0] = -1;
}

static void watch_supervisor(void *ctx);

static void on_message(void *ctx, int events) {
    struct supervised_task *task = ctx;
    struct message message;
    CLEANUP(exec_fds_close) struct exec_fds fds = NO_EXEC_FDS;
    if (message_receive(task->connection, &message, &fds) == RECEIVED_NOTHING_YET)
        return;
    if (message.kind == MESSAGE_TERMINALS) {
        take_terminals(task, &fds);
        return;
    }
    disconnect(task);
    if (message.kind == MESSAGE_EXITED) {
        task->state = SUPERVISED_ENDED;
        timer_stop(&task->stop_timeout);
        task->base.events->on_exit(task->base.ctx, exit_status_of(message.value));
    } else { /* the supervisor was killed; its guard listens until the task's processes are gone */
        watch_supervisor(task);
    }
}

static void send_stop(const struct supervised_task *task) {
    if (task->stop.kind && task->connection >= 0)
        message_send(task->connection, task->stop, NULL);
}

static void watch_supervisor(void *ctx) {
    struct supervised_task *task = ctx;
    struct error err;
    task->state = SUPERVISED_WATCHING;
    task->connection =
        supervisor_call(task->directory, (struct message){.kind = MESSAGE_WATCH}, NULL, &err);
    if (task->connection >= 0) {
        watch_start(&task->watch, task->connection, on_message, task);
        watch_set(&task->watch, WATCH_READ);
        send_stop(task);
    } else if (err.code == ERR_NOT_FOUND) {
        collect_exit(task);
    } else { /* the task may well be running, so it must not be started a second time */
        log_warn("%s", err.message);
        timer_start(&task->reconnect, RECONNECT_MS, watch_supervisor, task);
    }
}

static void launch(void *ctx) {
    struct supervised_task *task = ctx;
    struct error *err = &task->err;
    task->result = -1;
    if (state_make_run_folder(task->state_dir, err) == 0 && open_state_dir(task, err) == 0)
        task->result = supervisor_launch(task->directory, task->launch, err);
}

static void on_launched(void *ctx) {
    struct supervised_task *task = ctx;
    record_free(&task_launch_type, TAKE(task->launch));
    if (task->result < 0) {
        task->state = SUPERVISED_ENDED;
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

struct task_launch *supervised_plan_logs(const struct task_config *config, const char *stdout_path,
                                         const char *stderr_path) {
    struct task_launch *wanted = record_new(&task_launch_type);
    text_replace(&wanted->log_prefix, config->dir->log_prefix);
    text_replace(&wanted->stdout_path, stdout_path);
    text_replace(&wanted->stderr_path, stderr_path);
    wanted->log_files = config->logs.max_files;
    wanted->log_file_mb = config->logs.max_file_mb;
    return wanted;
}

struct task_launch *supervised_plan(const struct driver *driver, const struct task_config *config,
                                    const char *own_setting, struct error *err) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config->config, key, value)
        if (!text_equal(key, "command") && !text_equal(key, "args") &&
            !(own_setting && text_equal(key, own_setting))) {
            error_set(err, ERR_INVALID, "config: %s has no setting \"%s\"", driver->name, key);
            return NULL;
        }
    CLEANUP(task_launch_freep)
    struct task_launch *wanted =
        supervised_plan_logs(config, config->stdout_path ?: "", config->stderr_path ?: "");
    if (read_command(config->config, &wanted->command, err) < 0)
        return NULL;
    string_map_merge(&wanted->env, config->env);
    text_replace(&wanted->user, config->user);
    text_replace(&wanted->directory, config->dir->own);
    return TAKE(wanted);
}

struct driver_task *supervised_start(const char *state_dir, struct task_launch *wanted) {
    struct supervised_task *task =
        supervised_task_new(state_dir, wanted->isolation ? wanted->isolation->runc : "");
    task->launch = wanted;
    loop_work(launch, on_launched, task);
    return &task->base;
}

struct driver_task *supervised_recover(const char *state_dir, const char *runc, struct error *err) {
    struct supervised_task *task = supervised_task_new(state_dir, runc);
    if (state_check_run_folder(state_dir, err) < 0 || open_state_dir(task, err) < 0) {
        supervised_task_free(task);
        return NULL;
    }
    watch_supervisor(task);
    return &task->base;
}

static void abandon_supervisor(void *ctx) {
    struct supervised_task *task = ctx;
    log_warn("some processes of the task in %s cannot be killed", task->state_dir);
    disconnect(task);
    collect_exit(task);
}

static void kill_supervisor(void *ctx) {
    struct supervised_task *task = ctx;
    log_warn("the supervisor in %s did not stop its task in time; killing it", task->state_dir);
    supervisor_kill(task->directory);
    timer_start(&task->stop_timeout, SUPERVISOR_TIMEOUT_MS, abandon_supervisor, task);
}

/* Killing a supervisor that is only stopped would cost the task its kill signal and timeout. */
static void continue_supervisor(void *ctx) {
    struct supervised_task *task = ctx;
    supervisor_continue(task->directory);
    timer_start(&task->stop_timeout,
                MAX(task->stop.timeout_ms, 0) + HANGUP_GRACE_MS + SUPERVISOR_TIMEOUT_MS,
                kill_supervisor, task);
}

void supervised_stop(struct driver_task *base, int signal, int64_t timeout_ns) {
    struct supervised_task *task = supervised_task_of(base);
    bool is_first = !task->stop.kind;
    task->stop =
        (struct message){MESSAGE_STOP, signal ? signal : SIGINT, timeout_ns / MILLISECOND_NS};
    send_stop(task);
    if (is_first && task->state == SUPERVISED_WATCHING)
        timer_start(&task->stop_timeout, CONTINUE_AFTER_MS, continue_supervisor, task);
}

static void conclude_signal(void *ctx) {
    AUTO_FREE struct signal_request *request = ctx;
    struct error err = {0};
    if (message_is_unread(request->connection))
        error_set(&err, ERR_UNKNOWN_OUTCOME,
                  "the task's supervisor does not answer, and may deliver the signal later");
    else if (recv(request->connection, &(char){0}, 1, MSG_DONTWAIT) < 0 && errno == ECONNRESET)
        error_set(&err, ERR_CONFLICT, "the task is not running any more");
    timer_stop(&request->timeout);
    watch_stop(&request->watch);
    close(request->connection);
    vec_remove(&request->task->signals, request);
    request->done(request->ctx, err.code ? &err : NULL);
}

static void on_signal_answered(void *ctx, int events) {
    conclude_signal(ctx);
}

int supervised_signal(struct driver_task *base, int number, signalled_fn *done, void *ctx,
                      struct error *err) {
    struct supervised_task *task = supervised_task_of(base);
    if (task->signals.count >= MAX_SIGNALS_UNDER_WAY)
        return error_set(err, ERR_FULL, "the task's supervisor has yet to deliver %zu signals",
                         task->signals.count);
    struct message message = {.kind = MESSAGE_SIGNAL, .value = number};
    int connection = supervisor_call(task->directory, message, NULL, err);
    if (connection < 0)
        return -1;
    shutdown(connection, SHUT_WR);
    struct signal_request *request = NEW(struct signal_request);
    *request = (struct signal_request){task, connection, .done = done, .ctx = ctx};
    vec_push(&task->signals, request);
    watch_start(&request->watch, connection, on_signal_answered, request);
    watch_set(&request->watch, WATCH_READ);
    timer_start(&request->timeout, SUPERVISOR_TIMEOUT_MS, conclude_signal, request);
    return 0;
}

void supervised_measure(struct driver_task *base) {
    struct supervised_task *task = supervised_task_of(base);
    usage_request_start(&task->usage, task->directory, base->events->on_measured, base->ctx);
}

/* The /dev/pts descriptor is the supervisor's first message, and an exec right after the start may
 * come before it. Waiting blocks the whole agent, so only the first exec waits. */
static bool has_terminals(struct supervised_task *task) {
    struct pollfd first = {.fd = task->connection, .events = POLLIN};
    struct message message;
    CLEANUP(exec_fds_close) struct exec_fds fds = NO_EXEC_FDS;
    int wait_ms = task->has_awaited_terminals ? 0 : TERMINALS_WAIT_MS;
    task->has_awaited_terminals = true;
    if (task->terminals < 0 && task->connection >= 0 && poll(&first, 1, wait_ms) > 0 &&
        message_receive(task->connection, &message, &fds) == RECEIVED_MESSAGE)
        take_terminals(task, &fds);
    return task->terminals >= 0;
}

int supervised_find_supervisor(struct driver_task *base, const struct exec_spec *spec,
                               struct supervisor_address *address, struct error *err) {
    struct supervised_task *task = supervised_task_of(base);
    if (spec->tty && *task->runc && !has_terminals(task))
        return error_set(err, ERR_UNAVAILABLE, "the task's terminals cannot be reached yet");
    *address = (struct supervisor_address){task->state_dir, task->terminals};
    return 0;
}

struct source *supervised_exec(struct driver_task *base, const struct exec_spec *spec,
                               struct error *err) {
    struct supervisor_address address = {0};
    if (supervised_find_supervisor(base, spec, &address, err) < 0)
        return NULL;
    return process_source_start(supervised_task_of(base)->directory, address.terminals, spec, err);
}

void supervised_release(struct driver_task *base, bool destroy, callback_fn *done, void *ctx) {
    struct supervised_task *task = supervised_task_of(base);
    disconnect(task);
    timer_stop(&task->stop_timeout);
    while (task->signals.count)
        conclude_signal(task->signals.items[0]);
    task->destroy = destroy;
    task->released = done;
    task->released_ctx = ctx;
    if (task->state != SUPERVISED_READING_EXIT)
        loop_work(remove_state, on_state_removed, task);
}
