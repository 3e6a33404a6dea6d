/* ExecTaskStreaming and ExecTask: a call joined to a source. */
#include "base/clock.h"
#include "base/text.h"
#include "node/task/plugin/serve/private.h"

#define MAX_UNSENT_BYTES (16 * KIB) /* little, since Ctrl-C waits for it to be shown */
#define MAX_GATHERED_BYTES MIB      /* of each of ExecTask's outputs; the rest is dropped */
/* Nomad notices that its caller has gone only when it has something to pass on. */
#define HEARTBEAT_MS 2000

struct served_exec {
    struct grpc_stream *call;
    struct source *source;
    char *task_id, *id; /* the second is empty unless the host is orch */
    struct buf input;   /* at most one message, which the source has not taken yet */
    bool input_ends;
    struct buf out, errors; /* ExecTask's */
    struct timer timer;     /* ExecTask's timeout, or a stream's heartbeat */
};

static struct vec execs;

static void exec_close(struct served_exec *exec) {
    exec->source->ops->close(exec->source);
    timer_stop(&exec->timer);
    vec_remove(&execs, exec);
    buf_clear(&exec->input);
    buf_clear(&exec->out);
    buf_clear(&exec->errors);
    free(exec->task_id);
    free(exec->id);
    free_later(exec);
}

static void on_cancelled(void *ctx, const struct grpc_status *status) {
    exec_close(ctx);
}

static void on_failure(void *ctx, const struct error *err) {
    struct served_exec *exec = ctx;
    grpc_refuse(exec->call, err);
    exec_close(exec);
}

static struct served_exec *find(const char *task_id, const char *id) {
    VEC_EACH (struct served_exec, exec, &execs)
        if (*id && text_equal(exec->id, id) && text_equal(exec->task_id, task_id))
            return exec;
    return NULL;
}

int execs_signal(const char *task_id, const char *exec_id, int number, struct error *err) {
    const struct served_exec *exec = find(task_id, exec_id);
    if (!exec)
        return error_set(err, ERR_NOT_FOUND, "the task has no exec \"%s\"", exec_id);
    if (!number)
        exec->source->ops->hang_up(exec->source);
    else if (exec->source->ops->signal)
        exec->source->ops->signal(exec->source, number);
    else
        return error_set(err, ERR_UNSUPPORTED, "this exec takes no signals");
    return 0;
}

static int read_setup(struct exec_spec *spec, const Drv__ExecInput__Setup *setup,
                      struct error *err) {
    static const enum exec_kind kinds[] = {
        [DRV__EXEC_INPUT__SETUP__KIND__COMMAND] = EXEC_COMMAND,
        [DRV__EXEC_INPUT__SETUP__KIND__UPLOAD] = EXEC_UPLOAD,
        [DRV__EXEC_INPUT__SETUP__KIND__DOWNLOAD] = EXEC_DOWNLOAD,
        [DRV__EXEC_INPUT__SETUP__KIND__SFTP] = EXEC_SFTP,
    };
    if (!setup)
        return error_set(err, ERR_INVALID, "first message should always be setup");
    if ((size_t)setup->kind >= ARRAY_SIZE(kinds))
        return error_set(err, ERR_INVALID, "there is no exec of kind %d", (int)setup->kind);
    if (find(setup->task_id, setup->exec_id))
        return error_set(err, ERR_CONFLICT, "the task has an exec \"%s\" already", setup->exec_id);
    spec->kind = kinds[setup->kind];
    if (spec->kind == EXEC_COMMAND && !setup->n_command && !*setup->exec_id)
        return error_set(err, ERR_INVALID, "the exec has no command");
    for (size_t i = 0; i < setup->n_command; i++)
        strings_add(&spec->command, setup->command[i]);
    spec->tty = setup->tty;
    spec->is_sparse = setup->sparse;
    spec->keeps_modes = setup->keep_modes;
    spec->rows = setup->size ? setup->size->rows : 0;
    spec->columns = setup->size ? setup->size->columns : 0;
    pairs_to_map(setup->env, setup->n_env, &spec->env);
    text_replace(&spec->term, setup->term);
    text_replace(&spec->workdir, setup->workdir);
    text_replace(&spec->user, setup->user);
    text_replace(&spec->target, setup->target);
    return exec_spec_validate(spec, err);
}

/* Refuses the call if it returns NULL. */
static struct served_exec *exec_start(struct grpc_stream *call, const Drv__ExecInput__Setup *setup,
                                      const struct source_events *events) {
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    struct error err;
    const struct served_task *task =
        read_setup(spec, setup, &err) < 0 ? NULL : served_task_running(setup->task_id, &err);
    struct source *source = task ? served.driver->exec(task->run, spec, &err) : NULL;
    if (!source) {
        grpc_refuse(call, &err);
        return NULL;
    }
    struct served_exec *exec = NEW(struct served_exec);
    *exec =
        (struct served_exec){call, source, xstrdup(setup->task_id), .id = xstrdup(setup->exec_id)};
    source->events = events;
    source->ctx = exec;
    vec_push(&execs, exec);
    return exec;
}

static void pass_input(void *ctx) {
    struct served_exec *exec = ctx;
    struct source *source = exec->source;
    if (exec->input.len)
        buf_consume(&exec->input, source->ops->write(source, buf_span(&exec->input)));
    if (exec->input_ends && !exec->input.len)
        source->ops->end_input(source);
    grpc_stream_pause(exec->call, exec->input.len > 0);
}

