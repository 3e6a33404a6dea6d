#include "gateway/scheduler/plan.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/scheduler/node_leftovers.h"
#include "gateway/scheduler/placement.h"
#include "gateway/scheduler/submit.h"
#include "gateway/scheduler/volumes.h"

/* What one change takes besides its volumes: the old allocation, the new one, and their job. */
#define CHANGE_OPS 3

static char *slot_name(const struct job *job, const char *group, int64_t index,
                       const char *node_id) {
    return job_is_per_node(job) ? xasprintf("%s %s", node_id, group)
                                : xasprintf("%" PRId64 " %s", index, group);
}

/* A job that changes its type can have several allocations from one write in a slot. Any will do.
 */
static void find_holders(struct plan *plan) {
    VEC_EACH (struct alloc, alloc, &plan->allocs) {
        AUTO_FREE char *slot = slot_name(plan->job, alloc->group, alloc->index, alloc->node_id);
        const struct alloc *holder = tree_get(&plan->holders, slot);
        if (!holder || holder->stamp.create_index < alloc->stamp.create_index)
            tree_put(&plan->holders, slot, alloc);
    }
}

/* Versions start anew when a purged job is run again. */
enum job_change alloc_change(struct view *view, const struct job *job, const struct alloc *alloc,
                             struct tree *memo) {
    if (alloc->stamp.create_index < job->stamp.create_index ||
        alloc->job_version < job->start_version)
        return CHANGE_TASKS;
    if (alloc->job_version == job->version)
        return CHANGE_NONE;
    AUTO_FREE char *key = xasprintf("%" PRId64 " %s", alloc->job_version, alloc->group);
    enum job_change *change = tree_get(memo, key);
    if (!change) {
        const struct job *old = view_job_of(view, alloc);
        change = NEW(enum job_change);
        *change = old ? job_change_for(alloc->group, old, job) : CHANGE_TASKS;
        tree_put(memo, key, change);
    }
    return *change;
}

/* A node that is down may return, and must not do a batch job's work again. */
static bool node_suits(const struct plan *plan, const struct group *group,
                       const struct alloc *alloc) {
    const struct node *node = view_node(plan->view, alloc->node_id);
    if (!node_is_ready(node))
        return alloc_may_return(alloc) || (node && job_is_batch(plan->job));
    AUTO_FREE char *exclusion = placement_exclusion(plan, group, node);
    return !exclusion;
}

static void find_outdated(struct plan *plan) {
    struct tree memo = {0};
    TREE_EACH (slot, &plan->holders, "") {
        struct alloc *holder = slot->value;
        enum job_change change = alloc_change(plan->view, plan->job, holder, &memo);
        if (change == CHANGE_TASKS ||
            (change == CHANGE_PLACEMENT && alloc_is_live(holder) &&
             !node_suits(plan, job_group(plan->job, holder->group), holder)))
            tree_put(&plan->outdated, holder->id, holder);
    }
    tree_clear(&memo, free);
}

void plan_init(struct plan *plan) {
    plan->next_pass_ns = INT64_MAX;
    if (!plan->preview)
        plan->job = view_job(plan->view, plan->namespace, plan->job_id);
    AUTO_FREE char *allocs = allocs_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct alloc, alloc, plan->view, allocs)
        vec_push(&plan->allocs, (void *)alloc);
    AUTO_FREE char *evaluations = evaluations_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct evaluation, evaluation, plan->view, evaluations) {
        vec_push(&plan->evaluations, (void *)evaluation);
        const struct evaluation *newest = plan->newest_evaluation;
        if (!newest || newest->stamp.create_index < evaluation->stamp.create_index)
            plan->newest_evaluation = evaluation;
    }
    if (!plan->job)
        return;
    plan->deployment = view_deployment_of(plan->view, plan->job);
    find_holders(plan);
    find_outdated(plan);
    VEC_EACH (const struct group, group, &plan->job->groups)
        plan->most_volumes = MAX(plan->most_volumes, group->volumes.count);
}

void plan_deinit(struct plan *plan) {
    VEC_EACH (struct placement_failure, failure, &plan->failures)
        record_free(&placement_failure_type, failure);
    vec_clear(&plan->failures);
    VEC_EACH (struct group_rollout, rollout, &plan->rollouts)
        record_free(&group_rollout_type, rollout);
    vec_clear(&plan->rollouts);
    tree_clear(&plan->outdated, NULL);
    vec_clear(&plan->allocs);
    vec_clear(&plan->evaluations);
    vec_clear(&plan->chosen_nodes);
    tree_clear(&plan->retired, NULL);
    tree_clear(&plan->holders, NULL);
}

bool plan_has_room(const struct plan *plan) {
    return plan->preview || txn_ops_left(plan->txn) >= CHANGE_OPS + VOLUME_OPS * plan->most_volumes;
}

bool plan_is_due(struct plan *plan, int64_t time_ns) {
    if (time_ns > plan->now_ns)
        plan->next_pass_ns = MIN(plan->next_pass_ns, time_ns);
    return time_ns <= plan->now_ns;
}

