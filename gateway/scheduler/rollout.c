#include "gateway/scheduler/rollout.h"

#include <inttypes.h>

#include "base/text.h"
#include "gateway/scheduler/submit.h"

bool alloc_is_proven(const struct alloc *alloc) {
    return alloc_is_live(alloc) &&
           (alloc->health == HEALTH_HEALTHY ||
            (alloc->health == HEALTH_UNJUDGED && alloc->status == CLIENT_RUNNING));
}

/* Health. */

/* 0 if it is not ready. */
static int64_t ready_since_ns(const struct alloc *alloc, const struct group *group) {
    bool needs_checks = group->update && group->update->health_source == HEALTH_BY_CHECKS;
    return needs_checks ? alloc->passing_since_ns : alloc->running_since_ns;
}

/* What was reported before this server led may no longer hold. */
static enum health judge_health(struct plan *plan, const struct alloc *alloc,
                                const struct group *group) {
    if (alloc->status == CLIENT_FAILED)
        return HEALTH_UNHEALTHY;
    if (!alloc_is_live(alloc))
        return alloc->health;
    if (!group_rolls_out(group))
        return HEALTH_UNJUDGED;
    const struct update_policy *update = group->update;
    int64_t ready_ns = ready_since_ns(alloc, group);
    if (ready_ns && plan_is_due(plan, MAX(ready_ns, plan->began_ns) + update->min_healthy_ns))
        return HEALTH_HEALTHY;
    int64_t asked_ns = MAX(MAX(alloc->create_time_ns, plan->job->submit_time_ns), plan->began_ns);
    return plan_is_due(plan, asked_ns + update->healthy_deadline_ns) ? HEALTH_UNHEALTHY
                                                                     : alloc->health;
}

void plan_update_in_place(struct plan *plan) {
    TREE_EACH (slot, &plan->holders, "") {
        const struct alloc *holder = slot->value;
        const struct group *group = job_group(plan->job, holder->group);
        if (!group || plan->job->stop || tree_get(&plan->retired, holder->id) ||
            !plan_has_room(plan))
            continue;
        struct alloc next = *holder; /* borrows */
        bool stays = alloc_is_live(holder) && !plan_is_outdated(plan, holder);
        if (stays)
            next.job_version = plan->job->version;
        bool is_carried_over = next.job_version != holder->job_version;
        if (stays)
            plan_tally(plan, group->name, is_carried_over ? "InPlaceUpdate" : "Ignore");
        if (plan->preview)
            continue;
        if (is_carried_over && next.health == HEALTH_UNHEALTHY)
            next.health = HEALTH_PENDING;
        if (alloc_awaits_health(&next))
            next.health = judge_health(plan, &next, group);
        if (is_carried_over)
            plan_depend_on_job(plan);
        if (is_carried_over || next.health != holder->health)
            txn_put(plan->txn, &alloc_table, &next);
    }
}

/* Turns. */

int64_t rollout_survey(struct plan *plan, const struct group *group, const struct vec *holders,
                       int64_t beyond) {
    struct group_rollout counts = {.name = group->name, .desired = beyond};
    int64_t unproven = 0, version = plan->job->version;
    VEC_EACH (const struct alloc, holder, holders) {
        counts.desired += holder || !job_is_per_node(plan->job);
        if (!holder)
            continue;
        unproven += !alloc_is_proven(holder);
        counts.placed += holder->job_version == version;
        counts.healthy += holder->job_version == version && alloc_is_proven(holder);
    }
    counts.desired = MAX(counts.desired, group->count); /* a system job too must run somewhere */
    VEC_EACH (const struct alloc, alloc, &plan->allocs)
        counts.unhealthy += alloc->job_version == version && alloc->health == HEALTH_UNHEALTHY &&
                            text_equal(alloc->group, group->name);
    vec_push(&plan->rollouts, record_copy(&group_rollout_type, &counts));
    return unproven;
}

static bool has_failed(const struct plan *plan) {
    return plan->deployment && plan->deployment->status == DEPLOYMENT_FAILED;
}

/* Replacing one that does not serve takes nothing away. */
bool rollout_skips_turn(const struct plan *plan, const struct group *group,
                        const struct alloc *holder) {
    bool is_outdated = plan_is_outdated(plan, holder);
    if (is_outdated && !plan_paces(plan, group))
        return true;
    bool serves = alloc_is_proven(holder) || ready_since_ns(holder, group);
    return !serves && (rollout_must_move(plan, holder) || !has_failed(plan));
}

bool rollout_must_move(const struct plan *plan, const struct alloc *holder) {
    const struct node *node = view_node(plan->view, holder->node_id);
    return plan->job->kind == JOB_SERVICE && node && node->drain;
}

