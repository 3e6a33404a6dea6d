#include "gateway/scheduler/drainer.h"

#include "base/clock.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/scheduler/submit.h"
#include "store/reconciler.h"

struct drainer {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *nodes, *allocs;
};

static bool begin(void *ctx, struct txn *txn) {
    const struct drainer *drainer = ctx;
    return leader_lock_fence(drainer->server, txn);
}

/* Adds those of the node's allocations that are, or are not, of system jobs, and may still run. */
static void list_remaining(struct view *view, const char *node_id, bool of_system_jobs,
                           struct vec *allocs) {
    AUTO_FREE char *prefix = allocs_of_node(node_id);
    VIEW_EACH (struct alloc, alloc, view, prefix) {
        const struct job *job = view_job_of(view, alloc);
        if (alloc_holds_resources(alloc) && (job && job->kind == JOB_SYSTEM) == of_system_jobs)
            vec_push(allocs, (void *)alloc);
    }
}

/* System jobs go last, even past the deadline: the others may need them, as for their volumes. */
static uint64_t drain_node(void *ctx, const char *node_id, struct txn *txn) {
    struct view *view = ((struct drainer *)ctx)->server->view;
    const struct node *node = view_node(view, node_id);
    if (!node || !node->drain)
        return RECONCILE_NEVER;
    CLEANUP(vec_clear) struct vec remaining = {0};
    list_remaining(view, node_id, false, &remaining);
    int64_t force_at_ns = node->drain->force_at_ns, left_ns = force_at_ns - clock_now_ns();
    if (remaining.count && (!force_at_ns || left_ns > 0))
        return force_at_ns ? (uint64_t)left_ns / MILLISECOND_NS + 1 : RECONCILE_NEVER;
    if (!remaining.count && !node->drain->ignores_system_jobs)
        list_remaining(view, node_id, true, &remaining);
    txn_depend(txn, &node_table, node);
    VEC_EACH (const struct alloc, alloc, &remaining)
        if (alloc->desired == DESIRED_RUN && txn_ops_left(txn))
            alloc_order_stop(txn, alloc, DRAINED);
    struct node drained = *node; /* borrows */
    drained.drain = NULL;
    if (!remaining.count)
        txn_put(txn, &node_table, &drained);
    return RECONCILE_NEVER;
}

static void consider(const struct drainer *drainer, const struct node *node) {
    if (node && node->drain)
        reconciler_add(drainer->reconciler, node->id);
}

static void on_node_changed(void *ctx, const void *before, const void *after) {
    consider(ctx, after);
}

static void on_alloc_changed(void *ctx, const void *before, const void *after) {
    const struct drainer *drainer = ctx;
    const struct alloc *alloc = view_changed_record(before, after);
    consider(drainer, view_node(drainer->server->view, alloc->node_id));
}

struct drainer *drainer_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = drain_node};
    struct drainer *drainer = NEW(struct drainer);
    drainer->server = server;
    drainer->reconciler = reconciler_new(server->view, &rules, drainer);
    drainer->nodes = view_watch(server->view, &node_table, on_node_changed, drainer);
    drainer->allocs = view_watch(server->view, &alloc_table, on_alloc_changed, drainer);
    VIEW_EACH (struct node, node, server->view, "node/")
        consider(drainer, node);
    return drainer;
}

void drainer_stop(struct drainer *drainer) {
    view_watch_cancel(drainer->nodes);
    view_watch_cancel(drainer->allocs);
    reconciler_free(drainer->reconciler);
    free(drainer);
}
