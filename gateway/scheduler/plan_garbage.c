#include "gateway/scheduler/plan.h"

#include "base/clock.h"
#include "gateway/scheduler/node_leftovers.h"

static bool is_old(struct plan *plan, int64_t time_ns, int64_t threshold_ns) {
    int64_t due_ns = time_ns + MIN(threshold_ns, INT64_MAX - MAX(time_ns, 0));
    if (due_ns <= plan->settled_ns)
        return true;
    /* Within the hour, since the settled clock may catch up with a jump meanwhile. */
    return plan_is_due(plan, plan->now_ns + MIN(due_ns - plan->settled_ns, HOUR_NS));
}

static void collect(struct plan *plan, const struct table *table, const void *record) {
    if (plan_has_room(plan))
        txn_delete(plan->txn, table, record);
}

/* Whether the job is stopped or has run its course, and nothing has happened to it for long. */
static bool is_long_dead(struct plan *plan, int64_t threshold_ns) {
    const struct job *job = plan->job;
    if (!job || (!job->stop && (job->kind != JOB_BATCH || plan->has_work_ahead)))
        return false;
    int64_t last_ns = job->submit_time_ns;
    if (plan->newest_evaluation)
        last_ns = MAX(last_ns, plan->newest_evaluation->create_time_ns);
    VEC_EACH (const struct alloc, alloc, &plan->allocs) {
        if (!alloc_is_finished(alloc))
            return false;
        last_ns = MAX(last_ns, alloc->modify_time_ns);
    }
    return is_old(plan, last_ns, threshold_ns);
}

static bool is_version_in_use(const struct plan *plan, int64_t version) {
    VEC_EACH (const struct alloc, alloc, &plan->allocs)
        if (alloc->job_version == version)
            return true;
    return plan->job && plan->job->version == version;
}

void plan_collect_garbage(struct plan *plan, int64_t threshold_ns) {
    /* The job goes first: without its allocations, a finished batch job would run again. */
    if (is_long_dead(plan, threshold_ns)) {
        collect(plan, &job_table, plan->job);
        return;
    }
    VEC_EACH (const struct alloc, alloc, &plan->allocs)
        if (alloc_is_finished(alloc) && plan_why_unwanted(plan, alloc) &&
            is_old(plan, alloc->modify_time_ns, threshold_ns) && plan_has_room(plan)) {
            txn_delete(plan->txn, &alloc_table, alloc);
            destroy_order_add(plan->txn, alloc->node_id, alloc->id);
        }
    VEC_EACH (const struct evaluation, evaluation, &plan->evaluations) {
        bool explains = evaluation == plan->newest_evaluation && plan->failures.count;
        if (!explains && is_old(plan, evaluation->create_time_ns, threshold_ns))
            collect(plan, &evaluation_table, evaluation);
    }
    AUTO_FREE char *versions = versions_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct job, version, plan->view, versions)
        if (is_old(plan, version->submit_time_ns, threshold_ns) &&
            !is_version_in_use(plan, version->version))
            collect(plan, &job_version_table, version);
}
