#include "gateway/scheduler/submit.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/cluster/members.h"

#define KEPT_VERSIONS 6

/* Allocations of a purged job may still run an old version, whose number must not be used again. */
void job_take_next_version(struct view *view, struct job *job, const struct job *old) {
    job->version = 0;
    AUTO_FREE char *prefix = versions_of_job(job->namespace, job->id);
    VIEW_EACH (struct job, stored, view, prefix)
        job->version = MAX(job->version, stored->version + 1);
    job->start_version = old && !old->stop ? old->start_version : job->version;
    job->submit_time_ns = clock_now_ns();
    job->is_stable = false;
}

/* A version that has failed gets another try. */
bool job_stands(struct view *view, const struct job *job, const struct job *old) {
    const struct deployment *last = old ? view_deployment_of(view, old) : NULL;
    return old && old->stop == job->stop && job_same_spec(old, job) &&
           !(last && last->status == DEPLOYMENT_FAILED);
}

static int newest_first(const void *a, const void *b) {
    const struct job *const *first = a, *const *second = b;
    return ((*first)->version < (*second)->version) - ((*first)->version > (*second)->version);
}

void job_list_versions(struct view *view, const struct job *job, struct vec *versions) {
    CLEANUP(vec_clear) struct vec all = {0};
    AUTO_FREE char *prefix = versions_of_job(job->namespace, job->id);
    VIEW_EACH (struct job, version, view, prefix)
        if (version->stamp.create_index >= job->stamp.create_index)
            vec_push(&all, (void *)version);
    if (all.count)
        qsort(all.items, all.count, sizeof(*all.items), newest_first);
    bool has_stable = false;
    VEC_EACH (struct job, version, &all) {
        if (versions->count < KEPT_VERSIONS || (version->is_stable && !has_stable))
            vec_push(versions, version);
        has_stable |= version->is_stable;
    }
}

/* Returns its ID, or "" if the job needs none or an older server might be the one to lead. */
static char *add_deployment(struct view *view, struct txn *txn, const struct job *job) {
    CLEANUP(deployment_freep) struct deployment *deployment = record_new(&deployment_type);
    VEC_EACH (const struct group, group, &job->groups) {
        if (!group_rolls_out(group))
            continue;
        int64_t patience_ns = group->update->progress_deadline_ns;
        struct group_rollout rollout = {group->name, group->update->auto_revert, patience_ns,
                                        patience_ns ? job->submit_time_ns + patience_ns : 0,
                                        .desired = group->count};
        vec_push(&deployment->groups, record_copy(&group_rollout_type, &rollout));
    }
    struct error ignored;
    if (job->stop || !deployment->groups.count ||
        members_check_protocol(view, ROLLOUTS_SERVER_PROTOCOL, "deployments", &ignored) < 0)
        return xstrdup("");
    char *id = id_new();
    text_replace(&deployment->id, id);
    text_replace(&deployment->namespace, job->namespace);
    text_replace(&deployment->job_id, job->id);
    text_replace(&deployment->description, "Deployment is running");
    deployment->job_version = job->version;
    deployment->create_time_ns = job->submit_time_ns;
    txn_put(txn, &deployment_table, deployment);
    return id;
}

json_t *job_submit(struct view *view, struct txn *txn, struct job *job, const char *trigger) {
    const struct job *old = view_job(view, job->namespace, job->id);
    bool stands = job_stands(view, job, old);
    AUTO_FREE char *deployment_id = NULL;
    if (stands) {
        const struct deployment *last = view_deployment_of(view, old);
        txn_depend(txn, &job_table, old);
        deployment_id = xstrdup(last && last->status == DEPLOYMENT_RUNNING ? last->id : "");
    } else {
        job_take_next_version(view, job, old);
        txn_put(txn, &job_table, job);
        txn_put(txn, &job_version_table, job);
        deployment_id = add_deployment(view, txn, job);
    }
    json_t *reply = job->periodic
                        ? json_pack("{ss}", "EvalID", "")
                        : evaluation_add(txn, job->namespace, job->id, trigger, deployment_id);
    json_object_set_new(reply, "JobModifyIndex",
                        json_integer(stands ? old->stamp.modify_index : 0));
    return reply;
}

json_t *evaluation_add(struct txn *txn, const char *namespace, const char *job_id,
                       const char *trigger, const char *deployment_id) {
    AUTO_FREE char *id = id_new();
    struct evaluation evaluation = {
        .id = id,
        .namespace = (char *)namespace,
        .job_id = (char *)job_id,
        .triggered_by = (char *)trigger,
        .deployment_id = (char *)deployment_id,
        .status = EVALUATION_PENDING,
        .create_time_ns = clock_now_ns(),
    };
    txn_put(txn, &evaluation_table, &evaluation);
    return json_pack("{ss}", "EvalID", id);
}

void alloc_order_stop(struct txn *txn, const struct alloc *alloc, const char *why) {
    struct alloc ended = *alloc; /* borrows */
    ended.desired = DESIRED_STOP;
    ended.desired_description = (char *)why;
    ended.modify_time_ns = clock_now_ns();
    txn_put(txn, &alloc_table, &ended);
}
