/* What the files of this folder share. nghttp2's callbacks only take notes and defer the rest, so
 * an owner never runs inside nghttp2. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/vec.h"
#include "rpc/grpc/connection.h"

/* What one end of a connection does differently from the other. */
struct grpc_role {
    int (*new_session)(nghttp2_session **session, const nghttp2_session_callbacks *callbacks,
                       void *connection, const nghttp2_option *option);
    void (*on_header)(struct grpc_stream *stream, const char *name, const char *value);
    void (*on_peer_finished)(struct grpc_stream *stream);
    void (*on_bad_message)(struct grpc_stream *stream, enum grpc_code code, const char *message);
    /* Only on a server. */
    void (*on_request)(struct grpc_connection *connection, int32_t id);
    void (*submit_trailers)(struct grpc_stream *stream);
};

struct grpc_connection {
    const struct grpc_role *role;
    struct channel *channel; /* NULL once broken */
    nghttp2_session *session;
    struct grpc_stream *streams;
    size_t max_message_bytes;
    struct strings headers;          /* names and values, which start each stream */
    const struct grpc_route *routes; /* only on a server */
    bool greeted; /* the peer's settings have come, so it speaks HTTP/2 and accepts us */
    bool released;
    struct error end; /* its code is 0 while new streams can start */
    grpc_lost_fn *lost;
    void *ctx;
    struct deferred step;
};

struct grpc_stream {
    struct grpc_connection *connection;
    int32_t id; /* 0 once nghttp2 has closed the stream */
    const ProtobufCMessageDescriptor *incoming;
    struct buf inbox, outbox;
    size_t uncredited;
    bool has_its_window;
    bool paused, finished, has_sent, drained, ended, released;
    bool peer_finished; /* and the owner has yet to be told */
    struct grpc_status status;
    const struct grpc_route *route; /* only on a server, like the trailers */
    struct strings trailers;
    struct timer deadline;
    struct deferred step;
    const struct grpc_stream_events *events;
    void *ctx;
    struct grpc_stream *prev, *next;
};

static inline nghttp2_nv grpc_header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

/* Takes the channel. */
struct grpc_connection *grpc_connection_new(struct channel *channel, const struct grpc_role *role,
                                            size_t max_message_bytes, grpc_lost_fn *lost,
                                            void *ctx);
/* Call this after anything that gives nghttp2 something to send. */
void grpc_connection_wake(struct grpc_connection *connection);

struct grpc_stream *grpc_stream_new(struct grpc_connection *connection,
                                    const ProtobufCMessageDescriptor *incoming,
                                    const struct grpc_stream_events *events, void *ctx);
/* The source of every stream's DATA frames. */
extern const nghttp2_data_provider grpc_stream_provider;
void grpc_stream_receive(struct grpc_stream *stream, struct span data);
void grpc_stream_resume(struct grpc_stream *stream);
/* Ends the stream with its current status, after delivering the messages received. */
void grpc_stream_end(struct grpc_stream *stream);
/* The same with the given status, unless the stream has already ended. */
void grpc_stream_fail(struct grpc_stream *stream, enum grpc_code code, const char *message);
/* Ends the stream at once, and drops undelivered messages. */
void grpc_stream_abort(struct grpc_stream *stream, enum grpc_code code, const char *message);
