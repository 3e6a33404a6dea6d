/* The answering end of gRPC, on a Unix socket. Whoever can reach the socket is trusted. */
#pragma once

#include "rpc/grpc/connection.h"

/* Gets a call with its first message, which is borrowed. It answers before it returns, or else
 * keeps the call with grpc_listen or grpc_waiters_add. */
typedef void grpc_handler_fn(struct grpc_stream *call, const void *request);

/* A table ends with a zeroed row. */
struct grpc_route {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request;
    grpc_handler_fn *handle;
};

MUST_USE struct grpc_server *grpc_server_open(const char *path, const struct grpc_route *routes,
                                              size_t max_message_bytes, struct error *err);
/* Takes no new connections; those that are open go on. The caller removes the file. */
void grpc_server_close(struct grpc_server *server);

/* `on_end` comes only if the call is cancelled or broken. Without `on_message`, further messages
 * are dropped. */
void grpc_listen(struct grpc_stream *call, const struct grpc_stream_events *events, void *ctx);

/* Each ends the call after the messages that are queued, and releases it: no event follows. */
void grpc_respond(struct grpc_stream *call, const struct grpc_status *status);
void grpc_reply(struct grpc_stream *call,
                const ProtobufCMessage *reply); /* NULL for an empty one */
void grpc_refuse(struct grpc_stream *call, const struct error *err);

/* Calls that wait for the same thing. Starts zeroed. A cancelled call removes itself. */
struct grpc_waiters {
    struct grpc_waiter *first;
};

void grpc_waiters_add(struct grpc_waiters *waiters, struct grpc_stream *call);
/* Removes a waiting call, which must then be answered. NULL if none is left. */
struct grpc_stream *grpc_waiters_take(struct grpc_waiters *waiters);
/* grpc_reply to all. */
void grpc_waiters_reply(struct grpc_waiters *waiters, const ProtobufCMessage *reply);
/* Sends to all calls, which go on waiting. A caller that has stopped reading misses the message. */
void grpc_waiters_send(const struct grpc_waiters *waiters, const ProtobufCMessage *message);
