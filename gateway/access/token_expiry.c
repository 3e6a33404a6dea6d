#include "gateway/access/token_expiry.h"

#include "base/clock.h"
#include "gateway/cluster/leader_lock.h"
#include "store/reconciler.h"

struct token_expiry {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watch;
};

static bool begin(void *ctx, struct txn *txn) {
    const struct token_expiry *expiry = ctx;
    return leader_lock_fence(expiry->server, txn);
}

static uint64_t collect(void *ctx, const char *accessor_id, struct txn *txn) {
    const struct token_expiry *expiry = ctx;
    const struct token *token = view_token(expiry->server->view, accessor_id);
    int64_t due_ns, now_ns = clock_settled_ns();
    /* A copied token is deleted when its original is. */
    if (!token || !token->expiration_time_ns || *token->origin ||
        __builtin_add_overflow(token->expiration_time_ns, expiry->server->config->gc_threshold_ns,
                               &due_ns))
        return RECONCILE_NEVER;
    if (due_ns > now_ns) /* within the hour, since the settled clock may catch up with a jump */
        return (uint64_t)MIN(due_ns - now_ns, HOUR_NS) / MILLISECOND_NS + 1;
    txn_delete(txn, &token_table, token);
    return RECONCILE_NEVER;
}

static void on_token_changed(void *ctx, const void *before, const void *after) {
    struct token_expiry *expiry = ctx;
    const struct token *token = view_changed_record(before, after);
    if (token->expiration_time_ns)
        reconciler_add(expiry->reconciler, token->accessor_id);
}

struct token_expiry *token_expiry_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = collect};
    struct token_expiry *expiry = NEW(struct token_expiry);
    expiry->server = server;
    expiry->reconciler = reconciler_new(server->view, &rules, expiry);
    expiry->watch = view_watch(server->view, &token_table, on_token_changed, expiry);
    VIEW_EACH (struct token, token, server->view, "token/")
        on_token_changed(expiry, NULL, token);
    return expiry;
}

void token_expiry_stop(struct token_expiry *expiry) {
    view_watch_cancel(expiry->watch);
    reconciler_free(expiry->reconciler);
    free(expiry);
}