/* A failed version gets no copy that works; the drain's deadline still moves it. */
bool rollout_has_turn(const struct plan *plan, const struct group *group,
                      const struct alloc *holder, int64_t unproven) {
    if (plan->preview)
        return true;
    if (has_failed(plan) && plan_is_outdated(plan, holder))
        return false;
    int64_t others = unproven - !alloc_is_proven(holder);
    return others < (group_rolls_out(group) ? group->update->max_parallel : 1);
}

/* Deployments. */

static void conclude(struct deployment *deployment, enum deployment_status status,
                     const char *description) {
    deployment->status = status;
    text_replace(&deployment->description, description);
}

static void cancel_earlier(const struct plan *plan) {
    AUTO_FREE char *prefix = deployments_of_job(plan->namespace, plan->job_id);
    VIEW_EACH (struct deployment, stored, plan->view, prefix) {
        if (stored == plan->deployment || stored->status != DEPLOYMENT_RUNNING ||
            !plan_has_room(plan))
            continue;
        CLEANUP(deployment_freep)
        struct deployment *earlier = record_copy(&deployment_type, stored);
        conclude(earlier, DEPLOYMENT_CANCELLED,
                 plan->job && !plan->job->stop ? "Cancelled due to newer version of job"
                                               : "Cancelled because job is stopped");
        txn_put(plan->txn, &deployment_table, earlier);
    }
}

/* Returns why the group has failed, or NULL. */
static const char *follow_group(struct plan *plan, struct group_rollout *rollout) {
    VEC_EACH (const struct group_rollout, counts, &plan->rollouts) {
        if (!text_equal(counts->name, rollout->name))
            continue;
        if (rollout->progress_deadline_ns && counts->healthy > rollout->healthy)
            rollout->require_progress_by_ns = plan->now_ns + rollout->progress_deadline_ns;
        rollout->desired = counts->desired;
        rollout->placed = counts->placed;
        rollout->healthy = counts->healthy;
        rollout->unhealthy = counts->unhealthy;
    }
    if (rollout->healthy >= rollout->desired)
        return NULL;
    if (!rollout->progress_deadline_ns)
        return rollout->unhealthy ? "Failed due to unhealthy allocations" : NULL;
    return plan_is_due(plan, MAX(rollout->require_progress_by_ns,
                                 plan->began_ns + rollout->progress_deadline_ns))
               ? "Failed due to progress deadline"
               : NULL;
}

/* Returns what to add to the deployment's description, to free. */
static char *revert(const struct plan *plan) {
    CLEANUP(vec_clear) struct vec versions = {0};
    job_list_versions(plan->view, plan->job, &versions);
    VEC_EACH (const struct job, version, &versions) {
        if (!version->is_stable)
            continue;
        if (job_same_spec(version, plan->job))
            return xasprintf("not rolling back to stable job version %" PRId64
                             " as current job has same specification",
                             version->version);
        struct job again = *version; /* borrows */
        json_decref(job_submit(plan->view, plan->txn, &again, "deployment-watcher"));
        return xasprintf("rolling back to job version %" PRId64, version->version);
    }
    return xstrdup("no stable job version to auto revert to");
}

static void follow_groups(struct plan *plan, struct deployment *deployment) {
    const char *failure = NULL;
    bool is_whole = true, reverts = false;
    VEC_EACH (struct group_rollout, rollout, &deployment->groups) {
        const char *own = follow_group(plan, rollout);
        failure = failure ?: own;
        reverts |= own && rollout->auto_revert;
        is_whole &= rollout->healthy >= rollout->desired;
    }
    if (failure) {
        AUTO_FREE char *outcome = reverts ? revert(plan) : NULL;
        AUTO_FREE char *description =
            xasprintf("%s%s%s", failure, outcome ? " - " : "", outcome ?: "");
        conclude(deployment, DEPLOYMENT_FAILED, description);
    } else if (is_whole) {
        conclude(deployment, DEPLOYMENT_SUCCESSFUL, "Deployment completed successfully");
        struct job stable = *plan->job; /* borrows */
        stable.is_stable = true;
        txn_put(plan->txn, &job_version_table, &stable);
    }
}

void plan_judge_deployments(struct plan *plan) {
    if (plan->deployment && plan->deployment->status == DEPLOYMENT_RUNNING) {
        CLEANUP(deployment_freep)
        struct deployment *next = record_copy(&deployment_type, plan->deployment);
        plan_depend_on_job(plan);
        follow_groups(plan, next);
        if (!record_equal(&deployment_type, plan->deployment, next))
            txn_put(plan->txn, &deployment_table, next);
    }
    cancel_earlier(plan);
}
