#include "gateway/scheduler/liveness.h"

#include "base/clock.h"
#include "base/log.h"
#include "gateway/cluster/leader_lock.h"
#include "store/reconciler.h"

struct liveness {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *nodes, *links;
    struct tree deadlines; /* loop times (uint64_t), by the ID of a ready node with no link */
};

static bool begin(void *ctx, struct txn *txn) {
    const struct liveness *liveness = ctx;
    return leader_lock_fence(liveness->server, txn);
}

static uint64_t grace_left_ms(struct liveness *liveness, const char *node_id) {
    uint64_t now_ms = loop_now_ms(), *deadline_ms = tree_get(&liveness->deadlines, node_id);
    if (!deadline_ms) {
        deadline_ms = NEW(uint64_t);
        *deadline_ms = now_ms + liveness->server->config->heartbeat_grace_ns / MILLISECOND_NS;
        tree_put(&liveness->deadlines, node_id, deadline_ms);
    }
    return *deadline_ms - MIN(now_ms, *deadline_ms);
}

static uint64_t judge_node(void *ctx, const char *node_id, struct txn *txn) {
    struct liveness *liveness = ctx;
    const struct node *node = view_node(liveness->server->view, node_id);
    bool linked = view_node_link(liveness->server->view, node_id);
    /* A node can be down and linked if it came back while it was being marked. */
    enum node_status status = linked ? NODE_READY : NODE_DOWN;
    if (!node || node->status == status)
        return RECONCILE_NEVER;
    uint64_t left_ms = linked ? 0 : grace_left_ms(liveness, node_id);
    if (left_ms)
        return left_ms;
    struct node judged = *node;
    judged.status = status;
    judged.status_updated_at = clock_now_ns() / SECOND_NS;
    txn_put(txn, &node_table, &judged);
    txn_depend(txn, &node_link_table, &(struct node_link){.node_id = node->id});
    return RECONCILE_NEVER;
}

static void reconsider(struct liveness *liveness, const char *node_id) {
    free(tree_remove(&liveness->deadlines, node_id));
    reconciler_add(liveness->reconciler, node_id);
}

static void on_node_changed(void *ctx, const void *before, const void *after) {
    const struct node *old = before, *node = view_changed_record(before, after);
    if (old && old->status == NODE_READY && node->status == NODE_DOWN)
        log_warn("node %s (%s) is down", node->name, node->id);
    reconsider(ctx, node->id);
}

static void on_link_changed(void *ctx, const void *before, const void *after) {
    const struct node_link *link = view_changed_record(before, after);
    reconsider(ctx, link->node_id);
}

struct liveness *liveness_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = judge_node};
    struct liveness *liveness = NEW(struct liveness);
    liveness->server = server;
    liveness->reconciler = reconciler_new(server->view, &rules, liveness);
    liveness->nodes = view_watch(server->view, &node_table, on_node_changed, liveness);
    liveness->links = view_watch(server->view, &node_link_table, on_link_changed, liveness);
    VIEW_EACH (struct node, node, server->view, "node/")
        reconsider(liveness, node->id);
    return liveness;
}

void liveness_stop(struct liveness *liveness) {
    view_watch_cancel(liveness->nodes);
    view_watch_cancel(liveness->links);
    reconciler_free(liveness->reconciler);
    tree_clear(&liveness->deadlines, free);
    free(liveness);
}
