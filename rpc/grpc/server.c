#include "rpc/grpc/server.h"

#include <utlist.h>

#include "base/text.h"
#include "net/link.h"
#include "net/listener.h"
#include "rpc/grpc/private.h"
#include "rpc/grpc/types.h"

#define MAX_UNREAD_BYTES (256 * KIB) /* of a waiter */

struct grpc_server {
    struct listener *listener;
    const struct grpc_route *routes;
    size_t max_message_bytes;
};

struct grpc_waiter {
    struct grpc_waiters *owner;
    struct grpc_stream *call;
    struct grpc_waiter *prev, *next;
};

static void ignore_end(void *ctx, const struct grpc_status *status) {
}

static const struct grpc_stream_events no_events = {.on_end = ignore_end};

void grpc_listen(struct grpc_stream *call, const struct grpc_stream_events *events, void *ctx) {
    call->events = events;
    call->ctx = ctx;
}

void grpc_respond(struct grpc_stream *call, const struct grpc_status *status) {
    grpc_listen(call, &no_events, NULL);
    if (call->finished)
        return;
    grpc_status_write(status, &call->trailers);
    grpc_stream_pause(call, false); /* or a caller that is stuck sending might never read */
    grpc_stream_finish(call);
}

void grpc_reply(struct grpc_stream *call, const ProtobufCMessage *reply) {
    static const Pb__Empty empty = PB__EMPTY__INIT;
    grpc_stream_send(call, reply ? reply : &empty.base);
    grpc_respond(call, &(struct grpc_status){.code = GRPC_OK});
}

void grpc_refuse(struct grpc_stream *call, const struct error *err) {
    struct grpc_status status = grpc_status_of_error(err);
    grpc_respond(call, &status);
}

static void submit_trailers(struct grpc_stream *call) {
    size_t count = call->trailers.count / 2;
    AUTO_FREE nghttp2_nv *fields = xcalloc(count, sizeof(*fields));
    for (size_t i = 0; i < count; i++)
        fields[i] = grpc_header(call->trailers.items[2 * i], call->trailers.items[2 * i + 1]);
    nghttp2_submit_trailer(call->connection->session, call->id, fields, count);
}

static void on_bad_message(struct grpc_stream *call, enum grpc_code code, const char *message) {
    const struct grpc_stream_events *events = call->events;
    void *ctx = call->ctx;
    struct grpc_status status = {0};
    grpc_status_set(&status, code, "%s", message);
    buf_clear(&call->inbox);
    grpc_respond(call, &status);
    events->on_end(ctx, &status);
}

static void on_first_message(void *ctx, void *message) {
    struct grpc_stream *call = ctx;
    grpc_listen(call, &no_events, NULL);
    if (call->route)
        call->route->handle(call, message);
    else
        on_bad_message(call, GRPC_UNIMPLEMENTED, "the call names no method");
    grpc_message_free(message);
}

static void on_no_message(void *ctx) {
    on_bad_message(ctx, GRPC_INTERNAL, "the call has no request");
}

static void on_request(struct grpc_connection *connection, int32_t id) {
    static const struct grpc_stream_events events = {on_first_message, ignore_end,
                                                     .on_finished = on_no_message};
    const nghttp2_nv headers[] = {grpc_header(":status", "200"),
                                  grpc_header("content-type", "application/grpc")};
    struct grpc_stream *call = grpc_stream_new(connection, &pb__empty__descriptor, &events, NULL);
    call->ctx = call;
    call->id = id;
    nghttp2_session_set_stream_user_data(connection->session, id, call);
    nghttp2_submit_response(connection->session, id, headers, ARRAY_SIZE(headers),
                            &grpc_stream_provider);
}

static void on_header(struct grpc_stream *call, const char *name, const char *value) {
    if (!text_equal(name, ":path"))
        return;
    for (const struct grpc_route *route = call->connection->routes; route->path; route++)
        if (text_equal(route->path, value)) {
            call->route = route;
            call->incoming = route->request;
            return;
        }
    struct grpc_status status = {0};
    grpc_status_set(&status, GRPC_UNIMPLEMENTED, "unknown method %s", value);
    grpc_respond(call, &status);
}

static void on_peer_finished(struct grpc_stream *call) {
    call->peer_finished = true;
    grpc_stream_receive(call, span_of_text(""));
}

static void on_lost(void *ctx, const struct error *err) {
    grpc_connection_close(ctx);
}

static void on_accepted(void *ctx, int fd) {
    static const struct grpc_role role = {nghttp2_session_server_new2,
                                          on_header,
                                          on_peer_finished,
                                          on_bad_message,
                                          on_request,
                                          submit_trailers};
    const struct grpc_server *server = ctx;
    struct grpc_connection *connection =
        grpc_connection_new(link_accept(fd, &(struct link_options){0}), &role,
                            server->max_message_bytes, on_lost, NULL);
    connection->ctx = connection;
    connection->routes = server->routes;
}

struct grpc_server *grpc_server_open(const char *path, const struct grpc_route *routes,
                                     size_t max_message_bytes, struct error *err) {
    struct listener *listener = listener_open_unix(path, err);
    if (!listener)
        return NULL;
    struct grpc_server *server = NEW(struct grpc_server);
    *server = (struct grpc_server){listener, routes, max_message_bytes};
    listener_accept(listener, on_accepted, server);
    return server;
}

void grpc_server_close(struct grpc_server *server) {
    listener_close(server->listener);
    free(server);
}

static void on_waiter_left(void *ctx, const struct grpc_status *status) {
    struct grpc_waiter *waiter = ctx;
    DL_DELETE(waiter->owner->first, waiter);
    free(waiter);
}

void grpc_waiters_add(struct grpc_waiters *waiters, struct grpc_stream *call) {
    static const struct grpc_stream_events events = {.on_end = on_waiter_left};
    struct grpc_waiter *waiter = NEW(struct grpc_waiter);
    *waiter = (struct grpc_waiter){.owner = waiters, .call = call};
    DL_APPEND(waiters->first, waiter);
    grpc_listen(call, &events, waiter);
}

struct grpc_stream *grpc_waiters_take(struct grpc_waiters *waiters) {
    struct grpc_waiter *waiter = waiters->first;
    if (!waiter)
        return NULL;
    struct grpc_stream *call = waiter->call;
    DL_DELETE(waiters->first, waiter);
    free(waiter);
    grpc_listen(call, &no_events, NULL);
    return call;
}

void grpc_waiters_reply(struct grpc_waiters *waiters, const ProtobufCMessage *reply) {
    for (struct grpc_stream *call; (call = grpc_waiters_take(waiters));)
        grpc_reply(call, reply);
}

void grpc_waiters_send(const struct grpc_waiters *waiters, const ProtobufCMessage *message) {
    for (const struct grpc_waiter *waiter = waiters->first; waiter; waiter = waiter->next)
        if (grpc_stream_queued(waiter->call) < MAX_UNREAD_BYTES)
            grpc_stream_send(waiter->call, message);
}
