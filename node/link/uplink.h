/* A node's one link to a server: dials, registers, and dials again when it is lost. */
#pragma once

#include "node/alloc/runner.h"
#include "rpc/peer.h"

struct uplink_events {
    struct rpc_service service;
    /* Adds to the arguments with which the node registers. */
    void (*describe)(void *ctx, json_t *registration);
    /* The node is registered; the peer is valid until on_lost. */
    void (*on_linked)(void *ctx, struct rpc_peer *peer);
    void (*on_lost)(void *ctx);
};

MUST_USE struct uplink *uplink_start(const struct node_config *config, const struct runner *runner,
                                     const struct uplink_events *events, void *ctx,
                                     struct error *err);
/* The node's description has changed. */
void uplink_update(struct uplink *uplink);
/* Takes NULL. on_lost is not called. */
void uplink_stop(struct uplink *uplink);
