#include "gateway/session/sweeper.h"

#include "base/clock.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/session/history.h"
#include "gateway/session/keeper.h"
#include "store/reconciler.h"

#define GATEWAY_GRACE_MS 10000

struct session_sweeper {
    struct server *server;
    struct reconciler *losses;
    struct history *history;
    struct view_watch *sessions, *nodes, *members;
    struct tree deadlines; /* loop times (uint64_t), by the ID of a session with no gateway */
};

static bool begin(void *ctx, struct txn *txn) {
    const struct session_sweeper *sweeper = ctx;
    return leader_lock_fence(sweeper->server, txn);
}

static void judge_on_node(const struct server *server, const struct session_info *info,
                          struct txn *txn) {
    const struct node *node = view_node(server->view, info->node_id);
    if ((node && node->status != NODE_DOWN) || view_node_link(server->view, info->node_id))
        return;
    txn_depend(txn, &node_link_table, &(struct node_link){.node_id = info->node_id});
    session_mark_lost(server, info, "its node is down", txn);
}

/* A shim waits for its next keeper, and a gateway that only lost its lease is soon a member again.
 */
static uint64_t grace_ms(const struct server *server, const struct session_info *info) {
    return info->has_shim ? shim_patience_ms(server)
                          : (uint64_t)MIN(GATEWAY_GRACE_MS,
                                          server->config->heartbeat_grace_ns / MILLISECOND_NS);
}

static uint64_t judge_without_gateway(struct session_sweeper *sweeper,
                                      const struct session_info *info, struct txn *txn) {
    struct server *server = sweeper->server;
    uint64_t now_ms = loop_now_ms(), *deadline_ms = tree_get(&sweeper->deadlines, info->id);
    if (!deadline_ms) {
        deadline_ms = NEW(uint64_t);
        *deadline_ms = now_ms + grace_ms(server, info);
        tree_put(&sweeper->deadlines, info->id, deadline_ms);
        struct backend *backend = backend_of(server, info->region);
        if (info->has_shim && backend && backend->ops->recover && server->keeper &&
            !keeper_find(server->keeper, info->id))
            backend->ops->recover(backend, info);
    }
    if (*deadline_ms > now_ms)
        return *deadline_ms - now_ms;
    txn_depend(txn, &member_table, &(struct member){.id = info->keeper_id});
    session_mark_lost(server, info, "the gateway that ran it is gone", txn);
    return RECONCILE_NEVER;
}

static uint64_t judge_session(void *ctx, const char *id, struct txn *txn) {
    struct session_sweeper *sweeper = ctx;
    const struct session_info *info = view_session(sweeper->server->view, id);
    bool is_live = info && session_is_live(info);
    if (is_live && info->is_in_nomad && !view_member(sweeper->server->view, info->keeper_id))
        return judge_without_gateway(sweeper, info, txn);
    free(tree_remove(&sweeper->deadlines, id));
    if (is_live && !info->is_in_nomad)
        judge_on_node(sweeper->server, info, txn);
    return RECONCILE_NEVER;
}

static void on_session_changed(void *ctx, const void *before, const void *after) {
    struct session_sweeper *sweeper = ctx;
    const struct session_info *info = after;
    if (info && session_is_live(info))
        reconciler_add(sweeper->losses, info->id);
}

static void reconsider_sessions_of(struct session_sweeper *sweeper, const char *node_id) {
    AUTO_FREE char *prefix = xasprintf("session-by-node/%s/", node_id);
    VIEW_EACH (struct session_info, info, sweeper->server->view, prefix)
        reconciler_add(sweeper->losses, info->id);
}

static void on_node_changed(void *ctx, const void *before, const void *after) {
    const struct node *node = view_changed_record(before, after);
    if (!after || node->status == NODE_DOWN)
        reconsider_sessions_of(ctx, node->id);
}

static void on_member_changed(void *ctx, const void *before, const void *after) {
    reconsider_sessions_of(ctx, "nomad");
}

struct session_sweeper *session_sweeper_start(struct server *server) {
    static const struct reconciler_rules losses = {.begin = begin, .look = judge_session};
    struct session_sweeper *sweeper = NEW(struct session_sweeper);
    sweeper->server = server;
    sweeper->losses = reconciler_new(server->view, &losses, sweeper);
    sweeper->history = history_start(server);
    sweeper->sessions = view_watch(server->view, &session_table, on_session_changed, sweeper);
    sweeper->nodes = view_watch(server->view, &node_table, on_node_changed, sweeper);
    sweeper->members = view_watch(server->view, &member_table, on_member_changed, sweeper);
    VIEW_EACH (struct session_info, info, server->view, "session-by-node/")
        on_session_changed(sweeper, NULL, info);
    return sweeper;
}

void session_sweeper_stop(struct session_sweeper *sweeper) {
    view_watch_cancel(sweeper->sessions);
    view_watch_cancel(sweeper->nodes);
    view_watch_cancel(sweeper->members);
    reconciler_free(sweeper->losses);
    history_stop(sweeper->history);
    tree_clear(&sweeper->deadlines, free);
    free(sweeper);
}
