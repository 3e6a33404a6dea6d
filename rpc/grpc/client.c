#include "rpc/grpc/client.h"

#include <inttypes.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/text.h"
#include "rpc/grpc/private.h"

#define MAX_TIMEOUT_VALUE 99999999 /* the header allows eight digits */

struct grpc_call {
    struct grpc_stream *stream;
    void *reply;
    grpc_done_fn *done;
    void *ctx;
};

static void on_header(struct grpc_stream *stream, const char *name, const char *value) {
    grpc_status_read(&stream->status, name, value);
    if (text_equal(name, ":status") && stream->status.known)
        grpc_stream_end(stream); /* the body is not made of messages */
}

static void on_peer_finished(struct grpc_stream *stream) {
    if (!stream->status.known)
        grpc_status_set(&stream->status, GRPC_INTERNAL, "the reply has no gRPC status");
    grpc_stream_end(stream);
}

static struct grpc_connection *client_new(struct channel *channel, const char *scheme,
                                          const char *authority,
                                          const struct grpc_client_options *options) {
    static const struct grpc_role role = {nghttp2_session_client_new2, on_header, on_peer_finished,
                                          .on_bad_message = grpc_stream_abort};
    struct grpc_connection *connection = grpc_connection_new(
        channel, &role, options->max_message_bytes, options->lost, options->ctx);
    const char *fixed[][2] = {{":method", "POST"},
                              {":scheme", scheme},
                              {":authority", authority},
                              {"content-type", "application/grpc"},
                              {"te", "trailers"}};
    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
        strings_add(&connection->headers, fixed[i][0]);
        strings_add(&connection->headers, fixed[i][1]);
    }
    for (const char *const *text = options->metadata; text && *text; text++)
        strings_add(&connection->headers, *text);
    return connection;
}

struct grpc_connection *grpc_dial(const struct address *address, SSL_CTX *tls,
                                  const struct grpc_client_options *options) {
    AUTO_FREE char *authority = address_format(address);
    struct channel *link = link_dial(address, &(struct link_options){tls, .alpn = "h2"});
    return client_new(link, tls ? "https" : "http", authority, options);
}

struct grpc_connection *grpc_dial_unix(const char *path, const struct grpc_client_options *options,
                                       struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(address.sun_path)) {
        error_set(err, ERR_INVALID, "%s is too long for the path of a socket", path);
        return NULL;
    }
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
        error_errno(err, "connect to %s", path);
        fd_close(&fd);
        return NULL;
    }
    return client_new(link_accept(fd, &(struct link_options){0}), "http", "localhost", options);
}

static int32_t submit(struct grpc_stream *stream, const char *path, uint64_t timeout_ms) {
    const struct strings *headers = &stream->connection->headers;
    AUTO_FREE nghttp2_nv *fields = xcalloc(headers->count / 2 + 2, sizeof(*fields));
    AUTO_FREE char *timeout = xasprintf("%" PRIu64 "m", timeout_ms);
    size_t count = 0;
    fields[count++] = grpc_header(":path", path);
    for (size_t i = 0; i + 1 < headers->count; i += 2)
        fields[count++] = grpc_header(headers->items[i], headers->items[i + 1]);
    if (timeout_ms && timeout_ms <= MAX_TIMEOUT_VALUE)
        fields[count++] = grpc_header("grpc-timeout", timeout);
    return nghttp2_submit_request(stream->connection->session, NULL, fields, count,
                                  &grpc_stream_provider, stream);
}

static void on_deadline(void *ctx) {
    grpc_stream_abort(ctx, GRPC_DEADLINE_EXCEEDED, "no answer in time");
}

struct grpc_stream *grpc_stream_open(struct grpc_connection *connection,
                                     const struct grpc_method *method, uint64_t timeout_ms,
                                     const struct grpc_stream_events *events, void *ctx) {
    struct grpc_stream *stream = grpc_stream_new(connection, method->reply, events, ctx);
    int32_t id = connection->end.code ? 0 : submit(stream, method->path, timeout_ms);
    if (id <= 0) {
        grpc_stream_fail(stream, GRPC_UNAVAILABLE,
                         id ? nghttp2_strerror(id) : connection->end.message);
        return stream;
    }
    stream->id = id;
    if (timeout_ms)
        timer_start(&stream->deadline, timeout_ms, on_deadline, stream);
    grpc_connection_wake(connection);
    return stream;
}

void grpc_call_cancel(struct grpc_call *call) {
    if (!call)
        return;
    grpc_stream_cancel(call->stream);
    grpc_message_free(call->reply);
    free(call);
}

static void on_reply(void *ctx, void *message) {
    struct grpc_call *call = ctx;
    if (call->reply)
        grpc_stream_abort(call->stream, GRPC_INTERNAL, "the peer sent a second reply");
    grpc_message_free(call->reply);
    call->reply = message;
}

static void on_call_ended(void *ctx, const struct grpc_status *status) {
    static const struct grpc_status no_reply = {GRPC_INTERNAL, "the peer sent no reply",
                                                .known = true};
    struct grpc_call *call = ctx;
    if (status->code == GRPC_OK && !call->reply)
        status = &no_reply;
    call->stream = NULL;
    call->done(call->ctx, status->code == GRPC_OK ? call->reply : NULL, status);
    grpc_call_cancel(call);
}

struct grpc_call *grpc_call(struct grpc_connection *connection, const struct grpc_method *method,
                            const ProtobufCMessage *request, uint64_t timeout_ms,
                            grpc_done_fn *done, void *ctx) {
    static const struct grpc_stream_events events = {on_reply, .on_end = on_call_ended};
    struct grpc_call *call = NEW(struct grpc_call);
    *call = (struct grpc_call){.done = done, .ctx = ctx};
    call->stream = grpc_stream_open(connection, method, timeout_ms, &events, call);
    grpc_stream_send(call->stream, request);
    grpc_stream_finish(call->stream);
    return call;
}
