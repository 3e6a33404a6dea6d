#include "cli/exec/console.h"

#include <errno.h>
#include <stdio.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/exec/caller.h"
#include "cli/exec/escape.h"
#include "cli/terminal/terminal.h"

#define STATUS_OF_SIGNAL(number) (128 + (number))

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH};

struct console {
    const struct console_options *options;
    struct caller *caller;
    struct stdio_file files[3];
    struct terminal terminal;
    uint64_t live_offset; /* output before this one is from before the attachment */
    struct signal_watch signals[ARRAY_SIZE(watched_signals)];
    struct escape escape;
    struct deferred read_on;
    bool tty;          /* the command has a terminal, as far as is known */
    bool has_keyboard; /* and local input is one too */
    bool is_guest, is_watching, is_reattaching;
    bool started, input_ended, stdout_ended, stdout_closed, finished;
    bool is_draining, has_detached; /* the session is over, and `status` is its own */
    int status;
    struct error *err;
};

static void finish(struct console *console, int status) {
    if (!console->finished)
        console->status = status;
    console->finished = true;
    loop_stop();
}

static void hang_up(struct console *console, int status) {
    caller_control(console->caller, &(struct frame){.type = FRAME_HANGUP});
    finish(console, status);
}

static void end_input(struct console *console) {
    console->input_ended = true;
    if (!console->is_watching)
        caller_end_input(console->caller);
}

/* Only for a person: a program that reads stderr gets nothing but the command's. */
static void on_notice(void *ctx, const char *text) {
    struct console *console = ctx;
    AUTO_FREE char *line = xasprintf("\r\n[orch: %s]\r\n", text);
    if (isatty(STDERR_FILENO))
        terminal_tell(&console->terminal, line);
}

static void on_caveat(void *ctx, const char *text) {
    struct console *console = ctx;
    AUTO_FREE char *line =
        xasprintf("orch: warning: %s%s", text, isatty(STDERR_FILENO) ? "\r\n" : "\n");
    terminal_tell(&console->terminal, line);
}

static void send_input(struct console *console, struct span data) {
    AUTO_BUF struct buf text = {0};
    char command = 0;
    if (console->has_keyboard) {
        command = escape_filter(&console->escape, data, &text);
        data = buf_span(&text);
    }
    if (!console->is_watching)
        caller_write(console->caller, data);
    if (command == CTRL('Z'))
        terminal_suspend();
    else if (console->is_guest &&
             (command || (console->is_watching && memchr(data.data, CTRL('C'), data.len))))
        finish(console, 0);
    else if (command == 'd')
        caller_control(console->caller, &(struct frame){.type = FRAME_DETACH});
    else if (command)
        hang_up(console, STATUS_OF_SIGNAL(SIGHUP));
}

/* Reads until EAGAIN, since polling shows neither a regular file's readiness nor the end of a named
 * pipe whose writer had already left. It does show a keyboard's, so a key takes one read. */
static void read_input(void *ctx) {
    static uint8_t bytes[FRAME_DATA_BYTES];
    struct console *console = ctx;
    struct stdio_file *input = &console->files[STDIN_FILENO];
    size_t window = console->has_keyboard ? caller_typing_window(console->caller)
                                          : caller_input_window(console->caller);
    size_t room = MIN(window, sizeof(bytes));
    if (!room || console->input_ended || console->finished ||
        (console->has_keyboard && !console->started) ||
        (console->options->reads_input && !terminal_may_read(&console->terminal))) {
        watch_set(&input->watch, 0);
        return;
    }
    ssize_t len = console->options->reads_input ? stdio_read(input, bytes, room) : 0;
    if (len < 0 && errno == EAGAIN) {
        watch_set(&input->watch, WATCH_READ);
        return;
    }
    if (len > 0)
        send_input(console, span_of(bytes, (size_t)len));
    else if (len == 0 || errno == EBADF) /* nohup leaves a stdin that is not open for reading */
        end_input(console);
    else if (errno != EINTR) /* sending EOF here would make truncated input look complete */
        hang_up(console, error_errno(console->err, "read standard input"));
    if (len > 0 && console->has_keyboard && input->watch.handle)
        watch_set(&input->watch, WATCH_READ);
    else
        defer(&console->read_on, read_input, console);
}

static void on_stdin_ready(void *ctx, int events) {
    read_input(ctx);
}

/* A pipe shows that its reader has left without being written to. */
static void watch_output(struct console *console, int fd, int events) {
    bool may_close = fd == STDOUT_FILENO && console->files[fd].is_pipe && console->started &&
                     !console->stdout_ended && !console->stdout_closed;
    watch_set(&console->files[fd].watch, events | (may_close ? WATCH_HANGUP : 0));
}

