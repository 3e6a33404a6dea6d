#include "gateway/backend/orch/job_write.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/core/arguments.h"
#include "gateway/storage/csi/rights.h"
#include "model/job/volumes.h"

/* Allocations of a purged job may still run an old version, whose number must not be used again. */
static int64_t next_version(struct view *view, const struct job *job, const struct job *old) {
    if (old)
        return old->version + 1;
    int64_t next = 0;
    AUTO_FREE char *prefix = versions_of_job(job->namespace, job->id);
    VIEW_EACH (struct job, kept, view, prefix)
        next = MAX(next, kept->version + 1);
    return next;
}

/* Stores `job` as a new version, unless it equals `old`. Returns the index of the job that then
 * stands, or 0 if that will be this write's. */
static int64_t put_job(struct view *view, struct txn *txn, struct job *job, const struct job *old) {
    if (old && old->stop == job->stop && job_same_spec(old, job)) {
        txn_depend(txn, &job_table, old);
        return old->stamp.modify_index;
    }
    job->version = next_version(view, job, old);
    job->submit_time_ns = clock_now_ns();
    txn_put(txn, &job_table, job);
    txn_put(txn, &job_version_table, job);
    return 0;
}

/* Returns the reply that names the evaluation. */
static json_t *put_evaluation(struct txn *txn, const struct job *job, const char *trigger,
                              int64_t job_index) {
    AUTO_FREE char *id = id_new();
    struct evaluation evaluation = {
        .id = id,
        .namespace = job->namespace,
        .job_id = job->id,
        .triggered_by = (char *)trigger,
        .status = EVALUATION_PENDING,
        .create_time_ns = clock_now_ns(),
    };
    txn_put(txn, &evaluation_table, &evaluation);
    return json_pack("{ss sI}", "EvalID", id, "JobModifyIndex", (json_int_t)job_index);
}

static int check_destination(const struct call *call, struct job *job, struct txn *txn,
                             struct error *err) {
    const char *region = call->server->config->region;
    if (call_settle_name(call, "JobID", &job->id, err) < 0)
        return -1;
    /* Nomad's clients write "global" where no region was chosen. */
    if (!text_equal(job->region, region) && !text_equal(job->region, "global"))
        return error_set(err, ERR_INVALID, "the job is for region \"%s\", but was sent to \"%s\"",
                         job->region, region);
    text_replace(&job->region, region);

    const struct namespace *namespace = view_namespace(call->server->view, job->namespace);
    if (namespace && !namespace_allows_pool(namespace, job->node_pool))
        return error_set(err, ERR_INVALID, "namespace \"%s\" does not allow node pool \"%s\"",
                         job->namespace, job->node_pool);
    if (text_equal(job->namespace, DEFAULT_NAMESPACE)) /* never deleted */
        return 0;
    if (!namespace)
        return error_set(err, ERR_INVALID, "job \"%s\" is in nonexistent namespace \"%s\"", job->id,
                         job->namespace);
    txn_depend(txn, &namespace_table, namespace);
    AUTO_FREE char *marker = xasprintf(REGISTRATIONS_MARKER, namespace->name);
    txn_overwrite(txn, &marker_table, &(struct marker){.name = marker, .value = job->id});
    return 0;
}

/* Nomad's CLI recognises the texts. They are not ERR_CONFLICT, since another try cannot help. */
static int check_index(const struct call *call, const struct job *old, struct error *err) {
    int64_t expected = json_int_at(call->args, "JobModifyIndex");
    int64_t actual = old ? old->stamp.modify_index : 0;
    if (!json_bool_at(call->args, "EnforceIndex") || expected == actual)
        return 0;
    if (old)
        error_set(err, ERR_INVALID, "job exists with conflicting job modify index: %" PRId64,
                  actual);
    else
        error_set(err, ERR_INVALID, "job does not exist");
    return error_wrap(err, "Enforcing job modify index %" PRId64, expected);
}

static void preserve_counts(struct job *job, const struct job *old) {
    VEC_EACH (struct group, group, &job->groups) {
        const struct group *before = job_group(old, group->name);
        if (before)
            group->count = before->count;
    }
}

static bool may_mount(struct call *call, const struct group *group, const char *namespace,
                      const struct volume_request *request) {
    if (volume_request_is_csi(request))
        return csi_may_mount(call, namespace);
    enum capability needed =
        volume_request_may_write(group, request) ? CAP_MOUNT_READWRITE : CAP_MOUNT_READONLY;
    int64_t names = request->per_alloc ? MAX(group->count, 1) : 1;
    for (int64_t index = 0; index < names; index++) {
        AUTO_FREE char *name = volume_request_source(request, index);
        if (!call_allows(call, needed, name))
            return false;
    }
    return true;
}

static bool may_use_storage(struct call *call, const struct job *job) {
    VEC_EACH (const struct group, group, &job->groups) {
        VEC_EACH (const struct volume_request, request, &group->volumes)
            if (!may_mount(call, group, job->namespace, request))
                return false;
        VEC_EACH (const struct task, task, &group->tasks)
            if (task->csi_plugin && !call_allows(call, CAP_CSI_REGISTER_PLUGIN, job->namespace))
                return false;
    }
    return true;
}

json_t *job_register(struct call *call, struct txn *txn, struct error *err) {
    struct view *view = call->server->view;
    if (!call_allows(call, CAP_SUBMIT_JOB, "*"))
        return deny(err);
    const json_t *submitted = json_object_get(call->args, "Job");
    if (!submitted || json_is_null(submitted))
        return refuse(err, ERR_INVALID, "Job must be specified");
    CLEANUP(strings_clear) struct strings warnings = {0};
    CLEANUP(job_freep)
    struct job *job =
        job_admit(submitted, call->namespace, call->server->config->region, &warnings, err);
    if (!job)
        return NULL;
    if (!call_allows(call, CAP_SUBMIT_JOB, job->namespace))
        return deny(err);

    const struct job *old = view_job(view, job->namespace, job->id);
    if (check_destination(call, job, txn, err) < 0 || check_index(call, old, err) < 0)
        return NULL;
    if (old && json_bool_at(call->args, "PreserveCounts"))
        preserve_counts(job, old);
    if (!may_use_storage(call, job)) /* with the counts that will stand */
        return deny(err);
    json_t *reply = put_evaluation(txn, job, "job-register", put_job(view, txn, job, old));
    AUTO_FREE char *lines = strings_join(&warnings, "\n");
    json_set_text(reply, "Warnings", lines);
    return reply;
}

json_t *job_deregister(struct call *call, struct txn *txn, struct error *err) {
    int64_t job_index = 0;
    if (json_bool_at(call->args, "Purge")) {
        txn_delete(txn, &job_table, call->job);
    } else {
        CLEANUP(job_freep) struct job *stopped = record_copy(&job_type, call->job);
        stopped->stop = true;
        job_index = put_job(call->server->view, txn, stopped, call->job);
    }
    return put_evaluation(txn, call->job, "job-deregister", job_index);
}

void job_written(struct call *call, json_t *result, int64_t revision) {
    if (!json_int_at(result, "JobModifyIndex"))
        json_object_set_new(result, "JobModifyIndex", json_integer(revision));
    json_object_set_new(result, "EvalCreateIndex", json_integer(revision));
    json_object_set_new(result, "Index", json_integer(revision));
}
