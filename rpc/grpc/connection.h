/* gRPC on a channel: what is the same at both ends of a connection and of a stream of messages.
 * client.h and server.h make both. Events come from the loop, and may call anything here. */
#pragma once

#include "net/channel.h"
#include "rpc/grpc/message.h"
#include "rpc/grpc/status.h"

struct grpc_connection;
struct grpc_stream;

/* Called once, when the connection stops taking new calls. The owner must still close it. */
typedef void grpc_lost_fn(void *ctx, const struct error *err);
/* Releases the connection. Its channel is closed when the last stream has ended. Takes NULL. */
void grpc_connection_close(struct grpc_connection *connection);

struct grpc_stream_events {
    /* Hands over the message, for grpc_message_free. */
    void (*on_message)(void *ctx, void *message);
    /* The last event, after all messages. The stream is gone: do not cancel it. */
    void (*on_end)(void *ctx, const struct grpc_status *status);
    /* Optional: what was queued has gone out. */
    void (*on_drained)(void *ctx);
    /* Optional, and only on a server: the caller has sent its last message. */
    void (*on_finished)(void *ctx);
};

/* Queues a copy, without limit: the sender bounds itself by grpc_stream_queued. */
void grpc_stream_send(struct grpc_stream *stream, const ProtobufCMessage *message);
size_t grpc_stream_queued(const struct grpc_stream *stream);
/* No message follows those that are queued. The peer may still send. */
void grpc_stream_finish(struct grpc_stream *stream);
/* Before the first message comes: lets the peer send little ahead, as a terminal needs. */
void grpc_stream_keep_narrow(struct grpc_stream *stream);
/* Holds back messages and the end behind them, but not a deadline. The peer soon has to wait; other
 * streams do not. */
void grpc_stream_pause(struct grpc_stream *stream, bool paused);
/* Tells the peer, and releases the stream; no event follows. Takes NULL. */
void grpc_stream_cancel(struct grpc_stream *stream);
