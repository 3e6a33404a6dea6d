/* The calls that read jobs. */
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/job_diff.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/backend/orch/render.h"
#include "gateway/scheduler/submit.h"
#include "model/job/actions.h"

struct versions_request {
    bool wants_diffs;
};

static const struct field versions_fields[] = {
    FIELD(versions_request, wants_diffs, "Diffs", FIELD_BOOL)};
static const struct record_type versions_request_type =
    RECORD_TYPE(versions_request, versions_fields);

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

/* Each diff leads to the version at its place from the one after it. */
static json_t *get_versions(struct call *call, struct error *err) {
    bool wants_diffs = ((const struct versions_request *)call->request)->wants_diffs;
    CLEANUP(vec_clear) struct vec versions = {0};
    job_list_versions(call->server->view, call->job, &versions);
    json_t *list = json_array(), *diffs = wants_diffs ? json_array() : json_null();
    for (size_t i = 0; i < versions.count; i++) {
        json_array_append_new(list, encode_job(versions.items[i]));
        if (wants_diffs && i)
            json_array_append_new(diffs, job_diff(versions.items[i], versions.items[i - 1], NULL));
    }
    return json_pack("{so so}", "Versions", list, "Diffs", diffs);
}

static bool may_read_scale(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_READ_JOB_SCALING, namespace) ||
           call_allows(call, CAP_READ_JOB, namespace);
}

static json_t *get_scale(struct call *call, struct error *err) {
    const struct job *job = call->job;
    json_t *groups = json_object();
    VEC_EACH (const struct group, group, &job->groups) {
        struct group_progress progress = group_progress(call->server->view, job, group);
        int64_t running = progress.by_status[CLIENT_RUNNING];
        int64_t placed = running + progress.by_status[CLIENT_PENDING];
        json_object_set_new(groups, group->name,
                            json_pack("{sI sI sI sI sI}", "Desired", (json_int_t)group->count,
                                      "Placed", (json_int_t)placed, "Running", (json_int_t)running,
                                      "Healthy", (json_int_t)progress.by_health[HEALTH_HEALTHY],
                                      "Unhealthy",
                                      (json_int_t)progress.by_health[HEALTH_UNHEALTHY]));
    }
    return json_pack("{ss ss sI sb so}", "JobID", job->id, "Namespace", job->namespace,
                     "JobModifyIndex", (json_int_t)job->stamp.modify_index, "JobStopped", job->stop,
                     "TaskGroups", groups);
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
        .method = "Job.GetJobVersions",
        .request = &versions_request_type,
        .routes = {"GET /v1/job/{JobID}/versions"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_JOB,
        .read = get_versions,
    },
    {
        .method = "Job.ScaleStatus",
        .routes = {"GET /v1/job/{JobID}/scale"},
        .reply_key = "JobScaleStatus",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB_SCALING,
        .allows = may_read_scale,
        .finds = FINDS_JOB,
        .read = get_scale,
    },
    {0},
};
