#include "stream/nomad/source.h"

#include <signal.h>

#include "base/text.h"
#include "model/exec/plain_command.h"
#include "rpc/call.h"
#include "rpc/wire.h"
#include "stream/nomad/messages.h"

#define INPUT_QUEUE_BYTES (256 * KIB)
#define HANG_UP_STEP_MS 125
#define HANG_UP_KEY_STEPS 8 /* two for each nested shell */
#define HANG_UP_STEPS 24
#define INTERRUPT_KEY "\x03"
#define END_OF_FILE_KEY "\x04"
#define EXIT_NOT_RUNNABLE 126
#define EXIT_NOT_FOUND 127

struct nomad_source {
    struct source source;
    struct channel *stream; /* NULL once the exec has ended */
    struct rpc_stream_reader reader;
    char *program;
    bool is_copy, tty, input_closed, closed;
    bool output_ended[STREAM_STDERR + 1];
    unsigned hang_up_steps;
    struct timer hang_up;
    int refused_signal;
    struct deferred refusal;
};

static struct nomad_source *exec_of(struct source *source) {
    return CONTAINER_OF(source, struct nomad_source, source);
}

static void release(struct nomad_source *exec) {
    free_later(exec->program);
    free_later(exec);
}

/* Closes with FIN, as a reset may close the whole link. Nomad drops all output after the FIN. */
static void leave_stream(struct nomad_source *exec) {
    channel_close(TAKE(exec->stream));
    timer_stop(&exec->hang_up);
    defer_cancel(&exec->refusal);
    if (exec->closed)
        release(exec);
}

static void fail(struct nomad_source *exec, const struct error *err) {
    leave_stream(exec);
    if (!exec->closed)
        exec->source.events->on_failure(exec->source.ctx, err);
}

static void give_output(struct nomad_source *exec, enum stream_id stream, struct span data) {
    if (!exec->closed && data.len)
        exec->source.events->on_output(exec->source.ctx, stream, data);
}

static void end_output(struct nomad_source *exec, enum stream_id stream) {
    if (exec->closed || exec->output_ended[stream] || (exec->tty && stream == STREAM_STDERR))
        return;
    exec->output_ended[stream] = true;
    exec->source.events->on_output_end(exec->source.ctx, stream);
}

static void give_exit(struct nomad_source *exec, int code) {
    end_output(exec, STREAM_STDOUT);
    end_output(exec, STREAM_STDERR);
    leave_stream(exec);
    if (!exec->closed)
        exec->source.events->on_exit(exec->source.ctx, (struct exit_status){.code = code});
}

/* Nomad has an error text where a shell has a status. */
static void take_error(struct nomad_source *exec, const struct error *err) {
    static const struct {
        const char *pattern, *cause;
        int code;
    } causes[] = {
        {"*executable file not found*", "command not found", EXIT_NOT_FOUND},
        {"*no such file or directory", "No such file or directory", EXIT_NOT_FOUND},
        {"*permission denied", "Permission denied", EXIT_NOT_RUNNABLE},
        {"*is a directory", "Is a directory", EXIT_NOT_RUNNABLE},
        {"*exec format error", "Exec format error", EXIT_NOT_RUNNABLE},
    };
    const char *why = strstr(err->message, "failed to start command: ");
    for (size_t i = 0; why && i < ARRAY_SIZE(causes); i++) {
        if (!text_matches(why, causes[i].pattern))
            continue;
        const char *cause =
            exec->is_copy && causes[i].code == EXIT_NOT_FOUND ? TAR_COMMAND_LACKS : causes[i].cause;
        AUTO_FREE char *line =
            xasprintf("%s: %s%s", exec->program, cause, exec->tty ? "\r\n" : "\n");
        give_output(exec, exec->tty ? STREAM_STDOUT : STREAM_STDERR, span_of_text(line));
        give_exit(exec, causes[i].code);
        return;
    }
    fail(exec, err);
}

static void take_message(struct nomad_source *exec, const json_t *message) {
    struct nomad_output output = {0};
    struct error err;
    if (nomad_output_from_rpc(message, &output, &err) < 0) {
        take_error(exec, &err);
    } else {
        for (enum stream_id stream = STREAM_STDOUT; stream <= STREAM_STDERR; stream++) {
            give_output(exec, stream, buf_span(&output.streams[stream].data));
            if (output.streams[stream].close)
                end_output(exec, stream);
        }
        if (output.exited)
            give_exit(exec, output.exit_code);
    }
    nomad_output_clear(&output);
}

static size_t on_data(void *ctx, struct span data) {
    struct nomad_source *exec = ctx;
    json_auto_t *message = NULL;
    struct error err;
    ssize_t used = rpc_stream_read(&exec->reader, data, &message, &err);
    if (used < 0)
        fail(exec, &err);
    else if (message)
        take_message(exec, message);
    return (size_t)MAX(used, 0);
}

static void on_end(void *ctx, const struct error *cause) {
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the exec in Nomad ended without an exit status%s%s",
              cause ? ": " : "", cause ? cause->message : "");
    fail(ctx, &err);
}

static void on_drained(void *ctx) {
    struct nomad_source *exec = ctx;
    if (!exec->closed)
        exec->source.events->on_writable(exec->source.ctx);
}

static bool takes_input(const struct nomad_source *exec) {
    return exec->stream && !exec->input_closed;
}

static void send_input(struct nomad_source *exec, struct span data, bool close) {
    if (!takes_input(exec))
        return;
    exec->input_closed = close;
    nomad_write_input(exec->stream, data, close);
}

