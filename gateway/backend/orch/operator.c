/* Calls that concern the region's whole state. */
#include "base/clock.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/core/endpoint.h"
#include "gateway/scheduler/plan.h"
#include "store/snapshot.h"

#define MAX_CONFLICTS 20 /* in a row */

static json_t *save_snapshot(struct call *call, struct error *err) {
    return snapshot_take(call->server->view, call->server->config->region, err);
}

/* Collecting garbage. */

struct sweep {
    struct call *call;
    struct tree jobs; /* "<namespace>/<job ID>" of those that may still have garbage */
    struct txn *commit;
    int conflicts;
};

static void sweep_free(void *ctx) {
    struct sweep *sweep = ctx;
    if (sweep->commit)
        txn_abandon(sweep->commit);
    tree_clear(&sweep->jobs, free);
    free(sweep);
}

static void finish(struct sweep *sweep, const struct error *err) {
    struct call *call = sweep->call;
    json_auto_t *result = json_object();
    sweep_free(sweep);
    call_answer(call, (struct answer){err, .result = err ? NULL : result});
}

/* Skips a job for which the scheduler still has changes to make. */
static void plan_job(struct view *view, const char *subject, struct txn *txn) {
    AUTO_FREE char *namespace = xstrndup(subject, strcspn(subject, "/"));
    CLEANUP(txn_freep) struct txn *leaders_work = txn_new(view);
    CLEANUP(loads_clear) struct loads loads = {0};
    CLEANUP(plan_deinit)
    struct plan plan = {.view = view,
                        .txn = leaders_work,
                        .loads = &loads,
                        .namespace = namespace,
                        .job_id = subject + strlen(namespace) + 1,
                        .now_ns = clock_now_ns(),
                        .settled_ns = INT64_MAX}; /* whatever the age */
    plan_init(&plan);
    plan_fill_slots(&plan);
    plan_complete_evaluations(&plan);
    plan.txn = txn;
    if (txn_write_count(leaders_work) == 0)
        plan_collect_garbage(&plan, 0);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err);

/* Each job is looked at again until it yields nothing. */
static void sweep_on(struct sweep *sweep) {
    struct view *view = sweep->call->server->view;
    for (char *subject; (subject = tree_any(&sweep->jobs));) {
        CLEANUP(txn_freep) struct txn *txn = txn_new(view);
        plan_job(view, subject, txn);
        if (txn_write_count(txn)) {
            sweep->commit = txn_commit(TAKE(txn), on_committed, sweep);
            return;
        }
        tree_remove(&sweep->jobs, subject);
        free(subject);
    }
    finish(sweep, NULL);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct sweep *sweep = ctx;
    sweep->commit = NULL;
    sweep->conflicts = err ? sweep->conflicts + 1 : 0;
    if (err && (err->code != ERR_CONFLICT || sweep->conflicts > MAX_CONFLICTS))
        finish(sweep, err);
    else
        sweep_on(sweep);
}

static void add_job(struct sweep *sweep, const char *namespace, const char *id) {
    char *subject = xasprintf("%s/%s", namespace, id);
    free(tree_put(&sweep->jobs, subject, subject));
}

/* Forgets now what the leader would forget after job_gc_threshold. A node removes the allocations
 * that the servers have forgotten. */
static void system_gc(struct call *call) {
    struct sweep *sweep = NEW(struct sweep);
    sweep->call = call;
    call->pending.cancel = sweep_free;
    call->pending.ctx = sweep;
    /* Every job has a version on record, and a purged one keeps that until its allocations go. */
    AUTO_FREE char *versions = xasprintf("%s/", job_version_table.name);
    VIEW_EACH (struct job, job, call->server->view, versions)
        add_job(sweep, job->namespace, job->id);
    sweep_on(sweep);
}

const struct endpoint operator_endpoints[] = {
    {
        .method = "Operator.GetSnapshot",
        .routes = {"GET /v1/operator/snapshot"},
        .reply_key = "Snapshot",
        .has_digest = true, /* Nomad's CLI saves nothing without it */
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .is_exact = true,
        .is_audited_read = true,
        .read = save_snapshot,
    },
    {
        .method = "System.GarbageCollect",
        .routes = {"PUT /v1/system/gc"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .run = system_gc,
    },
    {0},
};
