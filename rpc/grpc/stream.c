#include <utlist.h>

#include "rpc/grpc/private.h"

#define WIDE_WINDOW_BYTES MIB

static void step(void *ctx);

static void wake(struct grpc_stream *stream) {
    if (!stream->released)
        defer(&stream->step, step, stream);
}

struct grpc_stream *grpc_stream_new(struct grpc_connection *connection,
                                    const ProtobufCMessageDescriptor *incoming,
                                    const struct grpc_stream_events *events, void *ctx) {
    struct grpc_stream *stream = NEW(struct grpc_stream);
    *stream = (struct grpc_stream){connection, .incoming = incoming, .events = events, .ctx = ctx};
    DL_APPEND(connection->streams, stream);
    return stream;
}

static void detach(struct grpc_stream *stream) {
    nghttp2_session *session = stream->connection->session;
    if (stream->id) {
        nghttp2_session_set_stream_user_data(session, stream->id, NULL);
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_CANCEL);
    }
    stream->id = 0;
    buf_clear(&stream->outbox);
    grpc_connection_wake(stream->connection);
}

void grpc_stream_cancel(struct grpc_stream *stream) {
    if (!stream || stream->released)
        return;
    stream->released = true;
    detach(stream);
    DL_DELETE(stream->connection->streams, stream);
    timer_stop(&stream->deadline);
    defer_cancel(&stream->step);
    buf_clear(&stream->inbox);
    grpc_status_deinit(&stream->status);
    strings_clear(&stream->trailers);
    free_later(stream);
}

void grpc_stream_end(struct grpc_stream *stream) {
    stream->ended = true;
    wake(stream);
}

void grpc_stream_fail(struct grpc_stream *stream, enum grpc_code code, const char *message) {
    if (stream->ended)
        return;
    if (stream->connection->role->on_request) /* nobody waits for the answer any more */
        buf_clear(&stream->inbox);
    grpc_status_set(&stream->status, code, "%s", message);
    stream->status.cut_off = true;
    stream->status.unsent = !stream->has_sent;
    grpc_stream_end(stream);
}

void grpc_stream_abort(struct grpc_stream *stream, enum grpc_code code, const char *message) {
    detach(stream);
    buf_clear(&stream->inbox);
    stream->ended = false;
    grpc_stream_fail(stream, code, message);
}

static void deliver_messages(struct grpc_stream *stream) {
    while (!stream->paused && !stream->released) {
        struct span input = buf_span(&stream->inbox);
        struct error err;
        void *message;
        if (grpc_message_take(&input, stream->incoming, stream->connection->max_message_bytes,
                              &message, &err) < 0)
            stream->connection->role->on_bad_message(
                stream, err.code == ERR_TOO_LARGE ? GRPC_RESOURCE_EXHAUSTED : GRPC_INTERNAL,
                err.message);
        if (!message)
            return;
        buf_consume(&stream->inbox, stream->inbox.len - input.len);
        if (stream->events->on_message)
            stream->events->on_message(stream->ctx, message);
        else
            grpc_message_free(message);
    }
}

static void deliver_end(struct grpc_stream *stream) {
    if (stream->inbox.len && stream->status.code == GRPC_OK)
        grpc_status_set(&stream->status, GRPC_INTERNAL, "the stream ends inside a message");
    CLEANUP(grpc_status_deinit) struct grpc_status status = stream->status;
    stream->status = (struct grpc_status){0};
    grpc_stream_cancel(stream);
    stream->events->on_end(stream->ctx, &status);
}

static void step(void *ctx) {
    struct grpc_stream *stream = ctx;
    deliver_messages(stream);
    if (stream->released)
        return;
    if (stream->ended) {
        if (!stream->paused || !stream->inbox.len)
            deliver_end(stream);
        return;
    }
    /* What is left is the start of one message, which needs credit to become whole. */
    if (!stream->paused && stream->uncredited) {
        nghttp2_session_consume_stream(stream->connection->session, stream->id, stream->uncredited);
        stream->uncredited = 0;
        grpc_connection_wake(stream->connection);
    }
    if (stream->peer_finished && !stream->paused) {
        stream->peer_finished = false;
        if (stream->inbox.len)
            stream->connection->role->on_bad_message(stream, GRPC_INTERNAL,
                                                     "the stream ends inside a message");
        else if (stream->events->on_finished)
            stream->events->on_finished(stream->ctx);
    }
    bool drained = stream->drained && !stream->outbox.len && !stream->released;
    stream->drained = false;
    if (drained && stream->events->on_drained)
        stream->events->on_drained(stream->ctx);
}

void grpc_stream_receive(struct grpc_stream *stream, struct span data) {
    if (!stream->has_its_window)
        nghttp2_session_set_local_window_size(stream->connection->session, NGHTTP2_FLAG_NONE,
                                              stream->id, WIDE_WINDOW_BYTES);
    stream->has_its_window = true;
    buf_append(&stream->inbox, data);
    stream->uncredited += data.len;
    wake(stream);
}

void grpc_stream_keep_narrow(struct grpc_stream *stream) {
    stream->has_its_window = true;
}

void grpc_stream_pause(struct grpc_stream *stream, bool paused) {
    stream->paused = paused;
    wake(stream);
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *to, size_t capacity,
                       uint32_t *flags, nghttp2_data_source *source, void *connection) {
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    /* Waiting for the greeting means that a failure to connect leaves every call unsent. */
    if (!stream || stream->ended || !stream->connection->greeted ||
        (!stream->outbox.len && !stream->finished))
        return NGHTTP2_ERR_DEFERRED;
    size_t len = MIN(capacity, stream->outbox.len);
    memcpy(to, buf_span(&stream->outbox).data, len);
    buf_consume(&stream->outbox, len);
    stream->has_sent = true;
    if (!stream->outbox.len) {
        *flags |= stream->finished ? NGHTTP2_DATA_FLAG_EOF : 0;
        if (stream->finished && stream->connection->role->submit_trailers) {
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            stream->connection->role->submit_trailers(stream);
        }
        stream->drained = true;
        wake(stream);
    }
    return (ssize_t)len;
}

const nghttp2_data_provider grpc_stream_provider = {.read_callback = provide};

void grpc_stream_resume(struct grpc_stream *stream) {
    if (!stream->id)
        return;
    nghttp2_session_resume_data(stream->connection->session, stream->id);
    grpc_connection_wake(stream->connection);
}

void grpc_stream_send(struct grpc_stream *stream, const ProtobufCMessage *message) {
    if (stream->id && !stream->finished)
        grpc_message_append(&stream->outbox, message);
    grpc_stream_resume(stream);
}

size_t grpc_stream_queued(const struct grpc_stream *stream) {
    return stream->outbox.len;
}

void grpc_stream_finish(struct grpc_stream *stream) {
    stream->finished = true;
    grpc_stream_resume(stream);
}
