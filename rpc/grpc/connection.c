#include "rpc/grpc/private.h"

#define FIRST_WINDOW_BYTES (32 * KIB)
/* The connection's window. Received bytes return to it at once, so a paused stream blocks no other.
 */
#define CONNECTION_WINDOW_BYTES (16 * MIB)
#define MAX_STREAMS 16384
#define MAX_UNSENT_BYTES (256 * KIB)

static void note_end(struct grpc_connection *connection, const char *reason) {
    if (!connection->end.code)
        error_set(&connection->end, ERR_UNAVAILABLE, "%s", reason);
    grpc_connection_wake(connection);
}

static void break_off(struct grpc_connection *connection, const char *reason) {
    note_end(connection, reason);
    channel_close(TAKE(connection->channel));
    for (struct grpc_stream *stream = connection->streams; stream; stream = stream->next) {
        stream->id = 0;
        grpc_stream_fail(stream, GRPC_UNAVAILABLE, reason);
    }
}

static void flush(struct grpc_connection *connection) {
    while (connection->channel && channel_queued(connection->channel) < MAX_UNSENT_BYTES) {
        const uint8_t *data;
        ssize_t len = nghttp2_session_mem_send(connection->session, &data);
        if (len < 0)
            break_off(connection, nghttp2_strerror((int)len));
        if (len <= 0)
            return;
        channel_write(connection->channel, span_of(data, (size_t)len));
    }
}

static void step(void *ctx) {
    struct grpc_connection *connection = ctx;
    flush(connection);
    if (connection->released && !connection->streams) {
        defer_cancel(&connection->step);
        channel_close(connection->channel);
        nghttp2_session_del(connection->session);
        strings_clear(&connection->headers);
        free_later(connection);
    } else if (connection->end.code && connection->lost) {
        TAKE(connection->lost)(connection->ctx, &connection->end);
    }
}

void grpc_connection_wake(struct grpc_connection *connection) {
    defer(&connection->step, step, connection);
}

void grpc_connection_close(struct grpc_connection *connection) {
    if (!connection)
        return;
    connection->released = true;
    connection->lost = NULL;
    grpc_connection_wake(connection);
}

static size_t on_data(void *ctx, struct span data) {
    struct grpc_connection *connection = ctx;
    ssize_t used = nghttp2_session_mem_recv(connection->session, data.data, data.len);
    if (used < 0)
        break_off(connection, nghttp2_strerror((int)used));
    grpc_connection_wake(connection);
    return data.len;
}

static void on_end(void *ctx, const struct error *err) {
    break_off(ctx, err ? err->message : "the peer closed the connection");
}

static void on_drained(void *ctx) {
    grpc_connection_wake(ctx);
}

/* NULL once the stream has ended. */
static struct grpc_stream *stream_of(nghttp2_session *session, int32_t id) {
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    return stream && !stream->ended ? stream : NULL;
}

static int on_headers_begun(nghttp2_session *session, const nghttp2_frame *frame, void *ctx) {
    struct grpc_connection *connection = ctx;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        connection->role->on_request(connection, frame->hd.stream_id);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                     void *ctx) {
    struct grpc_stream *stream = stream_of(session, frame->hd.stream_id);
    if (stream)
        stream->connection->role->on_header(stream, (const char *)name, (const char *)value);
    return 0;
}

static int on_chunk(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                    size_t len, void *ctx) {
    struct grpc_stream *stream = stream_of(session, id);
    nghttp2_session_consume_connection(session, len);
    if (stream)
        grpc_stream_receive(stream, span_of(data, len));
    return 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *ctx) {
    struct grpc_connection *connection = ctx;
    struct grpc_stream *stream = stream_of(session, frame->hd.stream_id);
    uint8_t type = frame->hd.type;
    if (type == NGHTTP2_SETTINGS && !connection->greeted) {
        connection->greeted = true;
        for (struct grpc_stream *each = connection->streams; each; each = each->next)
            grpc_stream_resume(each);
    } else if (type == NGHTTP2_GOAWAY) {
        note_end(connection, "the peer is closing the connection");
    } else if (stream && (type == NGHTTP2_HEADERS || type == NGHTTP2_DATA) &&
               (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) {
        connection->role->on_peer_finished(stream);
    }
    return 0;
}

/* nghttp2 sends a GOAWAY of its own when the peer breaks the rules, and then ignores the peer. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *ctx) {
    struct grpc_connection *connection = ctx;
    struct error err;
    if (frame->hd.type == NGHTTP2_GOAWAY) {
        error_set(&err, ERR_PROTOCOL, "the peer does not speak HTTP/2 properly (%s)",
                  nghttp2_http2_strerror(frame->goaway.error_code));
        channel_fail(connection->channel, &err);
    }
    /* The status ends a call, even if the caller has more to send. */
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        !nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id))
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id,
                                  NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *ctx) {
    struct grpc_stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream)
        return 0;
    bool refused = code == NGHTTP2_REFUSED_STREAM;
    AUTO_FREE char *reason = xasprintf("the stream was reset (%s)", nghttp2_http2_strerror(code));
    stream->id = 0;
    stream->has_sent &= !refused;
    grpc_stream_fail(stream,
                     refused                  ? GRPC_UNAVAILABLE
                     : code == NGHTTP2_CANCEL ? GRPC_CANCELLED
                                              : GRPC_INTERNAL,
                     reason);
    return 0;
}

static void start_session(struct grpc_connection *connection) {
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, FIRST_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
    };
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *option;
    if (nghttp2_session_callbacks_new(&callbacks) || nghttp2_option_new(&option))
        abort(); /* out of memory, as below */
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_headers_begun);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_chunk);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_option_set_no_auto_window_update(option, 1);
    /* Cancelling is how a caller ends a stream, and only trusted callers reach a server's socket.
     */
    nghttp2_option_set_stream_reset_rate_limit(option, UINT32_MAX, UINT32_MAX);
    if (connection->role->new_session(&connection->session, callbacks, connection, option))
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, settings, ARRAY_SIZE(settings));
    nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                          CONNECTION_WINDOW_BYTES);
}

struct grpc_connection *grpc_connection_new(struct channel *channel, const struct grpc_role *role,
                                            size_t max_message_bytes, grpc_lost_fn *lost,
                                            void *ctx) {
    static const struct channel_events events = {on_data, on_end, .on_drained = on_drained};
    struct grpc_connection *connection = NEW(struct grpc_connection);
    *connection = (struct grpc_connection){role, channel, .max_message_bytes = max_message_bytes,
                                           .lost = lost, .ctx = ctx};
    start_session(connection);
    channel_listen(channel, &events, connection);
    grpc_connection_wake(connection);
    return connection;
}
