#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/backend/orch/render.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/scheduler/submit.h"
#include "gateway/storage/csi/rights.h"
#include "model/job/actions.h"
#include "model/job/volumes.h"
#include <inttypes.h>

struct allocs_request {
    bool wants_all; /* those of a purged job with this ID too */
};

static const struct field allocs_fields[] = {FIELD(allocs_request, wants_all, "All", FIELD_BOOL)};
static const struct record_type allocs_request_type = RECORD_TYPE(allocs_request, allocs_fields);

static char *jobs_with_prefix(const struct call *call) {
    if (text_equal(call->namespace, "*"))
        return xasprintf("%s/", job_table.name);
    return xasprintf("%s/%s/%s", job_table.name, call->namespace, call->options->prefix);
}

static const char *job_namespace(const void *record) {
    return ((const struct job *)record)->namespace;
}

/* Across namespaces, the prefix is no part of the keys walked. */
static json_t *render_if_prefixed(const struct call *call, const void *record) {
    const struct job *job = record;
    return text_after(job->id, call->options->prefix) ? render_job_stub(call, job) : NULL;
}

static json_t *get_job(struct call *call, struct error *err) {
    return render_job(call, call->job);
}

static json_t *get_summary(struct call *call, struct error *err) {
    return render_job_summary(call, call->job);
}

static json_t *get_actions(struct call *call, struct error *err) {
    json_t *list = json_array();
    VEC_EACH (const struct group, group, &call->job->groups)
        actions_list(group, list);
    return list;
}

/* orch makes no deployments, but `nomad job status` fails unless it may ask. */
static json_t *get_deployment(struct call *call, struct error *err) {
    return json_null();
}

static char *allocs_of_named_job(const struct call *call) {
    return allocs_of_job(call->namespace, call->options->job_id);
}

static json_t *render_if_current(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    const struct job *job = view_job(call->server->view, alloc->namespace, alloc->job_id);
    bool shown = !job || job_owns_alloc(job, alloc) ||
                 ((const struct allocs_request *)call->request)->wants_all;
    return shown ? render_alloc_stub(call, alloc) : NULL;
}

static char *evaluations_of_named_job(const struct call *call) {
    return evaluations_of_job(call->namespace, call->options->job_id);
}

static const struct listing jobs = {jobs_with_prefix, job_namespace, render_if_prefixed};
static const struct listing job_allocs = {allocs_of_named_job, alloc_namespace, render_if_current};
static const struct listing job_evaluations = {evaluations_of_named_job, evaluation_namespace,
                                               render_evaluation};

/* Writes. Each leaves a pending evaluation for the scheduler. */

struct register_request {
    json_t *job;
    bool enforces_index;
    int64_t expected_index; /* 0 for a job that must be new */
    bool preserves_counts;
};

static const struct field register_fields[] = {
    FIELD(register_request, job, "Job", FIELD_JSON),
    FIELD(register_request, enforces_index, "EnforceIndex", FIELD_BOOL),
    FIELD(register_request, expected_index, "JobModifyIndex", FIELD_INT),
    FIELD(register_request, preserves_counts, "PreserveCounts", FIELD_BOOL),
};
static const struct record_type register_request_type =
    RECORD_TYPE(register_request, register_fields);

struct deregister_request {
    bool purges;
};

static const struct field deregister_fields[] = {
    FIELD(deregister_request, purges, "Purge", FIELD_BOOL),
};
static const struct record_type deregister_request_type =
    RECORD_TYPE(deregister_request, deregister_fields);

