#include "rpc/serve.h"

#include <utlist.h>

#include "base/record.h"
#include "rpc/peer.h"
#include "rpc/wire.h"

/* Go keeps idle streams for its next call, and opens another if they are gone. */
#define IDLE_TIMEOUT_MS 120000
#define LITTLE_REQUEST_BYTES (4 * KIB)
#define FEW_REQUESTS 4

enum phase {
    AWAIT_MODE,
    AWAIT_HEADER,
    AWAIT_ARGS,
    AWAIT_ANSWER
};

/* One stream that the peer opened: a streaming call, or unary calls one after another. */
struct served_stream {
    struct rpc_request request;
    struct channel *stream;
    enum phase phase;
    struct unpacker unpacker;
    json_t *header;
    struct timer idle;
    bool streaming, caller_finished;
};

static void forget_call(struct served_stream *served) {
    json_decref(TAKE(served->header));
    json_decref(TAKE(served->request.args));
    served->request.on_cancel = NULL;
}

static void finish(void *ctx) {
    struct served_stream *served = ctx;
    struct rpc_request *request = &served->request;
    if (request->on_cancel)
        request->on_cancel(request->ctx);
    forget_call(served);
    timer_stop(&served->idle);
    channel_close(served->stream);
    DL_DELETE(request->peer->requests, request);
    free_later(served);
}

/* The next call is read only once the last answer has gone out. */
static void on_drained(void *ctx) {
    struct served_stream *served = ctx;
    if (served->phase == AWAIT_ANSWER || channel_queued(served->stream))
        return;
    if (served->caller_finished)
        finish(served);
    else
        channel_pause(served->stream, false);
}

static void write_answer(struct served_stream *served, const char *error, const json_t *body) {
    json_t *header =
        json_pack("{ss sI}", "Error", error, "Seq", (json_int_t)json_int_at(served->header, "Seq"));
    json_set_text(header, "ServiceMethod", json_text_at(served->header, "ServiceMethod"));
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, header);
    pack_value(&bytes, body);
    json_decref(header);
    channel_write(served->stream, buf_span(&bytes));
    forget_call(served);
}

static void write_error(struct served_stream *served, const struct error *err) {
    AUTO_FREE char *text = rpc_error_text(err);
    json_auto_t *empty = json_object();
    write_answer(served, text, empty);
}

static void await_next_call(struct served_stream *served) {
    served->phase = AWAIT_HEADER;
    timer_start(&served->idle, IDLE_TIMEOUT_MS, finish, served);
    channel_pause(served->stream, true);
    on_drained(served);
}

void rpc_reply(struct rpc_request *request, const json_t *body) {
    struct served_stream *served = CONTAINER_OF(request, struct served_stream, request);
    write_answer(served, "", body);
    await_next_call(served);
}

void rpc_fail(struct rpc_request *request, const struct error *err) {
    struct served_stream *served = CONTAINER_OF(request, struct served_stream, request);
    write_error(served, err);
    await_next_call(served);
}

void rpc_fail_unknown_method(struct rpc_request *request) {
    struct error err;
    error_set(&err, ERR_UNSUPPORTED, "rpc: can't find method %s", request->method);
    rpc_fail(request, &err);
}

static void read_header(struct served_stream *served, json_t *header) {
    const struct rpc_peer_options *owner = &served->request.peer->options;
    const char *method = json_text_at(header, served->streaming ? "Method" : "ServiceMethod");
    served->header = header;
    served->request.method = method;
    served->phase = AWAIT_ARGS;
    if (!served->streaming)
        return;
    struct error err = {0};
    if (!owner->events->service.has_stream(owner->ctx, method))
        error_set(&err, ERR_UNSUPPORTED, "Unknown rpc method: \"%s\"", method);
    rpc_write(served->stream, json_pack("{ss}", "Error", err.message));
    if (err.code)
        finish(served);
}

static void read_args(struct served_stream *served, json_t *args) {
    struct rpc_request *request = &served->request;
    const struct rpc_peer_options *owner = &request->peer->options;
    request->args = json_is_object(args) ? json_incref(args) : json_object();
    json_decref(args);
    served->phase = AWAIT_ANSWER;
    timer_stop(&served->idle);
    if (!served->streaming) {
        owner->events->service.on_call(owner->ctx, request);
        return;
    }
    struct rpc_request borrowed = *request;
    json_t *header = TAKE(served->header);
    request->args = NULL;
    struct channel *stream = TAKE(served->stream);
    finish(served);
    owner->events->service.on_stream(owner->ctx, &borrowed, stream);
    json_decref(header);
    json_decref(borrowed.args);
}

static size_t on_data(void *ctx, struct span data) {
    struct served_stream *served = ctx;
    if (served->phase == AWAIT_ANSWER) {
        channel_pause(served->stream, true);
        return 0;
    }
    if (served->phase == AWAIT_MODE) {
        served->streaming = data.data[0] == RPC_STREAMING;
        served->phase = AWAIT_HEADER;
        if (!served->streaming && data.data[0] != RPC_UNARY)
            finish(served);
        return 1;
    }
    json_t *value;
    struct error err;
    ssize_t size = unpack_next(&served->unpacker, data, &value, &err);
    if (size < 0) {
        if (!served->streaming)
            write_error(served, &err);
        finish(served);
        return 0;
    }
    if (size && served->phase == AWAIT_HEADER)
        read_header(served, value);
    else if (size)
        read_args(served, value);
    return (size_t)size;
}

/* A request followed by FIN is still answered. */
static void on_end(void *ctx, const struct error *err) {
    struct served_stream *served = ctx;
    served->caller_finished = true;
    if (err || served->phase != AWAIT_ANSWER)
        finish(served);
}

void rpc_serve(struct rpc_peer *peer, struct channel *stream) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    if (!peer->options.events->service.on_call) {
        channel_close(stream);
        return;
    }
    size_t count = 0;
    const struct rpc_request *each;
    if (peer->asks_little)
        DL_COUNT(peer->requests, each, count);
    if (count == FEW_REQUESTS) {
        yamux_reset(stream);
        return;
    }
    struct served_stream *served = NEW(struct served_stream);
    served->request.peer = peer;
    served->stream = stream;
    served->unpacker.limit = peer->asks_little ? LITTLE_REQUEST_BYTES : RPC_MAX_REQUEST_BYTES;
    DL_APPEND(peer->requests, &served->request);
    timer_start(&served->idle, IDLE_TIMEOUT_MS, finish, served);
    channel_listen(stream, &events, served);
}

void rpc_serve_stop(struct rpc_peer *peer) {
    while (peer->requests)
        finish(CONTAINER_OF(peer->requests, struct served_stream, request));
}
