#include "node/task/supervisor/process_source.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"
#include "node/task/supervisor/client.h"
#include "node/task/supervisor/descendants.h"

#define DEFAULT_PIPE_BYTES (64 * KIB)
#define BUSY_PIPE_BYTES (256 * KIB)
#define TERMINAL_READ_BYTES (4 * KIB)
/* More than the kernel keeps for a terminal, of which FIONREAD tells only a part. */
#define TERMINAL_HELD_BYTES (128 * KIB)
/* How long the command's children may keep its output open after it has ended. */
#define OUTPUT_WAIT_MS 1500
#define PING_INTERVAL_MS 5000
/* A command's bytes do not pass its supervisor, so one that still runs can sit out a long stall. */
#define RUNNING_TIMEOUT_MS 60000

/* The agent's end of stdin, stdout or stderr. */
struct end {
    struct process *process;
    int fd;
    bool grown;
    struct watch watch;
};

struct process {
    struct source source;
    struct end ends[STDIO_COUNT];
    int connection;
    /* Held while the command lives, so that a terminal that it closes and reopens does not end. */
    int terminal_peer;
    struct watch connection_watch;
    struct timer output_wait, ping;
    int parcel;               /* the request, until the supervisor is known to have read it */
    uint64_t unread_since_ms; /* when the oldest message that may be unread was sent */
    uint64_t hung_up_at_ms;   /* 0 until then */
    bool has_sent_more;       /* than the request */
    bool is_signal_unread;
    bool tty, paused, input_blocked, ended;
    bool silent; /* the last event has been given, or the owner has closed the source */
    struct message outcome;
};

static struct process *process_of(struct source *source) {
    return CONTAINER_OF(source, struct process, source);
}

static void end_close(struct end *end) {
    watch_stop(&end->watch);
    fd_close(&end->fd);
}

/* A larger pipe means fewer wake-ups, but counts against the user's quota. */
static void end_grow(struct end *end) {
    if (!end->grown && !end->process->tty)
        fcntl(end->fd, F_SETPIPE_SZ, (int)BUSY_PIPE_BYTES);
    end->grown = true;
}

/* A supervisor that comes to the request later finds it empty, and starts nothing. */
static bool withdraw_request(const struct process *process) {
    return process->parcel >= 0 && ftruncate(process->parcel, 0) == 0;
}

static void disconnect(struct process *process) {
    withdraw_request(process);
    fd_close(&process->parcel);
    timer_stop(&process->ping);
    watch_stop(&process->connection_watch);
    fd_close(&process->connection);
    fd_close(&process->terminal_peer);
}

static void shut_down(struct process *process) {
    process->silent = true;
    disconnect(process);
    timer_stop(&process->output_wait);
    for (int i = 0; i < STDIO_COUNT; i++)
        end_close(&process->ends[i]);
}

static void report_when_drained(struct process *process) {
    if (process->silent || !process->ended || process->ends[STREAM_STDOUT].fd >= 0 ||
        process->ends[STREAM_STDERR].fd >= 0)
        return;
    shut_down(process);
    const struct source *source = &process->source;
    if (process->outcome.kind == MESSAGE_EXITED) {
        source->events->on_exit(source->ctx, exit_status_of(process->outcome.value));
        return;
    }
    struct error err;
    if (process->outcome.kind == MESSAGE_FAILED)
        error_set(&err, ERR_FAILED, "start the command: %s", strerror(process->outcome.value));
    else
        error_set(&err, ERR_FAILED, "the task is not running any more");
    source->events->on_failure(source->ctx, &err);
}

static enum stream_id stream_of(const struct end *end) {
    return (enum stream_id)(end - end->process->ends);
}

static void finish_output(struct end *end) {
    if (end->fd < 0)
        return;
    end_close(end);
    const struct source *source = &end->process->source;
    source->events->on_output_end(source->ctx, stream_of(end));
    report_when_drained(end->process);
}

/* Returns how many bytes it passed on. */
static size_t pass_output(struct end *end, size_t limit) {
    static uint8_t shared[BUSY_PIPE_BYTES];
    ssize_t got = read(end->fd, shared, MIN(limit, sizeof(shared)));
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR)) /* a terminal ends with EIO */
            finish_output(end);
        return 0;
    }
    fd_close(&end->process->parcel);
    if ((size_t)got >= DEFAULT_PIPE_BYTES / 2)
        end_grow(end);
    const struct source *source = &end->process->source;
    source->events->on_output(source->ctx, stream_of(end), span_of(shared, got));
    return got;
}

