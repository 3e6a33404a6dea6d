#include "stream/nomad/exec_channel.h"

#include "rpc/call.h"
#include "stream/nomad/messages.h"

#define MAX_STDERR_BYTES 256
/* More than the upload of a shim, and than yamux queues for a peer that reads. */
#define MAX_QUEUED_BYTES (3 * MIB)

struct exec_channel {
    struct channel channel;
    struct channel *stream;
    struct rpc_stream_reader reader;
    struct buf input; /* of this turn of the loop: Nomad spends most of its time per message */
    struct deferred flush;
    struct buf errors;
};

static struct exec_channel *exec_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct exec_channel, channel);
}

static void send_input(struct exec_channel *exec) {
    for (struct span rest = buf_span(&exec->input); rest.len;)
        nomad_write_input(exec->stream, span_take(&rest, NOMAD_INPUT_MESSAGE_BYTES), false);
    buf_clear(&exec->input);
}

static void on_flush(void *ctx) {
    struct exec_channel *exec = ctx;
    send_input(exec);
    if (!channel_queued(exec->stream))
        channel_drained(&exec->channel);
}

static size_t exec_queued(const struct channel *channel) {
    return exec_of(channel)->input.len + channel_queued(exec_of(channel)->stream);
}

static void exec_write(struct channel *channel, const struct span *parts, size_t count) {
    struct exec_channel *exec = exec_of(channel);
    for (size_t i = 0; i < count; i++)
        buf_append(&exec->input, parts[i]);
    defer(&exec->flush, on_flush, exec);
    if (exec_queued(channel) > MAX_QUEUED_BYTES)
        channel_fail(channel, &(struct error){ERR_PROTOCOL, "the command sends but does not read"});
}

static void exec_pause_changed(struct channel *channel) {
    channel_pause(exec_of(channel)->stream, channel->paused);
}

static void exec_close(struct channel *channel) {
    struct exec_channel *exec = exec_of(channel);
    send_input(exec);
    nomad_write_input(exec->stream, span_of_text(""), true);
    channel_close(exec->stream);
    defer_cancel(&exec->flush);
    buf_clear(&exec->errors);
    free_later(exec);
}

static void take_output(struct exec_channel *exec, const struct nomad_output *output) {
    struct span errors = buf_span(&output->streams[STREAM_STDERR].data);
    buf_append(&exec->errors, span_take(&errors, MAX_STDERR_BYTES - exec->errors.len));
    channel_deliver(&exec->channel, buf_span(&output->streams[STREAM_STDOUT].data));
    if (output->exited || output->streams[STREAM_STDOUT].close)
        channel_end(&exec->channel);
}

static size_t on_data(void *ctx, struct span data) {
    struct exec_channel *exec = ctx;
    json_auto_t *message = NULL;
    struct nomad_output output = {0};
    struct error err;
    ssize_t used = rpc_stream_read(&exec->reader, data, &message, &err);
    if (used < 0 || (message && nomad_output_from_rpc(message, &output, &err) < 0))
        channel_fail(&exec->channel, &err);
    else if (message)
        take_output(exec, &output);
    nomad_output_clear(&output);
    return used < 0 ? data.len : (size_t)used;
}

static void on_end(void *ctx, const struct error *cause) {
    struct exec_channel *exec = ctx;
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the exec in Nomad broke off%s%s", cause ? ": " : "",
              cause ? cause->message : "");
    if (!exec->channel.ended)
        channel_fail(&exec->channel, &err);
}

static void on_drained(void *ctx) {
    channel_drained(ctx);
}

struct channel *nomad_exec_channel(struct rpc_peer *nomad, const json_t *request,
                                   bool carries_terminal) {
    static const struct channel_ops ops = {exec_write, exec_queued, exec_pause_changed, exec_close};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    struct exec_channel *exec = NEW(struct exec_channel);
    *exec = (struct exec_channel){.channel.ops = &ops,
                                  .stream = rpc_open_stream(nomad, NOMAD_EXEC_METHOD, request),
                                  .reader.unpacker.limit = NOMAD_MAX_MESSAGE_BYTES};
    channel_listen(exec->stream, &events, exec);
    yamux_widen(exec->stream, NOMAD_READ_AHEAD_BYTES);
    if (carries_terminal)
        yamux_set_terminal(exec->stream);
    return &exec->channel;
}

struct span nomad_exec_stderr(const struct channel *channel) {
    return buf_span(&exec_of(channel)->errors);
}
