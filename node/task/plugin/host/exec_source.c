/* A session's source on ExecTaskStreaming. */
#include "base/id.h"
#include "model/exec/plain_command.h"
#include "node/task/plugin/host/operations.h"

#define INPUT_MESSAGE_BYTES (64 * KIB)
#define INPUT_QUEUE_BYTES (256 * KIB)
#define MAX_WAITING_SIGNALS 64
#define HANG_UP 0 /* in the place of a signal's number */

enum exec_state {
    EXEC_RUNNING,
    EXEC_ORPHANED, /* the plugin has gone, but what it sent is still being delivered */
    EXEC_ENDED,    /* the stream is gone, and the last event has been given or is due */
    EXEC_CLOSED,
};

struct exec_source {
    struct source source;
    struct plugin_user user;
    struct plugin *plugin;
    char *task_id, *id;
    struct grpc_stream *stream;
    enum exec_state state;
    bool has_options, is_input_closed;
    bool is_output_ended[STREAM_STDERR + 1];
    struct buf signals; /* their numbers; they are sent one at a time, to stay in order */
    struct grpc_call *signalling;
    struct error failure;
    struct deferred report;
};

static struct exec_source *exec_of(struct source *source) {
    return CONTAINER_OF(source, struct exec_source, source);
}

/* A plugin ends the command when its stream is reset. */
static void end_exec(struct exec_source *exec) {
    exec->state = EXEC_ENDED;
    grpc_stream_cancel(TAKE(exec->stream));
    grpc_call_cancel(TAKE(exec->signalling));
}

static void report_failure(void *ctx) {
    struct exec_source *exec = ctx;
    exec->source.events->on_failure(exec->source.ctx, &exec->failure);
}

static void fail(struct exec_source *exec, enum error_code code, const char *what,
                 const char *why) {
    if (exec->state >= EXEC_ENDED)
        return;
    end_exec(exec);
    error_set(&exec->failure, code, "%s%s", what, why);
    defer(&exec->report, report_failure, exec);
}

static void end_output(struct exec_source *exec, enum stream_id stream) {
    if (exec->state == EXEC_CLOSED || exec->is_output_ended[stream])
        return;
    exec->is_output_ended[stream] = true;
    exec->source.events->on_output_end(exec->source.ctx, stream);
}

static void deliver_output(struct exec_source *exec, enum stream_id stream, const Drv__Io *io) {
    if (io && io->data.len && exec->state != EXEC_CLOSED && !exec->is_output_ended[stream])
        exec->source.events->on_output(exec->source.ctx, stream, pb_span(io->data));
    if (io && io->close)
        end_output(exec, stream);
}

static void on_message(void *ctx, void *message) {
    struct exec_source *exec = ctx;
    const Drv__ExecOutput *output = message;
    deliver_output(exec, STREAM_STDOUT, output->out);
    deliver_output(exec, STREAM_STDERR, output->errors);
    if (output->exited && !output->result) {
        fail(exec, ERR_PROTOCOL, "the driver gave no exit status", "");
    } else if (output->exited && exec->state < EXEC_ENDED) {
        end_exec(exec);
        end_output(exec, STREAM_STDOUT);
        end_output(exec, STREAM_STDERR);
        if (exec->state != EXEC_CLOSED)
            exec->source.events->on_exit(exec->source.ctx, plugin_exit_decode(output->result));
    }
    grpc_message_free(message);
}

static void on_end(void *ctx, const struct grpc_status *status) {
    struct exec_source *exec = ctx;
    struct error err;
    exec->stream = NULL;
    plugin_call_error(status, &err);
    if (status->code == GRPC_OK || status->code == GRPC_UNAVAILABLE)
        fail(exec, ERR_UNKNOWN_OUTCOME, "the driver ended the exec without an exit status: ",
             *status->message ? status->message : "it gave no reason");
    else
        fail(exec, err.code, "", err.message);
}

static void on_drained(void *ctx) {
    struct exec_source *exec = ctx;
    exec->source.events->on_writable(exec->source.ctx);
}

