/* The agent's side of an exec: a process source whose command a supervisor starts and signals. */
#include "node/task/supervisor/client.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "home/process_io.h"
#include "home/process_tree.h"

#define PING_INTERVAL_MS 5000
/* A command's bytes do not pass through the supervisor, so a running command can outlast a long
 * stall of it. */
#define RUNNING_TIMEOUT_MS 60000

struct process {
    struct process_io io;
    int connection;

    struct watch connection_watch;
    struct timer ping;
    int request_file;         /* the request, until the supervisor is known to have read it */
    uint64_t unread_since_ms; /* when the oldest message that may be unread was sent */
    uint64_t hung_up_at_ms;   /* 0 until then */
    bool has_sent_more;       /* messages have followed the request */
    bool is_signal_unread;

    struct message outcome;
};

static struct process *process_of(struct source *source) {
    return CONTAINER_OF(source, struct process, io.source);
}

/* A supervisor that comes to the request later finds it empty, and starts nothing. */
static bool withdraw_request(const struct process *process) {
    return process->request_file >= 0 && ftruncate(process->request_file, 0) == 0;
}

static void disconnect(struct process *process) {
    withdraw_request(process);
    fd_close(&process->request_file);
    timer_stop(&process->ping);
    watch_stop(&process->connection_watch);
    fd_close(&process->connection);
}

static void shut_down(struct process *process) {
    disconnect(process);
    process_io_close(&process->io);
}

static void on_output(struct source *source) {
    fd_close(&process_of(source)->request_file);
}

static void on_drained(struct source *source) {
    const struct process *process = process_of(source);
    if (process->outcome.kind == MESSAGE_EXITED) {
        source->events->on_exit(source->ctx, exit_status_of(process->outcome.value));
        return;
    }
    struct error err;
    if (process->outcome.kind == MESSAGE_FAILED && process->outcome.value == EPROTO)
        error_set(
            &err, ERR_UNSUPPORTED,
            "the task was started by a release that lacks this kind of session: restart the task");
    else if (process->outcome.kind == MESSAGE_FAILED)
        error_set(&err, ERR_FAILED, "start the command: %s", strerror(process->outcome.value));
    else
        error_set(&err, ERR_FAILED, "the task is not running any more");
    source->events->on_failure(source->ctx, &err);
}

static void on_outcome(void *ctx, int events) {
    struct process *process = ctx;
    if (message_receive(process->connection, &process->outcome, NULL) == RECEIVED_NOTHING_YET)
        return;
    disconnect(process);
    process_io_drain(&process->io);
}

static void send_message(struct process *process, struct message message) {
    if (!message_is_unread(process->connection)) {
        fd_close(&process->request_file);
        process->unread_since_ms = loop_now_ms();
        process->is_signal_unread = false;
    }
    process->has_sent_more = true;
    process->is_signal_unread |= message.kind == MESSAGE_SIGNAL;
    message_send(process->connection, message, NULL);
}

static bool is_supervisor_overdue(const struct process *process) {
    uint64_t now_ms = loop_now_ms();
    if (process->hung_up_at_ms &&
        now_ms - process->hung_up_at_ms >= HANGUP_GRACE_MS + SUPERVISOR_TIMEOUT_MS)
        return true;
    bool is_awaited = process->request_file >= 0 || process->is_signal_unread ||
                      process_io_seems_exited(&process->io);
    return message_is_unread(process->connection) &&
           now_ms - process->unread_since_ms >=
               (is_awaited ? SUPERVISOR_TIMEOUT_MS : RUNNING_TIMEOUT_MS);
}

static void give_up(struct process *process) {
    /* In this order: a request that is still unread once it is withdrawn can never start. */
    bool never_starts = withdraw_request(process) && !process->has_sent_more &&
                        message_is_unread(process->connection);
    struct error err;
    error_set(&err, never_starts ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME,
              "the task's supervisor does not answer, so %s",
              never_starts ? "the command was not started"
                           : "the command may have run, and its exit status is unknown");
    shut_down(process);
    process->io.source.events->on_failure(process->io.source.ctx, &err);
}

static void on_ping_due(void *ctx) {
    struct process *process = ctx;
    if (is_supervisor_overdue(process)) {
        give_up(process);
        return;
    }
    if (!message_is_unread(process->connection))
        send_message(process, (struct message){.kind = MESSAGE_PING});
    timer_start(&process->ping, PING_INTERVAL_MS, on_ping_due, process);
}

static void process_signal(struct source *source, int number) {
    struct process *process = process_of(source);
    if (process->connection >= 0)
        send_message(process, (struct message){.kind = MESSAGE_SIGNAL, .value = number});
}

static void process_hang_up(struct source *source) {
    struct process *process = process_of(source);
    if (process->connection < 0 || process->hung_up_at_ms)
        return;
    shutdown(process->connection, SHUT_WR);
    process->hung_up_at_ms = loop_now_ms();
}

static void process_close(struct source *source) {
    struct process *process = process_of(source);
    shut_down(process);
    free_later(process);
}

static const struct source_ops process_ops = {
    .write = process_io_write,
    .end_input = process_io_end_input,
    .pause = process_io_pause,
    .resize = process_io_resize,
    .signal = process_signal,
    .hang_up = process_hang_up,
    .close = process_close,
};

static int request(struct process *process, int supervisor, int terminals,
                   const struct exec_spec *spec, struct error *err) {
    CLEANUP(exec_fds_close) struct exec_fds child_fds = NO_EXEC_FDS;
    if (process_io_open(&process->io, spec, terminals, child_fds.fd, err) < 0 ||
        (child_fds.fd[EXEC_REQUEST_FILE] = request_file_write(&exec_spec_type, spec, err)) < 0)
        return -1;
    process->connection =
        supervisor_call(supervisor, (struct message){.kind = MESSAGE_EXEC}, &child_fds, err);
    process->request_file = child_fds.fd[EXEC_REQUEST_FILE];
    child_fds.fd[EXEC_REQUEST_FILE] = -1;
    process->unread_since_ms = loop_now_ms();
    return process->connection < 0 ? -1 : 0;
}

struct source *process_source_start(int supervisor, int terminals, const struct exec_spec *spec,
                                    struct error *err) {
    static const struct process_io_events events = {on_output, on_drained};
    struct process *process = NEW(struct process);
    *process = (struct process){.io = {.source.ops = &process_ops, .events = &events},
                                .connection = -1,
                                .request_file = -1};
    if (request(process, supervisor, terminals, spec, err) < 0) {
        process_close(&process->io.source);
        return NULL;
    }
    process_io_start(&process->io);
    watch_start(&process->connection_watch, process->connection, on_outcome, process);
    watch_set(&process->connection_watch, WATCH_READ);
    timer_start(&process->ping, PING_INTERVAL_MS, on_ping_due, process);
    return &process->io.source;
}