const struct alloc *plan_holder(const struct plan *plan, const char *group, int64_t index,
                                const char *node_id) {
    AUTO_FREE char *slot = slot_name(plan->job, group, index, node_id);
    return tree_get(&plan->holders, slot);
}

void plan_tally(const struct plan *plan, const char *group, const char *kind) {
    if (!plan->preview)
        return;
    if (!json_object_get(plan->preview, group))
        json_object_set_new(plan->preview, group, json_object());
    json_t *counts = json_object_get(plan->preview, group);
    json_object_set_new(counts, kind, json_integer(json_int_at(counts, kind) + 1));
}

void plan_depend_on_job(const struct plan *plan) {
    txn_depend(plan->txn, &job_table,
               &(struct job){.namespace = (char *)plan->namespace, .id = (char *)plan->job_id});
}

bool plan_keeps(const struct plan *plan, const struct alloc *alloc) {
    const struct group *group = job_group(plan->job, alloc->group);
    return group && alloc_is_live(alloc) && alloc != plan->leaving &&
           !tree_get(&plan->retired, alloc->id) &&
           (!plan_is_outdated(plan, alloc) || plan_paces(plan, group));
}

const char *plan_why_unwanted(const struct plan *plan, const struct alloc *alloc) {
    if (!plan->job || plan->job->stop)
        return "the job was stopped";
    if (plan->job->periodic)
        return "the job has become periodic";
    const struct group *group = job_group(plan->job, alloc->group);
    if (!group || alloc->index >= group->count ||
        plan_holder(plan, alloc->group, alloc->index, alloc->node_id) != alloc)
        return "the job no longer asks for it";
    if (job_is_per_node(plan->job) && !node_suits(plan, group, alloc))
        return "its node no longer suits the job";
    return NULL;
}

/* Evaluations. */

/* Takes a shallow copy. */
static struct evaluation completed(const struct plan *plan, struct evaluation evaluation) {
    evaluation.status = EVALUATION_COMPLETE;
    evaluation.failures = plan->failures;
    return evaluation;
}

/* For failures that come when the evaluation of the job's last change has been collected. */
static void add_evaluation(struct plan *plan) {
    AUTO_FREE char *id = id_new();
    struct evaluation evaluation = completed(plan, (struct evaluation){
                                                       .id = id,
                                                       .namespace = plan->job->namespace,
                                                       .job_id = plan->job->id,
                                                       .triggered_by = "alloc-failure",
                                                       .deployment_id = "",
                                                       .create_time_ns = plan->now_ns,
                                                   });
    txn_put(plan->txn, &evaluation_table, &evaluation);
}

/* The newest evaluation keeps saying what cannot be placed now, and why. */
void plan_complete_evaluations(struct plan *plan) {
    if (plan->awaits_release)
        return;
    VEC_EACH (const struct evaluation, evaluation, &plan->evaluations) {
        if (evaluation->status != EVALUATION_PENDING && evaluation != plan->newest_evaluation)
            continue;
        struct evaluation next = completed(plan, *evaluation);
        if (plan_has_room(plan) && !record_equal(&evaluation_type, evaluation, &next))
            txn_put(plan->txn, &evaluation_table, &next);
    }
    if (plan->failures.count && !plan->evaluations.count && plan_has_room(plan))
        add_evaluation(plan);
}

/* Garbage. */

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
    if (!job || (!job->stop && (!job_is_batch(job) || job->periodic || plan->has_work_ahead)))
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

static void note_version(struct tree *versions, int64_t version) {
    AUTO_FREE char *key = xasprintf("%" PRId64, version);
    tree_put(versions, key, versions);
}

static void find_needed_versions(const struct plan *plan, struct tree *needed) {
    CLEANUP(vec_clear) struct vec versions = {0};
    if (plan->job)
        job_list_versions(plan->view, plan->job, &versions);
    VEC_EACH (const struct job, version, &versions)
        note_version(needed, version->version);
    VEC_EACH (const struct alloc, alloc, &plan->allocs)
        note_version(needed, alloc->job_version);
}

static void collect_versions(struct plan *plan, int64_t threshold_ns) {
    struct tree needed = {0};
    find_needed_versions(plan, &needed);
    AUTO_FREE char *versions = versions_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct job, version, plan->view, versions) {
        AUTO_FREE char *key = xasprintf("%" PRId64, version->version);
        if (!tree_get(&needed, key) && is_old(plan, version->submit_time_ns, threshold_ns))
            collect(plan, &job_version_table, version);
    }
    tree_clear(&needed, NULL);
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
    AUTO_FREE char *deployments = deployments_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct deployment, deployment, plan->view, deployments)
        if (deployment != plan->deployment &&
            is_old(plan, deployment->create_time_ns, threshold_ns))
            collect(plan, &deployment_table, deployment);
    collect_versions(plan, threshold_ns);
}