static void on_readable(void *ctx, int events) {
    struct end *end = ctx;
    pass_output(end, end->process->tty ? TERMINAL_READ_BYTES : BUSY_PIPE_BYTES);
    watch_set(&end->watch, end->process->paused ? 0 : WATCH_READ);
}

/* All that the command wrote is in the kernel by now. What its children add later is not owed. */
static void collect_rest(struct end *end) {
    int held = TERMINAL_HELD_BYTES;
    if (end->fd >= 0 && !end->process->tty)
        ioctl(end->fd, FIONREAD, &held);
    for (size_t left = held, got; end->fd >= 0 && left && (got = pass_output(end, left));)
        left -= got;
    finish_output(end);
}

static void on_output_wait_over(void *ctx) {
    struct process *process = ctx;
    collect_rest(&process->ends[STREAM_STDOUT]);
    collect_rest(&process->ends[STREAM_STDERR]);
}

static void on_writable(void *ctx, int events) {
    struct process *process = ((struct end *)ctx)->process;
    watch_set(&process->ends[STREAM_STDIN].watch, 0);
    process->input_blocked = false;
    process->source.events->on_writable(process->source.ctx);
}

static void on_outcome(void *ctx, int events) {
    struct process *process = ctx;
    if (message_receive(process->connection, &process->outcome, NULL) == RECEIVED_NOTHING_YET)
        return;
    process->ended = true;
    disconnect(process);
    end_close(&process->ends[STREAM_STDIN]);
    timer_start(&process->output_wait, OUTPUT_WAIT_MS, on_output_wait_over, process);
    if (process->input_blocked)
        on_writable(&process->ends[STREAM_STDIN], WATCH_WRITE);
    report_when_drained(process);
}

static void send_message(struct process *process, struct message message) {
    if (!message_is_unread(process->connection)) {
        fd_close(&process->parcel);
        process->unread_since_ms = loop_now_ms();
        process->is_signal_unread = false;
    }
    process->has_sent_more = true;
    process->is_signal_unread |= message.kind == MESSAGE_SIGNAL;
    message_send(process->connection, message, NULL);
}

/* A terminal loses its session when the command exits, even if nobody reaps that. */
static bool seems_to_have_exited(const struct process *process) {
    int output = process->ends[STREAM_STDOUT].fd;
    return process->tty ? tcgetsid(output) < 0 : output < 0 && process->ends[STREAM_STDERR].fd < 0;
}