static void on_stdout_ready(void *ctx, int events) {
    struct console *console = ctx;
    /* The exit is still awaited: the command may have ended well by now. */
    if (events & WATCH_ERROR && console->is_guest)
        finish(console, STATUS_OF_SIGNAL(SIGPIPE));
    if (events & WATCH_ERROR) {
        caller_control(console->caller, &(struct frame){.type = FRAME_HANGUP});
        console->stdout_closed = true;
    }
    console->stdout_ended |= !!(events & WATCH_ERROR);
    watch_output(console, STDOUT_FILENO, 0);
    caller_retry(console->caller);
}

static void on_stderr_ready(void *ctx, int events) {
    struct console *console = ctx;
    watch_output(console, STDERR_FILENO, 0);
    caller_retry(console->caller);
}

/* Only the owner's terminal answers a query, and only one that is new. */
static enum reach reach_at(const struct console *console, uint64_t offset) {
    if (console->is_watching)
        return REACH_DISPLAY;
    return console->is_guest || offset < console->live_offset ? REACH_KEYBOARD : REACH_ANYTHING;
}

static ssize_t write_output(struct console *console, int fd, struct span data, uint64_t offset) {
    if (offset < console->live_offset)
        data.len = (size_t)MIN(data.len, console->live_offset - offset);
    console->terminal.reach = reach_at(console, offset);
    return terminal_write(&console->terminal, fd, data);
}

static size_t on_output(void *ctx, const struct frame *frame) {
    struct console *console = ctx;
    /* A terminal has one output, and only that is filtered. */
    bool is_stderr = frame->stream == STREAM_STDERR && !(console->tty && frame->type == FRAME_DATA);
    int fd = is_stderr ? STDERR_FILENO : STDOUT_FILENO;
    if (console->finished)
        return 0;
    if (frame->type == FRAME_END) {
        console->stdout_ended |= fd == STDOUT_FILENO;
        watch_output(console, fd, 0);
        return 1;
    }
    struct span rest = frame->data;
    ssize_t len = 0;
    while (rest.len &&
           (len = write_output(console, fd, rest, frame->offset + frame->data.len - rest.len)) > 0)
        span_take(&rest, (size_t)len);
    if (rest.len && errno == EAGAIN)
        watch_output(console, fd, WATCH_WRITE);
    else if (rest.len && errno == EPIPE)
        hang_up(console, STATUS_OF_SIGNAL(SIGPIPE));
    else if (rest.len)
        hang_up(console, error_errno(console->err, "write to standard %s",
                                     fd == STDOUT_FILENO ? "output" : "error"));
    return frame->data.len - rest.len;
}

static void follow_terminal(struct console *console) {
    struct frame resize = {.type = FRAME_RESIZE};
    terminal_size(&resize.rows, &resize.columns);
    if (!console->tty || !resize.rows || !resize.columns)
        return;
    /* A change of size is the one way to ask a program for its picture. */
    if (console->terminal.needs_redraw)
        caller_control(console->caller, &(struct frame){FRAME_RESIZE, .rows = resize.rows,
                                                        .columns = resize.columns + 1});
    console->terminal.needs_redraw = false;
    caller_control(console->caller, &resize);
}

static void on_drained(void *ctx) {
    struct console *console = ctx;
    if (console->is_draining && terminal_is_drained(&console->terminal))
        finish(console, console->status);
}

/* The size may have changed meanwhile, and only the foreground is told. */
static void on_foreground(void *ctx) {
    follow_terminal(ctx);
    read_input(ctx);
}

static void announce_attachment(struct console *console, const json_t *fields) {
    AUTO_FREE char *text = xasprintf("%s task %s%s",
                                     console->is_watching ? "watching"
                                     : console->is_guest  ? "joined"
                                                          : "back in",
                                     json_text_at(fields, "Task"),
                                     json_bool_at(fields, "Recorded") ? ", which is recorded" : "");
    AUTO_FREE char *safe = text_printable(text);
    on_notice(console, safe);
}

