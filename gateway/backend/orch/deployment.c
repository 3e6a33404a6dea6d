/* The calls that read deployments. */
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"

static char *deployments_with_prefix(const struct call *call) {
    return call_prefix(call, &deployment_table);
}

static char *deployments_of_named_job(const struct call *call) {
    return deployments_of_job(call->namespace, call->options->job_id);
}

static const char *deployment_namespace(const void *record) {
    return ((const struct deployment *)record)->namespace;
}

static json_t *render_deployment(const struct call *call, const void *record) {
    return record_encode(&deployment_type, record);
}

static json_t *get_deployment(struct call *call, struct error *err) {
    return render_deployment(call, call->deployment);
}

static json_t *get_latest(struct call *call, struct error *err) {
    const struct job *job = view_job(call->server->view, call->namespace, call->options->job_id);
    const struct deployment *latest = job ? view_deployment_of(call->server->view, job) : NULL;
    return latest ? render_deployment(call, latest) : json_null();
}

static char *allocs_of_deployed_job(const struct call *call) {
    return allocs_of_job(call->deployment->namespace, call->deployment->job_id);
}

static json_t *render_if_deployed(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    return alloc->job_version == call->deployment->job_version ? render_alloc_stub(call, alloc)
                                                               : NULL;
}

static const struct listing deployments = {deployments_with_prefix, deployment_namespace,
                                           render_deployment};
static const struct listing job_deployments = {deployments_of_named_job, deployment_namespace,
                                               render_deployment};
static const struct listing deployed_allocs = {allocs_of_deployed_job, NULL, render_if_deployed};

const struct endpoint deployment_endpoints[] = {
    {
        .method = "Deployment.List",
        .routes = {"GET /v1/deployments"},
        .reply_key = "Deployments",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &deployments,
    },
    {
        .method = "Deployment.GetDeployment",
        .routes = {"GET /v1/deployment/{DeploymentID}"},
        .reply_key = "Deployment",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_DEPLOYMENT,
        .read = get_deployment,
    },
    {
        .method = "Deployment.Allocations",
        .routes = {"GET /v1/deployment/allocations/{DeploymentID}"},
        .reply_key = "Allocations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_DEPLOYMENT,
        .list = &deployed_allocs,
    },
    {
        .method = "Job.Deployments",
        .routes = {"GET /v1/job/{JobID}/deployments"},
        .reply_key = "Deployments",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &job_deployments,
    },
    {
        .method = "Job.LatestDeployment",
        .routes = {"GET /v1/job/{JobID}/deployment"},
        .reply_key = "Deployment",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .read = get_latest,
    },
    {0},
};
