/* The server half of an agent. */
#pragma once

#include "base/tree.h"
#include "gateway/access/accounts.h"
#include "gateway/core/config.h"
#include "stream/bridge.h"

struct server {
    const struct server_config *config;
    char *id;                                     /* new at each start */
    struct address http, rpc;                     /* as listened on */
    struct address http_advertise, rpc_advertise; /* as others reach them */
    struct accounts accounts;
    struct disk_space *disk_space;
    struct view *view;
    struct leader *leader;
    struct node_links *node_links;
    struct tree legacy_links; /* see gateway/backend/orch/node_rpc.c */
    struct acl_cache *acls;
    struct http_api *http_api;
    struct rpc_api *rpc_api;
    struct arrival *arrivals; /* streams that are not bridged yet */
    struct resumer *resumers;
    struct bridges bridges;
    struct rpc_pool *pool;
    struct tree regions; /* see gateway/cluster/regions.h */
    SSL_CTX *dial_tls;
    struct membership *membership;
    struct store_partition *store_partition;
    struct keeper *keeper;
    struct volume_worker *volume_worker;
    struct audit *audit;
    struct recordings *recordings;
    struct metrics *metrics;
};

/* Calls `ready` once: when it serves, or with the reason why it cannot. Stop it in either case. */
struct server *server_start(const struct server_config *config,
                            void (*ready)(void *ctx, const struct error *err), void *ctx);
/* Frees the server, then calls `done`. */
void server_stop(struct server *server, callback_fn *done, void *ctx);

/* Makes one call from inside the agent, with a management token's rights, and logs a failure. Takes
 * `args`. */
void server_call(struct server *server, const char *method, json_t *args);
