#include "gateway/cluster/companions.h"

#include "base/id.h"
#include "base/log.h"
#include "base/record.h"
#include "base/text.h"
#include "gateway/cluster/regions.h"
#include "rpc/peer.h"
#include "shim/protocol.h"

struct claim {
    struct rpc_peer *peer;
    char *name; /* NODE/HOST/CERTIFICATE, so that a companion's new link replaces only its own */
    char *peer_key;
    uint64_t serial;
};

struct companions {
    struct tree by_name, by_peer;
    uint64_t last_serial;
};

static char *peer_key(const struct rpc_peer *peer) {
    return xasprintf("%p", (const void *)peer);
}

struct companions *companions_new(void) {
    return NEW(struct companions);
}

void companions_free(struct companions *companions) {
    free(companions);
}

void companions_drop(struct companions *companions, const struct rpc_peer *peer) {
    AUTO_FREE char *key = peer_key(peer);
    struct claim *claim = tree_remove(&companions->by_peer, key);
    if (!claim)
        return;
    tree_remove(&companions->by_name, claim->name);
    free(claim->name);
    free(claim->peer_key);
    free(claim);
}

size_t companions_count(const struct companions *companions) {
    return companions->by_peer.count;
}

struct claims companions_on(const struct companions *companions, const char *node_id) {
    struct claims claims = {0};
    AUTO_FREE char *prefix = xasprintf("%s/", node_id);
    TREE_EACH (each, &companions->by_name, prefix) {
        const struct claim *claim = each->value;
        claims.peers[claims.count++] = claim->peer;
        claims.newest = MAX(claims.newest, claim->serial);
    }
    return claims;
}

static int claim_node(struct companions *companions, struct rpc_peer *peer, const char *node_id,
                      struct error *err) {
    AUTO_FREE char *fingerprint = link_peer_fingerprint(peer->link);
    AUTO_FREE char *name = xasprintf("%s/%s/%s", node_id, peer->remote_host, fingerprint ?: "");
    const struct claim *earlier = tree_get(&companions->by_name, name);
    if (earlier && earlier->peer == peer)
        return 0;
    if (earlier)
        companions_drop(companions, earlier->peer);
    companions_drop(companions, peer);
    if (companions_on(companions, node_id).count == MAX_CLAIMS_PER_NODE)
        return error_set(err, ERR_FULL, "%d companions claim node %s already", MAX_CLAIMS_PER_NODE,
                         node_id);
    struct claim *claim = NEW(struct claim);
    *claim = (struct claim){peer, TAKE(name), peer_key(peer), ++companions->last_serial};
    tree_put(&companions->by_name, claim->name, claim);
    tree_put(&companions->by_peer, claim->peer_key, claim);
    log_debug("the companion at %s claims node %s", peer->remote_host, node_id);
    return 0;
}

static json_t *register_companion(struct call *call, struct error *err) {
    struct server *server = call->server;
    const char *node_id = json_text_at(call->args, "NodeID");
    const struct rpc_destination *region = region_named(server, call->region);
    if (!region || !region->is_nomad)
        return refuse(err, ERR_INVALID,
                      "this server is no gateway to Nomad, so it takes no companion");
    if (!id_is_valid(node_id) || call->caller.is_forwarded)
        return refuse(err, ERR_INVALID,
                      "a companion must name its Nomad node's ID, on its own link");
    if (claim_node(server->companions, call->caller.peer, node_id, err) < 0)
        return NULL;
    json_t *gateways = json_array();
    VIEW_EACH (struct member, member, server->view, "member/")
        json_array_append_new(
            gateways, json_pack("{ss ss}", "ID", member->id, "Address", member->rpc_address));
    return json_pack("{ss so}", "ID", server->id, "Gateways", gateways);
}

const struct endpoint companion_endpoints[] = {
    {
        .method = COMPANION_REGISTER,
        .access = ACCESS_NODE_CERT,
        .is_served_locally = true,
        .read = register_companion,
    },
    {0},
};