static int check_destination(const struct call *call, struct job *job, struct txn *txn,
                             struct error *err) {
    const char *region = call->server->config->region;
    if (settle_name(&job->id, call->options->job_id, "JobID", err) < 0)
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
static int check_index(const struct register_request *request, const struct job *old,
                       struct error *err) {
    int64_t expected = request->expected_index;
    int64_t actual = old ? old->stamp.modify_index : 0;
    if (!request->enforces_index || expected == actual)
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

/* Needs submit-job in the namespace that the job itself names. */
static json_t *job_register(struct call *call, struct txn *txn, struct error *err) {
    const struct register_request *request = call->request;
    struct view *view = call->server->view;
    if (!call_allows(call, CAP_SUBMIT_JOB, "*"))
        return deny(err);
    if (!request->job)
        return refuse(err, ERR_INVALID, "Job must be specified");
    CLEANUP(strings_clear) struct strings warnings = {0};
    CLEANUP(job_freep)
    struct job *job =
        job_admit(request->job, call->namespace, call->server->config->region, &warnings, err);
    if (!job)
        return NULL;
    if (!call_allows(call, CAP_SUBMIT_JOB, job->namespace))
        return deny(err);

    const struct job *old = view_job(view, job->namespace, job->id);
    if (check_destination(call, job, txn, err) < 0 || check_index(request, old, err) < 0)
        return NULL;
    if (old && request->preserves_counts)
        preserve_counts(job, old);
    if (!may_use_storage(call, job)) /* with the counts that will stand */
        return deny(err);
    json_t *reply = job_submit(view, txn, job, "job-register");
    AUTO_FREE char *lines = strings_join(&warnings, "\n");
    json_set_text(reply, "Warnings", lines);
    return reply;
}

static json_t *job_deregister(struct call *call, struct txn *txn, struct error *err) {
    const struct job *job = call->job;
    if (((const struct deregister_request *)call->request)->purges) {
        txn_delete(txn, &job_table, job);
        return evaluation_add(txn, job->namespace, job->id, "job-deregister", "");
    }
    struct job stopped = *job; /* borrows */
    stopped.stop = true;
    return job_submit(call->server->view, txn, &stopped, "job-deregister");
}

static void job_written(struct call *call, json_t *result, int64_t revision) {
    if (!json_int_at(result, "JobModifyIndex"))
        json_object_set_new(result, "JobModifyIndex", json_integer(revision));
    json_object_set_new(result, "EvalCreateIndex", json_integer(revision));
    json_object_set_new(result, "Index", json_integer(revision));
}

const struct endpoint job_endpoints[] = {
    {
        .method = "Job.List",
        .routes = {"GET /v1/jobs"},
        .reply_key = "Jobs",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_LIST_JOBS,
        .list = &jobs,
    },
    {
        .method = "Job.GetJob",
        .routes = {"GET /v1/job/{JobID}"},
        .reply_key = "Job",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_JOB,
        .read = get_job,
    },
    {
        .method = "Job.Summary",
        .routes = {"GET /v1/job/{JobID}/summary"},
        .reply_key = "JobSummary",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_JOB,
        .read = get_summary,
    },
    {
        .method = "Job.GetActions",
        .routes = {"GET /v1/job/{JobID}/actions"},
        .reply_key = "Actions",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_JOB,
        .read = get_actions,
    },
    {
        .method = "Job.Allocations",
        .request = &allocs_request_type,
        .routes = {"GET /v1/job/{JobID}/allocations"},
        .reply_key = "Allocations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &job_allocs,
    },
    {
        .method = "Job.Evaluations",
        .routes = {"GET /v1/job/{JobID}/evaluations"},
        .reply_key = "Evaluations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &job_evaluations,
    },
    {
        .method = "Job.LatestDeployment",
        .routes = {"GET /v1/job/{JobID}/deployment"},
        .reply_key = "Deployment",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .read = get_deployment,
    },
    {
        .method = "Job.Register",
        .request = &register_request_type,
        .routes = {"PUT /v1/jobs", "PUT /v1/job/{JobID}"},
        .access = ACCESS_ANY_CALLER,
        .write = job_register,
        .written = job_written,
    },
    {
        .method = "Job.Deregister",
        .request = &deregister_request_type,
        .routes = {"DELETE /v1/job/{JobID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = FINDS_JOB,
        .is_stop = true,
        .write = job_deregister,
        .written = job_written,
    },
    {0},
};
