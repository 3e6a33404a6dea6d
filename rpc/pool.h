/* Links to other servers, dialled when they are first needed and then kept. */
#pragma once

#include "rpc/call.h"

/* Whether a gateway runs its shim in the tasks of a Nomad region. */
enum shim_policy {
    SHIM_PREFERRED,
    SHIM_OFF,
    SHIM_REQUIRED
};

/* Servers of one region, any of which will do. */
struct rpc_destination {
    const char *region;
    const struct strings *addresses;
    SSL_CTX *tls; /* NULL for plain links */
    bool is_nomad;
    const char *tls_server_name; /* NULL or empty for server.<region>.nomad */

    /* For the back end of a Nomad region; the pool reads neither. */
    enum shim_policy shim;
    char *token; /* the gateway's own, or NULL. It follows a file, so copy it to keep it */
};

/* Gets an open peer, valid until the callback returns, or an ERR_UNAVAILABLE. */
typedef void rpc_connected_fn(void *ctx, struct rpc_peer *peer, const struct error *err);

struct rpc_pool *rpc_pool_new(void);
/* Cancel what waits first. Calls and streams on its links fail. */
void rpc_pool_free(struct rpc_pool *pool);
/* Takes a link that is up, or dials every address and takes the first to answer. A Nomad server
 * without a leader is taken only if no other has one. Calls `done` once, unless it is cancelled
 * before. */
struct rpc_connect *rpc_pool_connect(struct rpc_pool *pool,
                                     const struct rpc_destination *destination,
                                     rpc_connected_fn *done, void *ctx);
/* Takes NULL. */
void rpc_connect_cancel(struct rpc_connect *connect);
/* A link that is up, or NULL. Dials nothing. */
struct rpc_peer *rpc_pool_open_link(const struct rpc_pool *pool,
                                    const struct rpc_destination *destination);
/* Whether a link is up; for Nomad, a link to a server that has a leader. Dials nothing. */
bool rpc_pool_is_ready(const struct rpc_pool *pool, const struct rpc_destination *destination);

/* rpc_pool_connect, then rpc_call: the call is sent at most once. */
struct rpc_pool_call *rpc_pool_call(struct rpc_pool *pool,
                                    const struct rpc_destination *destination, const char *method,
                                    json_t *args, uint64_t timeout_ms, rpc_done_fn *done,
                                    void *ctx);
/* Takes NULL. */
void rpc_pool_call_cancel(struct rpc_pool_call *call);