static void send_input(struct exec_source *exec, struct span data, bool close) {
    Drv__Io io = DRV__IO__INIT;
    Drv__ExecInput input = DRV__EXEC_INPUT__INIT;
    io.data = pb_bytes(data);
    io.close = close;
    input.input = &io;
    grpc_stream_send(exec->stream, &input.base);
}

static size_t source_write(struct source *source, struct span data) {
    struct exec_source *exec = exec_of(source);
    size_t offered = data.len;
    if (!exec->stream || exec->is_input_closed)
        return offered;
    while (data.len && grpc_stream_queued(exec->stream) < INPUT_QUEUE_BYTES)
        send_input(exec, span_take(&data, INPUT_MESSAGE_BYTES), false);
    return offered - data.len;
}

static void source_end_input(struct source *source) {
    struct exec_source *exec = exec_of(source);
    if (exec->stream && !exec->is_input_closed)
        send_input(exec, (struct span){0}, true);
    exec->is_input_closed = true;
}

static void source_pause(struct source *source, bool paused) {
    struct exec_source *exec = exec_of(source);
    if (exec->stream)
        grpc_stream_pause(exec->stream, paused);
}

static Drv__Size size_of(int64_t rows, int64_t columns) {
    Drv__Size size = DRV__SIZE__INIT;
    size.rows = rows ? (int32_t)rows : DEFAULT_ROWS;
    size.columns = columns ? (int32_t)columns : DEFAULT_COLUMNS;
    return size;
}

static void source_resize(struct source *source, uint16_t rows, uint16_t columns) {
    struct exec_source *exec = exec_of(source);
    Drv__Size size = size_of(rows, columns);
    Drv__ExecInput input = DRV__EXEC_INPUT__INIT;
    input.size = &size;
    if (exec->stream && grpc_stream_queued(exec->stream) < 2 * INPUT_QUEUE_BYTES)
        grpc_stream_send(exec->stream, &input.base);
}

static void send_signal(struct exec_source *exec);

/* An exec that the plugin no longer knows has ended, and its exit is on the way. */
static void on_signalled(void *ctx, const void *reply, const struct grpc_status *status) {
    struct exec_source *exec = ctx;
    exec->signalling = NULL;
    if (reply || status->code == GRPC_NOT_FOUND)
        send_signal(exec);
    else
        fail(exec, ERR_UNKNOWN_OUTCOME,
             "the driver could not signal the command: ", status->message);
}

static void send_signal(struct exec_source *exec) {
    static const struct grpc_method method = {DRIVER_PATH("SignalTask"), &pb__empty__descriptor};
    if (exec->state != EXEC_RUNNING || exec->signalling || !exec->signals.len)
        return;
    int number = *buf_span(&exec->signals).data;
    buf_consume(&exec->signals, 1);
    AUTO_FREE char *name = number == HANG_UP ? xstrdup("") : signal_name(number);
    Drv__Signal request = DRV__SIGNAL__INIT;
    request.task_id = exec->task_id;
    request.exec_id = exec->id;
    request.signal = name;
    request.hang_up = number == HANG_UP;
    exec->signalling = grpc_call(exec->plugin->connection, &method, &request.base,
                                 PLUGIN_CALL_TIMEOUT_MS, on_signalled, exec);
}

static void source_signal(struct source *source, int number) {
    struct exec_source *exec = exec_of(source);
    if (exec->signals.len < MAX_WAITING_SIGNALS + (number == HANG_UP))
        buf_append(&exec->signals, span_of(&(uint8_t){(uint8_t)number}, 1));
    send_signal(exec);
}

static void source_hang_up(struct source *source) {
    struct exec_source *exec = exec_of(source);
    if (exec->has_options)
        source_signal(source, HANG_UP);
    else
        fail(exec, ERR_UNKNOWN_OUTCOME, "the command was hung up on, ",
             "and its driver then gives no exit status");
}

