#include "rpc/call.h"

#include "base/record.h"
#include "rpc/wire.h"

#define MAX_ACK_BYTES (4 * KIB)
#define MAX_NODE_REPLY_BYTES (4 * MIB)
#define MAX_SERVER_REPLY_BYTES (512 * MIB)
/* A timeout below this tests whether the peer is quick, so it is never extended. */
#define MIN_EXTENDED_TIMEOUT_MS 10000
#define MAX_EXTENSIONS 10

struct rpc_call {
    const struct yamux *session; /* until the stream fails */
    struct channel *stream;
    struct unpacker unpacker;
    json_t *header;
    struct timer timeout;
    uint64_t timeout_ms;
    unsigned extensions;
    rpc_done_fn *done;
    void *ctx;
    bool can_reset;
};

static struct channel *open_stream(struct rpc_peer *peer, uint8_t mode, json_t *header,
                                   const json_t *args) {
    AUTO_BUF struct buf bytes = {0};
    buf_append(&bytes, span_of(&mode, 1));
    pack_value(&bytes, header);
    pack_value(&bytes, args);
    json_decref(header);
    struct channel *stream = yamux_open(peer->session);
    channel_write(stream, buf_span(&bytes));
    return stream;
}

static void release(struct rpc_call *call) {
    channel_close(call->stream);
    timer_stop(&call->timeout);
    json_decref(call->header);
    free_later(call);
}

void rpc_call_cancel(struct rpc_call *call) {
    if (!call)
        return;
    /* After a mere FIN, a blocking query would run on until its time is up. */
    if (call->can_reset)
        yamux_reset(call->stream);
    release(call);
}

static void fail(struct rpc_call *call, const struct error *err) {
    rpc_call_cancel(call);
    call->done(call->ctx, NULL, err);
}

static size_t on_data(void *ctx, struct span data) {
    struct rpc_call *call = ctx;
    json_auto_t *value = NULL;
    struct error err;
    ssize_t size = unpack_next(&call->unpacker, data, &value, &err);
    if (size < 0) {
        fail(call, &err);
    } else if (size && !call->header) {
        call->header = TAKE(value);
    } else if (size) {
        const char *text = json_text_at(call->header, "Error");
        bool failed = *text && rpc_error_parse(text, &err) < 0;
        release(call);
        call->done(call->ctx, failed ? NULL : value, failed ? &err : NULL);
    }
    return (size_t)MAX(size, 0);
}

static void on_end(void *ctx, const struct error *err) {
    struct error unanswered;
    error_set(&unanswered, ERR_UNKNOWN_OUTCOME, "the peer ended the call without an answer");
    fail(ctx, err ? err : &unanswered);
}

static void on_timeout(void *ctx) {
    struct rpc_call *call = ctx;
    if (call->timeout_ms >= MIN_EXTENDED_TIMEOUT_MS && !call->stream->failure &&
        call->extensions++ < MAX_EXTENSIONS &&
        yamux_was_congested(call->session, call->timeout_ms)) {
        timer_start(&call->timeout, call->timeout_ms, on_timeout, call);
        return;
    }
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "no answer in time");
    fail(ctx, &err);
}

struct rpc_call *rpc_call(struct rpc_peer *peer, const char *method, const json_t *args,
                          uint64_t timeout_ms, rpc_done_fn *done, void *ctx) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct rpc_call *call = NEW(struct rpc_call);
    *call = (struct rpc_call){peer->session, .timeout_ms = timeout_ms, .done = done, .ctx = ctx,
                              .can_reset = !peer->options.is_nomad};
    call->unpacker.limit = peer->role == ROLE_NODE ? MAX_NODE_REPLY_BYTES : MAX_SERVER_REPLY_BYTES;
    call->stream =
        open_stream(peer, RPC_UNARY, json_pack("{si ss}", "Seq", 1, "ServiceMethod", method), args);
    channel_listen(call->stream, &events, call);
    timer_start(&call->timeout, timeout_ms, on_timeout, call);
    return call;
}

struct channel *rpc_open_stream(struct rpc_peer *peer, const char *method, const json_t *args) {
    struct channel *stream =
        open_stream(peer, RPC_STREAMING, json_pack("{ss}", "Method", method), args);
    if (peer->options.is_nomad) /* Nomad can resume nothing */
        yamux_set_patient(stream);
    return stream;
}

ssize_t rpc_read_stream_ack(struct span data, struct error *err) {
    json_auto_t *ack = NULL;
    ssize_t size = unpack_next(&(struct unpacker){.limit = MAX_ACK_BYTES}, data, &ack, err);
    const char *text = json_text_at(ack, "Error");
    return *text ? rpc_error_parse(text, err) : size;
}

ssize_t rpc_stream_read(struct rpc_stream_reader *reader, struct span data, json_t **message,
                        struct error *err) {
    if (reader->is_acknowledged)
        return unpack_next(&reader->unpacker, data, message, err);
    ssize_t used = rpc_read_stream_ack(data, err);
    reader->is_acknowledged = used > 0;
    return used;
}
