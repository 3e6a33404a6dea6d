/* A node's one link to a server: dials, registers, and dials again when it is lost. */
#pragma once

#include "node/alloc/runner.h"
#include "rpc/peer.h"

struct uplink_events {
    struct rpc_service service;
    /* The link is open. Answer with uplink_register. */
    void (*list_sessions)(void *ctx);
    /* The node is registered; the peer is valid until on_lost. */
    void (*on_linked)(void *ctx, struct rpc_peer *peer);
    void (*on_lost)(void *ctx);
};

MUST_USE struct uplink *uplink_start(const struct node_config *config, const struct runner *runner,
                                     const struct uplink_events *events, void *ctx,
                                     struct error *err);
/* Does nothing if the link that asked has been lost meanwhile. */
void uplink_register(struct uplink *uplink, json_t *session_ids);
/* Drops the link, if its server has been told the sessions already. May call on_lost. */
void uplink_register_again(struct uplink *uplink, const struct error *why);
/* The node's description has changed. */
void uplink_update(struct uplink *uplink);
/* Takes NULL. on_lost is not called. */
void uplink_stop(struct uplink *uplink);
