/* The answering side of calls. */
#pragma once

#include "net/channel.h"
#include "rpc/pack.h"

struct rpc_peer;

/* A call that a peer made. It is valid until it is answered or cancelled. */
struct rpc_request {
    struct rpc_peer *peer;
    const char *method;
    json_t *args; /* an object */
    /* Set by a service that answers later: the caller has gone. */
    callback_fn *on_cancel;
    void *ctx;
    struct rpc_request *prev, *next;
};

struct rpc_service {
    /* Must end, now or later, with rpc_reply or rpc_fail. */
    void (*on_call)(void *ctx, struct rpc_request *request);
    bool (*has_stream)(void *ctx, const char *method);
    /* A streaming call: the callback owns `stream`, and borrows the request for the call. */
    void (*on_stream)(void *ctx, const struct rpc_request *request, struct channel *stream);
};

void rpc_reply(struct rpc_request *request, const json_t *body);
void rpc_fail(struct rpc_request *request, const struct error *err);
void rpc_fail_unknown_method(struct rpc_request *request);

/* For rpc_peer. */
void rpc_serve(struct rpc_peer *peer, struct channel *stream);
void rpc_serve_stop(struct rpc_peer *peer);
