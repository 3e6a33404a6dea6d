/* Connections to the HTTP API of a region's Nomad servers. Each takes only so many from one
 * address, which the gateway is, so they are kept, spread over the servers, and shared among
 * accounts. */
#pragma once

#include "base/quota.h"
#include "gateway/core/config.h"
#include "gateway/core/principal.h"

/* Each has its own part of the connections, so that calls which last cannot crowd out the others.
 */
enum http_use {
    HTTP_USE_BRIEF,
    HTTP_USE_BLOCKING,
    HTTP_USE_STREAM,
    HTTP_USE_COUNT
};

/* Gets an open connection, or an error if nothing was sent. ERR_UNSUPPORTED says that the API has
 * never been reached. */
typedef void http_claimed_fn(void *ctx, struct channel *link, const struct error *err);

/* Set the first four; zero the rest. */
struct http_claim {
    struct account account;
    enum http_use use;
    http_claimed_fn *done;
    void *ctx;

    const char *host; /* once it has a connection: for the Host header */
    bool is_reused;   /* likewise: Nomad may have closed it a moment ago */
    struct http_pool *pool;
    struct http_claim *prev, *next; /* while it waits */
    struct pooled_link *link;
    struct charge charge, strangers_charge;
    struct timer patience;
};

/* Borrows both. */
struct http_pool *http_pool_new(const struct remote_region *config,
                                const struct rpc_destination *servers);
/* Release all claims first. */
void http_pool_free(struct http_pool *pool);
/* Whether a server is known to answer. Looks again at those that are not, in the background. */
bool http_pool_is_up(struct http_pool *pool);
/* Fails if http_servers is set, and none of them is up. */
MUST_USE int http_pool_check(struct http_pool *pool, struct error *err);

/* Calls `done` once and later, unless the claim is released before. Only a brief one waits
 * for room; the others get ERR_FULL. */
void http_claim_start(struct http_claim *claim, struct http_pool *pool);
/* Gives the connection back, or closes it. Safe twice, and the claim may be started again. */
void http_claim_release(struct http_claim *claim, bool is_reusable);