static size_t source_write(struct source *source, struct span data) {
    struct nomad_source *exec = exec_of(source);
    struct span rest = data;
    if (!takes_input(exec) || exec->hang_up_steps)
        return data.len;
    while (rest.len && channel_queued(exec->stream) < INPUT_QUEUE_BYTES)
        send_input(exec, span_take(&rest, NOMAD_INPUT_MESSAGE_BYTES), false);
    return data.len - rest.len;
}

static void source_end_input(struct source *source) {
    /* Nomad would close the terminal, and lose its output from then on. */
    if (!exec_of(source)->tty)
        send_input(exec_of(source), span_of_text(""), true);
}

static void source_pause(struct source *source, bool paused) {
    if (exec_of(source)->stream)
        channel_pause(exec_of(source)->stream, paused);
}

static void source_resize(struct source *source, uint16_t rows, uint16_t columns) {
    struct nomad_source *exec = exec_of(source);
    /* Without a terminal, a size makes Nomad stop reading input. The bound is for a caller that
     * resizes without end while nothing is read. */
    if (exec->tty && takes_input(exec) && channel_queued(exec->stream) < 2 * INPUT_QUEUE_BYTES)
        rpc_write(exec->stream,
                  json_pack("{s{si si}}", "TtySize", "Height", rows ? rows : DEFAULT_ROWS, "Width",
                            columns ? columns : DEFAULT_COLUMNS));
}

/* Nomad leaves the command running when the stream ends, so all that can end it is its input. The
 * interrupt comes first: it discards a half-typed line, which the end of file would run. The
 * keys go apart, since bash keeps its line if it finds another key behind the interrupt. */
static void on_hang_up_step(void *ctx) {
    struct nomad_source *exec = ctx;
    if (++exec->hang_up_steps > HANG_UP_STEPS) {
        struct error err;
        error_set(&err, ERR_UNKNOWN_OUTCOME,
                  "Nomad cannot end a command: its input is closed, but it may still be running");
        fail(exec, &err);
        return;
    }
    const char *keys = exec->hang_up_steps % 2 ? INTERRUPT_KEY : END_OF_FILE_KEY;
    send_input(exec, span_of_text(exec->tty ? keys : ""),
               !exec->tty || exec->hang_up_steps == HANG_UP_KEY_STEPS);
    timer_start(&exec->hang_up, HANG_UP_STEP_MS, on_hang_up_step, exec);
}

static void source_hang_up(struct source *source) {
    struct nomad_source *exec = exec_of(source);
    if (exec->stream && !exec->hang_up_steps)
        on_hang_up_step(exec);
}

static void on_signal_refused(void *ctx) {
    struct nomad_source *exec = ctx;
    struct error err;
    error_set(&err, ERR_UNSUPPORTED,
              "Nomad cannot send SIG%s to a command: it was hung up on, and may still be running",
              sigabbrev_np(exec->refused_signal));
    source_hang_up(&exec->source);
    exec->source.events->on_failure(exec->source.ctx, &err);
}

/* A command that merely saw its input end may exit with 0, which must not pass for the result of a
 * signal. So a signal that cannot be typed is a failure. */
static void source_signal(struct source *source, int number) {
    struct nomad_source *exec = exec_of(source);
    if (exec->tty && number == SIGHUP) {
        source_hang_up(source);
    } else if (exec->stream && !(exec->tty && number == SIGINT &&
                                 source_write(source, span_of_text(INTERRUPT_KEY)))) {
        exec->refused_signal = number;
        defer(&exec->refusal, on_signal_refused, exec);
    }
}

static void source_close(struct source *source) {
    struct nomad_source *exec = exec_of(source);
    exec->closed = true;
    defer_cancel(&exec->refusal);
    source_pause(source, false);
    if (exec->stream)
        source_hang_up(source);
    else
        release(exec);
}

struct source *nomad_source_open(struct rpc_peer *nomad, const json_t *target,
                                 const struct exec_spec *spec) {
    static const struct source_ops ops = {source_write,  source_end_input, source_pause,
                                          source_resize, source_signal,    source_hang_up,
                                          source_close};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    CLEANUP(strings_clear) struct strings command = {0};
    plain_command(spec, &command);
    json_auto_t *request =
        json_pack("{so sb}", "Cmd", json_from_strings(&command), "Tty", spec->tty);
    json_object_update(request, (json_t *)target);

    struct nomad_source *exec = NEW(struct nomad_source);
    *exec = (struct nomad_source){
        .source.ops = &ops,
        .stream = rpc_open_stream(nomad, NOMAD_EXEC_METHOD, request),
        .reader.unpacker.limit = NOMAD_MAX_MESSAGE_BYTES,
        .program = xstrdup(command.items[0]),
        .is_copy = spec->kind != EXEC_COMMAND,
        .tty = spec->tty,
    };
    channel_listen(exec->stream, &events, exec);
    /* Output that still waits in Nomad is lost if the command ends while input is flowing. */
    if (spec->tty)
        yamux_set_terminal(exec->stream);
    else
        yamux_widen(exec->stream, NOMAD_READ_AHEAD_BYTES);
    /* Nomad's terminals start at 0 by 0. */
    source_resize(&exec->source, (uint16_t)spec->rows, (uint16_t)spec->columns);
    /* Nomad holds the exit back for as long as the input is open. */
    if (spec->kind == EXEC_DOWNLOAD)
        source_end_input(&exec->source);
    return &exec->source;
}