static void on_started(void *ctx, const json_t *fields) {
    struct console *console = ctx;
    console->is_guest = !text_equal(json_text_at(fields, "Mode"), "own");
    console->is_watching = text_equal(json_text_at(fields, "Mode"), "watch");
    /* A listed command runs as a pipe, and the local terminal then stays as it is. */
    console->tty = json_bool_at(fields, "Tty");
    console->has_keyboard &= console->tty;
    if (console->is_reattaching && !console->started) {
        console->live_offset = (uint64_t)MAX(json_int_at(fields, "Written"), 0);
        announce_attachment(console, fields);
    }
    console->started = true;
    if (console->has_keyboard)
        terminal_make_raw(&console->terminal);
    follow_terminal(console);
    /* After a resume, output may be waiting for room. */
    watch_output(console, STDOUT_FILENO, console->files[STDOUT_FILENO].watch.events & WATCH_WRITE);
    read_input(console);
}

static void on_finished(void *ctx, int status, const struct error *err) {
    struct console *console = ctx;
    if (err && !console->finished)
        *console->err = *err;
    if (console->finished)
        return;
    console->has_detached = status == CALLER_DETACHED;
    bool died_of_our_hangup = console->stdout_closed && status == STATUS_OF_SIGNAL(SIGHUP);
    console->status = died_of_our_hangup      ? STATUS_OF_SIGNAL(SIGPIPE)
                      : console->has_detached ? 0
                                              : status;
    console->is_draining = true;
    if (console->has_detached) /* which a terminal that takes no output must not hold up */
        finish(console, 0);
    on_drained(console);
}

static void on_signal(void *ctx, int number) {
    struct console *console = ctx;
    AUTO_FREE char *name =
        signal_name(number); /* those that we pass on have one number everywhere */
    struct frame signal = {FRAME_SIGNAL, .data = span_of_text(text_after(name, "SIG"))};
    if (number == SIGWINCH)
        follow_terminal(console);
    else if (!console->started || console->is_guest || !caller_control(console->caller, &signal))
        hang_up(console, STATUS_OF_SIGNAL(number));
}

int console_read_escape(const struct invocation *invocation, struct console_options *options,
                        struct error *err) {
    const char *text = flag_string(invocation, "e", "~");
    if (!text_equal(text, "none") && strlen(text) != 1)
        return error_set(err, ERR_INVALID, "-e takes one character, or \"none\"");
    options->escape_character = text[1] ? ESCAPE_NONE : (uint8_t)*text;
    return 0;
}

int console_read_flags(const struct invocation *invocation, struct console_options *options,
                       struct exec_spec *spec, struct error *err) {
    *options = (struct console_options){.reads_input = flag_bool(invocation, "i", true),
                                        .may_resume = flag_bool(invocation, "resume", true)};
    bool on_terminal = options->reads_input && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    spec->tty = options->tty =
        flag_bool(invocation, "t", flag_bool(invocation, "it", false) || on_terminal);
    if (spec->tty) {
        uint16_t rows = 0, columns = 0;
        terminal_size(&rows, &columns);
        spec->rows = rows;
        spec->columns = columns;
        text_replace(&spec->term, getenv("TERM") ?: "");
    }
    return console_read_escape(invocation, options, err);
}

int console_run(const struct api *api, const json_t *start, const struct console_options *options,
                struct error *err) {
    static const struct caller_events events = {read_input,  on_started, on_output,
                                                on_finished, on_notice,  on_caveat};
    static watch_fn *const ready[] = {on_stdin_ready, on_stdout_ready, on_stderr_ready};
    struct console console = {
        .options = options,
        .escape = {.character = options->escape_character, .commands = ".d\032"},
        .tty = options->tty,
        .has_keyboard = options->tty && options->reads_input && isatty(STDIN_FILENO),
        .is_reattaching = json_object_get(start, "SessionID"),
        .err = err,
    };
    console.caller = caller_start(api, start, options->may_resume, &events, &console);
    stdio_open(console.files, ready, &console);
    console.terminal = (struct terminal){console.files,
                                         REACH_ANYTHING,
                                         .is_second_hand = console.is_reattaching,
                                         .on_drained = on_drained,
                                         .on_foreground = on_foreground,
                                         .ctx = &console};
    terminal_open(&console.terminal);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        signal_watch_start(&console.signals[i], watched_signals[i], on_signal, &console);
    loop_run();
    terminal_close(&console.terminal);
    stdio_close(console.files);
    if (console.has_detached) /* only now, or it would vanish with the other screen */
        fprintf(stderr, "\n[orch: detached; return with: orch session attach %s]\n",
                caller_session_id(console.caller));
    if (caller_exit_cause(console.caller))
        fprintf(stderr, "%sorch: %s\n", console.tty ? "\n" : "", caller_exit_cause(console.caller));
    defer_cancel(&console.read_on);
    caller_free(console.caller);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        signal_watch_stop(&console.signals[i]);
    return console.status;
}
