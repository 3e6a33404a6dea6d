#include "gateway/cluster/node_links.h"

#include "base/text.h"
#include "rpc/peer.h"
#include "store/reconciler.h"
#include "store/tables.h"

#define FULL_STORE_CHECK_MS 500

struct node_links {
    struct server *server;
    struct tree peers;    /* by node ID */
    struct tree node_ids; /* by peer_key */
    struct reconciler *mirror;
    struct view_watch *watch;
    struct tree awaiting_room; /* some of `peers` */
    struct timer room_check;
};

static char *peer_key(const struct rpc_peer *peer) {
    return xasprintf("%p", (const void *)peer);
}

static uint64_t mirror_link(void *ctx, const char *node_id, struct txn *txn) {
    const struct node_links *links = ctx;
    const struct node_link *stored = view_node_link(links->server->view, node_id);
    bool stored_here = stored && text_equal(stored->server_id, links->server->id);
    bool linked_here = node_links_peer(links, node_id);
    if (linked_here && !stored_here)
        txn_put(txn, &node_link_table,
                &(struct node_link){.node_id = (char *)node_id, .server_id = links->server->id});
    else if (stored_here && !linked_here)
        txn_delete(txn, &node_link_table, stored);
    return RECONCILE_NEVER;
}

/* A lost lease takes the records of links that are still up. A record that another server has
 * replaced is left alone: that server's link is newer, and the one here will fall silent. */
static void on_stored_link_changed(void *ctx, const void *before, const void *after) {
    struct node_links *links = ctx;
    const struct node_link *gone = after ? NULL : before;
    if (gone && node_links_peer(links, gone->node_id))
        reconciler_add(links->mirror, gone->node_id);
}

struct node_links *node_links_new(struct server *server) {
    static const struct reconciler_rules rules = {.look = mirror_link};
    struct node_links *links = NEW(struct node_links);
    links->server = server;
    links->mirror = reconciler_new(server->view, &rules, links);
    links->watch = view_watch(server->view, &node_link_table, on_stored_link_changed, links);
    return links;
}

void node_links_free(struct node_links *links) {
    if (!links)
        return;
    view_watch_cancel(links->watch);
    reconciler_free(links->mirror);
    timer_stop(&links->room_check);
    tree_clear(&links->awaiting_room, NULL);
    tree_clear(&links->peers, NULL);
    tree_clear(&links->node_ids, free);
    free(links);
}

void node_links_bind(struct node_links *links, const char *node_id, struct rpc_peer *peer) {
    char *id = xstrdup(node_id);
    node_links_drop(links, peer);
    node_links_drop(links, node_links_peer(links, id));
    AUTO_FREE char *key = peer_key(peer);
    tree_put(&links->node_ids, key, id);
    tree_put(&links->peers, id, peer);
    reconciler_add(links->mirror, id);
}

void node_links_drop(struct node_links *links, const struct rpc_peer *peer) {
    AUTO_FREE char *key = peer_key(peer);
    AUTO_FREE char *node_id = tree_remove(&links->node_ids, key);
    if (!node_id)
        return;
    tree_remove(&links->peers, node_id);
    tree_remove(&links->awaiting_room, node_id);
    reconciler_add(links->mirror, node_id);
}

static void check_room(void *ctx) {
    struct node_links *links = ctx;
    if (view_is_full(links->server->view)) {
        timer_start(&links->room_check, FULL_STORE_CHECK_MS, check_room, links);
        return;
    }
    for (struct rpc_peer *peer; (peer = tree_any(&links->awaiting_room));) {
        tree_remove(&links->awaiting_room, node_links_node_id(links, peer));
        rpc_peer_fail(peer, ERR_CONFLICT, "its node must register again, now that etcd has room");
    }
}

void node_links_cut_once_store_has_room(struct node_links *links, const char *node_id) {
    tree_put(&links->awaiting_room, node_id, node_links_peer(links, node_id));
    timer_start(&links->room_check, FULL_STORE_CHECK_MS, check_room, links);
}

struct rpc_peer *node_links_peer(const struct node_links *links, const char *node_id) {
    return tree_get(&links->peers, node_id);
}

const char *node_links_node_id(const struct node_links *links, const struct rpc_peer *peer) {
    AUTO_FREE char *key = peer_key(peer);
    return tree_get(&links->node_ids, key);
}