static bool is_supervisor_overdue(const struct process *process) {
    uint64_t now_ms = loop_now_ms();
    if (process->hung_up_at_ms &&
        now_ms - process->hung_up_at_ms >= HANGUP_GRACE_MS + SUPERVISOR_TIMEOUT_MS)
        return true;
    bool is_awaited =
        process->parcel >= 0 || process->is_signal_unread || seems_to_have_exited(process);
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
    process->source.events->on_failure(process->source.ctx, &err);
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

static size_t process_write(struct source *source, struct span data) {
    struct end *input = &process_of(source)->ends[STREAM_STDIN];
    if (input->fd < 0 || !data.len)
        return data.len;
    ssize_t taken = TEMP_FAILURE_RETRY(write(input->fd, data.data, data.len));
    if (taken < 0 && errno != EAGAIN) /* the command has closed its input */
        return data.len;
    if (taken < (ssize_t)data.len) {
        end_grow(input);
        input->process->input_blocked = true;
        watch_set(&input->watch, WATCH_WRITE);
    }
    return MAX(taken, 0);
}

static void process_end_input(struct source *source) {
    struct process *process = process_of(source);
    if (!process->tty)
        end_close(&process->ends[STREAM_STDIN]);
}

static void process_pause(struct source *source, bool paused) {
    struct process *process = process_of(source);
    process->paused = paused;
    watch_set(&process->ends[STREAM_STDOUT].watch, paused ? 0 : WATCH_READ);
    watch_set(&process->ends[STREAM_STDERR].watch, paused ? 0 : WATCH_READ);
}

static void process_resize(struct source *source, uint16_t rows, uint16_t columns) {
    const struct process *process = process_of(source);
    struct winsize size = {.ws_row = rows ? rows : 24, .ws_col = columns ? columns : 80};
    if (process->terminal_peer >= 0)
        ioctl(process->terminal_peer, TIOCSWINSZ, &size);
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
    .write = process_write,
    .end_input = process_end_input,
    .pause = process_pause,
    .resize = process_resize,
    .signal = process_signal,
    .hang_up = process_hang_up,
    .close = process_close,
};

static int open_pipes(struct process *process, struct exec_fds *theirs, struct error *err) {
    for (int i = 0; i < STDIO_COUNT; i++) {
        int ends[2], writer_is_ours = i == STREAM_STDIN;
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(err, "create a pipe");
        process->ends[i].fd = ends[writer_is_ours];
        theirs->fd[i] = ends[!writer_is_ours];
    }
    return 0;
}

static bool duplicate(int fd, int *copy) {
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *copy >= 0;
}

static int open_terminal(struct process *process, int terminals, const struct exec_spec *spec,
                         struct exec_fds *theirs, struct error *err) {
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    int master = process->ends[STREAM_STDOUT].fd =
        terminals < 0 ? posix_openpt(flags) : openat(terminals, "ptmx", flags);
    if (master < 0 && errno == ENOSPC) /* whose text would blame a disk */
        return error_set(err, ERR_FULL,
                         "the node is out of terminals; a command without one can still run");
    if (master >= 0 && unlockpt(master) == 0)
        process->terminal_peer = ioctl(master, TIOCGPTPEER, flags);
    bool opened = process->terminal_peer >= 0 && duplicate(master, &process->ends[STREAM_STDIN].fd);
    for (int i = 0; i < STDIO_COUNT; i++)
        opened = opened && duplicate(process->terminal_peer, &theirs->fd[i]);
    if (!opened)
        return error_errno(err, "open a terminal");

    struct termios modes;
    if (tcgetattr(process->terminal_peer, &modes) == 0) {
        modes.c_iflag |= IUTF8; /* so that erasing takes a whole character */
        tcsetattr(process->terminal_peer, TCSANOW, &modes);
    }
    process_resize(&process->source, (uint16_t)spec->rows, (uint16_t)spec->columns);
    return 0;
}

static int request(struct process *process, int supervisor, int terminals,
                   const struct exec_spec *spec, struct error *err) {
    CLEANUP(exec_fds_close) struct exec_fds theirs = NO_EXEC_FDS;
    int opened = spec->tty ? open_terminal(process, terminals, spec, &theirs, err)
                           : open_pipes(process, &theirs, err);
    if (opened < 0 || (theirs.fd[EXEC_PARCEL] = parcel_wrap(&exec_spec_type, spec, err)) < 0)
        return -1;
    process->connection =
        supervisor_call(supervisor, (struct message){.kind = MESSAGE_EXEC}, &theirs, err);
    process->parcel = theirs.fd[EXEC_PARCEL];
    theirs.fd[EXEC_PARCEL] = -1;
    process->unread_since_ms = loop_now_ms();
    return process->connection < 0 ? -1 : 0;
}

struct source *process_source_start(int supervisor, int terminals, const struct exec_spec *spec,
                                    struct error *err) {
    struct process *process = NEW(struct process);
    *process = (struct process){.source.ops = &process_ops,
                                .connection = -1,
                                .parcel = -1,
                                .terminal_peer = -1,
                                .tty = spec->tty};
    for (int i = 0; i < STDIO_COUNT; i++)
        process->ends[i] = (struct end){.process = process, .fd = -1};
    if (request(process, supervisor, terminals, spec, err) < 0) {
        process_close(&process->source);
        return NULL;
    }
    for (int i = 0; i < STDIO_COUNT; i++) {
        struct end *end = &process->ends[i];
        if (end->fd >= 0)
            watch_start(&end->watch, end->fd, i == STREAM_STDIN ? on_writable : on_readable, end);
    }
    process_pause(&process->source, false);
    watch_start(&process->connection_watch, process->connection, on_outcome, process);
    watch_set(&process->connection_watch, WATCH_READ);
    timer_start(&process->ping, PING_INTERVAL_MS, on_ping_due, process);
    return &process->source;
}
