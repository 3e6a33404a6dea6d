/* The calling end of gRPC. It neither reconnects nor repeats a call: its owner knows when to. */
#pragma once

#include "net/link.h"
#include "rpc/grpc/connection.h"

struct grpc_client_options {
    size_t max_message_bytes;    /* of what it receives */
    const char *const *metadata; /* for every call: names and values, then NULL. May be NULL. */
    grpc_lost_fn *lost;          /* may be NULL */
    void *ctx;
};

/* Calls can start at once; their deadlines bound the time to connect. `tls` is NULL for TCP. */
struct grpc_connection *grpc_dial(const struct address *address, SSL_CTX *tls,
                                  const struct grpc_client_options *options);
MUST_USE struct grpc_connection *
grpc_dial_unix(const char *path, const struct grpc_client_options *options, struct error *err);

struct grpc_method {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *reply;
};

/* A call with a stream of messages in either direction. A `timeout_ms` of 0 sets no deadline. */
struct grpc_stream *grpc_stream_open(struct grpc_connection *connection,
                                     const struct grpc_method *method, uint64_t timeout_ms,
                                     const struct grpc_stream_events *events, void *ctx);

/* `reply` is borrowed, and NULL unless the status is GRPC_OK. */
typedef void grpc_done_fn(void *ctx, const void *reply, const struct grpc_status *status);
/* One request and one reply. Calls `done` once, unless it is cancelled before. */
struct grpc_call *grpc_call(struct grpc_connection *connection, const struct grpc_method *method,
                            const ProtobufCMessage *request, uint64_t timeout_ms,
                            grpc_done_fn *done, void *ctx);
/* Takes NULL. */
void grpc_call_cancel(struct grpc_call *call);