static void on_input_end(void *ctx) {
    struct served_exec *exec = ctx;
    exec->input_ends = true;
    pass_input(exec);
}

static uint16_t clamp_size(int32_t size) {
    return (uint16_t)MIN(MAX(size, 0), UINT16_MAX);
}

static void apply_input(struct served_exec *exec, const Drv__ExecInput *message) {
    if (message->size)
        exec->source->ops->resize(exec->source, clamp_size(message->size->rows),
                                  clamp_size(message->size->columns));
    if (!message->input || exec->input_ends)
        return;
    buf_append(&exec->input, pb_span(message->input->data));
    exec->input_ends = message->input->close;
    pass_input(exec);
}

static void on_input(void *ctx, void *message) {
    apply_input(ctx, message);
    grpc_message_free(message);
}

static void send_io(struct served_exec *exec, enum stream_id stream, Drv__Io *io) {
    Drv__ExecOutput message = DRV__EXEC_OUTPUT__INIT;
    *(stream == STREAM_STDERR ? &message.errors : &message.out) = io;
    grpc_stream_send(exec->call, &message.base);
    if (grpc_stream_queued(exec->call) >= MAX_UNSENT_BYTES)
        exec->source->ops->pause(exec->source, true);
}

static void send_output(void *ctx, enum stream_id stream, struct span data) {
    Drv__Io io = DRV__IO__INIT;
    io.data = pb_bytes(data);
    send_io(ctx, stream, &io);
}

static void send_output_end(void *ctx, enum stream_id stream) {
    Drv__Io io = DRV__IO__INIT;
    io.close = true;
    send_io(ctx, stream, &io);
}

static void on_drained(void *ctx) {
    const struct served_exec *exec = ctx;
    exec->source->ops->pause(exec->source, false);
}

static void send_exit(void *ctx, struct exit_status status) {
    struct served_exec *exec = ctx;
    Drv__Exit result = plugin_exit_encode(status);
    Drv__ExecOutput message = DRV__EXEC_OUTPUT__INIT;
    message.exited = true;
    message.result = &result;
    grpc_reply(exec->call, &message.base);
    exec_close(exec);
}

static void send_heartbeat(void *ctx) {
    static const Drv__ExecOutput nothing = DRV__EXEC_OUTPUT__INIT;
    struct served_exec *exec = ctx;
    if (!grpc_stream_queued(exec->call))
        grpc_stream_send(exec->call, &nothing.base);
    timer_start(&exec->timer, HEARTBEAT_MS, send_heartbeat, exec);
}

void serve_exec_streaming(struct grpc_stream *call, const void *request) {
    static const struct source_events from_source = {send_output, send_output_end, pass_input,
                                                     send_exit, on_failure};
    static const struct grpc_stream_events from_call = {on_input, on_cancelled, on_drained,
                                                        on_input_end};
    const Drv__ExecInput *first = request;
    struct served_exec *exec = exec_start(call, first->setup, &from_source);
    if (!exec)
        return;
    grpc_listen(call, &from_call, exec);
    if (!*exec->id)
        timer_start(&exec->timer, HEARTBEAT_MS, send_heartbeat, exec);
    apply_input(exec, first);
}

static void gather_output(void *ctx, enum stream_id stream, struct span data) {
    struct served_exec *exec = ctx;
    struct buf *gathered = stream == STREAM_STDERR ? &exec->errors : &exec->out;
    buf_append(gathered, span_take(&data, MAX_GATHERED_BYTES - gathered->len));
}

static void ignore_output_end(void *ctx, enum stream_id stream) {
}

static void send_gathered(void *ctx, struct exit_status status) {
    struct served_exec *exec = ctx;
    Drv__Exit result = plugin_exit_encode(status);
    Drv__ExecReply reply = DRV__EXEC_REPLY__INIT;
    reply.out = pb_bytes(buf_span(&exec->out));
    reply.errors = pb_bytes(buf_span(&exec->errors));
    reply.result = &result;
    grpc_reply(exec->call, &reply.base);
    exec_close(exec);
}

static void on_timeout(void *ctx) {
    struct served_exec *exec = ctx;
    struct grpc_status status = {0};
    grpc_status_set(&status, GRPC_DEADLINE_EXCEEDED, "the command did not end in time");
    grpc_respond(exec->call, &status);
    exec_close(exec);
}

void serve_exec(struct grpc_stream *call, const void *request) {
    static const struct source_events from_source = {gather_output, ignore_output_end, pass_input,
                                                     send_gathered, on_failure};
    static const struct grpc_stream_events from_call = {.on_end = on_cancelled};
    const Drv__Exec *wanted = request;
    Drv__ExecInput__Setup setup = DRV__EXEC_INPUT__SETUP__INIT;
    setup.task_id = wanted->task_id;
    setup.command = wanted->command;
    setup.n_command = wanted->n_command;
    struct served_exec *exec = exec_start(call, &setup, &from_source);
    if (!exec)
        return;
    grpc_listen(call, &from_call, exec);
    int64_t timeout_ns = pb_time_ns(wanted->timeout);
    if (timeout_ns)
        timer_start(&exec->timer, (uint64_t)(timeout_ns / MILLISECOND_NS), on_timeout, exec);
    on_input_end(exec);
}
