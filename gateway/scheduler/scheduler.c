#include "gateway/scheduler/scheduler.h"

#include "base/clock.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/scheduler/rollout.h"
#include "store/reconciler.h"

enum {
    WATCHED_TABLES = 9
};

/* A subject is "<namespace>/<job ID>". */
struct scheduler {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watches[WATCHED_TABLES];
    struct loads loads;
    struct tree want_nodes; /* the subjects that a change to any node may concern */
    struct tree want_room;  /* those of them that wait for a place */
    int64_t node_return_ns, began_ns;
};

static bool begin(void *ctx, struct txn *txn) {
    struct scheduler *scheduler = ctx;
    loads_forget_plans(&scheduler->loads);
    return leader_lock_fence(scheduler->server, txn);
}

static void run_steps(struct plan *plan, int64_t gc_threshold_ns) {
    size_t earlier_writes = txn_write_count(plan->txn);
    if (plan_follow_nodes(plan))
        return;
    plan_stop_unwanted(plan);
    plan_update_in_place(plan);
    plan_fill_slots(plan);
    plan_complete_evaluations(plan);
    if (txn_write_count(plan->txn) == earlier_writes)
        plan_judge_deployments(plan);
    if (txn_write_count(plan->txn) == earlier_writes)
        plan_collect_garbage(plan, gc_threshold_ns);
}

static void set_member(struct tree *set, const char *subject, bool is_member) {
    if (is_member)
        tree_put(set, subject, NULL);
    else
        tree_remove(set, subject);
}

static uint64_t reconcile_job(void *ctx, const char *subject, struct txn *txn) {
    struct scheduler *scheduler = ctx;
    AUTO_FREE char *namespace = xstrndup(subject, strcspn(subject, "/"));
    CLEANUP(plan_deinit)
    struct plan plan = {
        .view = scheduler->server->view,
        .txn = txn,
        .loads = &scheduler->loads,
        .namespace = namespace,
        .job_id = subject + strlen(namespace) + 1,
        .now_ns = clock_now_ns(),
        .settled_ns = clock_settled_ns(),
        .node_return_ns = scheduler->node_return_ns,
        .began_ns = scheduler->began_ns,
    };
    plan_init(&plan);
    run_steps(&plan, scheduler->server->config->gc_threshold_ns);
    bool wants_room = plan.failures.count || plan.awaits_release;
    set_member(&scheduler->want_room, subject, wants_room);
    set_member(&scheduler->want_nodes, subject,
               wants_room || (plan.job && job_is_per_node(plan.job) && !plan.job->stop));
    if (plan.next_pass_ns == INT64_MAX)
        return RECONCILE_NEVER;
    return (uint64_t)(plan.next_pass_ns - plan.now_ns) / MILLISECOND_NS + 1;
}

static void add_job(struct scheduler *scheduler, const char *namespace, const char *id) {
    AUTO_FREE char *subject = xasprintf("%s/%s", namespace, id);
    reconciler_add(scheduler->reconciler, subject);
}

static void on_job_changed(void *ctx, const void *before, const void *after) {
    const struct job *job = view_changed_record(before, after);
    add_job(ctx, job->namespace, job->id);
}

static void on_evaluation_changed(void *ctx, const void *before, const void *after) {
    const struct evaluation *evaluation = view_changed_record(before, after);
    add_job(ctx, evaluation->namespace, evaluation->job_id);
}

static void add_jobs(const struct scheduler *scheduler, const struct tree *subjects) {
    TREE_EACH (subject, subjects, "")
        reconciler_add(scheduler->reconciler, subject->key);
}

static void on_supply_changed(void *ctx, const void *before, const void *after) {
    const struct scheduler *scheduler = ctx;
    add_jobs(scheduler, &scheduler->want_nodes);
}

/* Most changes are a node's reports of progress, which decide nothing. */
static bool decides_something(const struct alloc *old, const struct alloc *alloc) {
    return old->desired != alloc->desired || alloc_is_finished(old) != alloc_is_finished(alloc) ||
           old->running_since_ns != alloc->running_since_ns ||
           old->passing_since_ns != alloc->passing_since_ns ||
           alloc_is_proven(old) != alloc_is_proven(alloc);
}

static void on_alloc_changed(void *ctx, const void *before, const void *after) {
    struct scheduler *scheduler = ctx;
    const struct alloc *old = before, *alloc = view_changed_record(before, after);
    loads_update(&scheduler->loads, scheduler->server->view, before, after);
    if (old && alloc_holds_resources(old) &&
        (!after || !alloc_holds_resources(alloc) || (alloc_is_live(old) && !alloc_is_live(alloc))))
        add_jobs(scheduler, &scheduler->want_room);
    if (!before || !after || decides_something(old, alloc))
        add_job(scheduler, alloc->namespace, alloc->job_id);
}

static void on_node_changed(void *ctx, const void *before, const void *after) {
    struct scheduler *scheduler = ctx;
    const struct node *old = before, *node = view_changed_record(before, after);
    bool is_ready = after && node->status == NODE_READY;
    bool has_returned = is_ready && old && old->status != NODE_READY;
    add_jobs(scheduler, &scheduler->want_nodes);
    if (has_returned)
        scheduler->node_return_ns = clock_now_ns();
    if (is_ready && !has_returned && !node->drain && !(old && old->drain))
        return;
    AUTO_FREE char *allocs = allocs_of_node(node->id);
    VIEW_EACH (struct alloc, alloc, scheduler->server->view, allocs)
        add_job(scheduler, alloc->namespace, alloc->job_id);
}

static const struct {
    const struct table *table;
    view_change_fn *changed;
} watched[WATCHED_TABLES] = {
    {&job_table, on_job_changed},          {&job_version_table, on_job_changed},
    {&alloc_table, on_alloc_changed},      {&evaluation_table, on_evaluation_changed},
    {&node_table, on_node_changed},        {&host_volume_table, on_supply_changed},
    {&namespace_table, on_supply_changed}, {&csi_volume_table, on_supply_changed},
    {&csi_claim_table, on_supply_changed},
};

struct scheduler *scheduler_start(struct server *server) {
    static const struct reconciler_rules rules = {.begin = begin, .look = reconcile_job};
    struct scheduler *scheduler = NEW(struct scheduler);
    scheduler->server = server;
    scheduler->began_ns = clock_now_ns();
    scheduler->reconciler = reconciler_new(server->view, &rules, scheduler);
    for (size_t i = 0; i < WATCHED_TABLES; i++) {
        const struct table *table = watched[i].table;
        scheduler->watches[i] = view_watch(server->view, table, watched[i].changed, scheduler);
        AUTO_FREE char *prefix = xasprintf("%s/", table->name);
        VIEW_EACH (void, record, server->view, prefix)
            watched[i].changed(scheduler, NULL, record);
    }
    return scheduler;
}

void scheduler_stop(struct scheduler *scheduler) {
    for (size_t i = 0; i < WATCHED_TABLES; i++)
        view_watch_cancel(scheduler->watches[i]);
    reconciler_free(scheduler->reconciler);
    loads_clear(&scheduler->loads);
    tree_clear(&scheduler->want_nodes, NULL);
    tree_clear(&scheduler->want_room, NULL);
    free(scheduler);
}
