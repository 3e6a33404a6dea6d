#include "base/text.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/backend/orch/job_write.h"
#include "gateway/backend/orch/render.h"
#include "gateway/core/arguments.h"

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
        .routes = {"PUT /v1/jobs", "PUT /v1/job/{JobID}"},
        .access = ACCESS_ANY_CALLER,
        .write = job_register,
        .written = job_written,
    },
    {
        .method = "Job.Deregister",
        .routes = {"DELETE /v1/job/{JobID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = FINDS_JOB,
        .write = job_deregister,
        .written = job_written,
    },
    {0},
};