static void source_close(struct source *source) {
    struct exec_source *exec = exec_of(source);
    end_exec(exec);
    exec->state = EXEC_CLOSED;
    defer_cancel(&exec->report);
    plugin_remove_user(exec->plugin, &exec->user);
    buf_clear(&exec->signals);
    free(exec->task_id);
    free(exec->id);
    free_later(exec);
}

/* What the plugin sent before it went is still delivered, and then the stream ends. */
static void on_plugin_change(struct plugin_user *user) {
    struct exec_source *exec = CONTAINER_OF(user, struct exec_source, user);
    if (plugin_is_ready(exec->plugin))
        return;
    grpc_call_cancel(TAKE(exec->signalling));
    if (exec->state == EXEC_RUNNING)
        exec->state = EXEC_ORPHANED;
}

static void send_setup(struct exec_source *exec, const struct exec_spec *spec) {
    CLEANUP(strings_clear) struct strings plain = {0};
    AUTO_FREE Pb__Pair **env = pairs_from_map(&spec->env);
    Drv__Size size = size_of(spec->rows, spec->columns);
    Drv__ExecInput__Setup setup = DRV__EXEC_INPUT__SETUP__INIT;
    if (exec->has_options) {
        setup.exec_id = exec->id;
        setup.size = &size;
        setup.term = spec->term;
        setup.n_env = spec->env.count;
        setup.env = env;
        setup.workdir = spec->workdir;
        setup.user = spec->user;
        setup.kind = (Drv__ExecInput__Setup__Kind)spec->kind;
        setup.target = spec->target;
        setup.sparse = spec->is_sparse;
        setup.keep_modes = spec->keeps_modes;
    } else {
        plain_command(spec, &plain);
    }
    const struct strings *command = exec->has_options ? &spec->command : &plain;
    setup.task_id = exec->task_id;
    setup.n_command = command->count;
    setup.command = command->items;
    setup.tty = spec->tty;
    Drv__ExecInput input = DRV__EXEC_INPUT__INIT;
    input.setup = &setup;
    grpc_stream_send(exec->stream, &input.base);
    if (spec->tty && !exec->has_options)
        source_resize(&exec->source, (uint16_t)spec->rows, (uint16_t)spec->columns);
    if (spec->kind == EXEC_DOWNLOAD && !exec->has_options)
        source_end_input(&exec->source);
}

struct source *exec_source_open(struct plugin *plugin, char *task_id, const struct exec_spec *spec,
                                struct error *err) {
    static const struct source_ops full = {source_write,  source_end_input, source_pause,
                                           source_resize, source_signal,    source_hang_up,
                                           source_close};
    static const struct source_ops plain = {
        source_write, source_end_input, source_pause, source_resize,
        NULL,         source_hang_up,   source_close};
    static const struct grpc_method method = {DRIVER_PATH("ExecTaskStreaming"),
                                              &drv__exec_output__descriptor};
    static const struct grpc_stream_events events = {on_message, on_end, .on_drained = on_drained};
    bool has_options = plugin->facts->has_exec_options;
    AUTO_FREE char *place = xasprintf("driver \"%s\"", plugin->driver.name);
    if (spec->kind == EXEC_TOOLBOX) {
        error_set(err, ERR_UNSUPPORTED, "%s is a plugin, whose tasks can have no toolbox", place);
        return NULL;
    }
    if (!has_options && plain_command_check(spec, place, err) < 0)
        return NULL;
    struct exec_source *exec = NEW(struct exec_source);
    *exec = (struct exec_source){
        .source.ops = has_options ? &full : &plain,
        .user.on_change = on_plugin_change,
        .plugin = plugin,
        .task_id = xstrdup(task_id),
        .id = id_new(),
        .stream = grpc_stream_open(plugin->connection, &method, 0, &events, exec),
        .has_options = has_options,
    };
    plugin_add_user(plugin, &exec->user);
    if (spec->tty)
        grpc_stream_keep_narrow(exec->stream);
    send_setup(exec, spec);
    return &exec->source;
}
