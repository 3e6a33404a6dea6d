/* The calling side. The peer must be open. */
#pragma once

#include "rpc/pack.h"
#include "rpc/peer.h"

/* Gets the reply's body, borrowed, or an error. */
typedef void rpc_done_fn(void *ctx, json_t *reply, const struct error *err);

/* Calls `done` once, unless it is cancelled before. A timeout of 10 s or more starts again, up to
 * 10 times, if the link was congested meanwhile. Once the request may have left, the link's
 * failures and the timeout are ERR_UNKNOWN_OUTCOME. */
struct rpc_call *rpc_call(struct rpc_peer *peer, const char *method, const json_t *args,
                          uint64_t timeout_ms, rpc_done_fn *done, void *ctx);
/* Takes NULL. */
void rpc_call_cancel(struct rpc_call *call);

/* Starts a streaming call, which can be written to at once. The first thing to read from it is the
 * peer's acknowledgement. */
struct channel *rpc_open_stream(struct rpc_peer *peer, const char *method, const json_t *args);
/* Returns the acknowledgement's size, 0 if more is needed, or -1 if the peer refused. */
MUST_USE ssize_t rpc_read_stream_ack(struct span data, struct error *err);

/* Reads a streaming call's acknowledgement, and then its messages. Set `unpacker.limit`; zero the
 * rest. */
struct rpc_stream_reader {
    struct unpacker unpacker;
    bool is_acknowledged;
};

/* As unpack_next, but that `*message` stays NULL for the acknowledgement. */
MUST_USE ssize_t rpc_stream_read(struct rpc_stream_reader *reader, struct span data,
                                 json_t **message, struct error *err);
