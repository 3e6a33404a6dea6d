#include "gateway/scheduler/periodic.h"
#include "base/clock.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/requests.h"

static bool may_force(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_SUBMIT_JOB, namespace) ||
           call_allows(call, CAP_DISPATCH_JOB, namespace);
}

/* As in Nomad, it launches even if the job prohibits overlap. */
static json_t *force_launch(struct call *call, struct txn *txn, struct error *err) {
    const struct job *job = call->job;
    if (!job->periodic)
        return refuse(err, ERR_INVALID, "can't force launch non-periodic job");
    if (!job_launches(job))
        return refuse(err, ERR_INVALID, "can't force launch job \"%s\": %s", job->id,
                      job->stop ? "it is stopped" : "its periodic block is not enabled");
    return periodic_launch(call->server->view, txn, job, clock_now_ns() / SECOND_NS, err);
}

const struct endpoint periodic_endpoints[] = {
    {
        .method = "Periodic.Force",
        .routes = {"PUT /v1/job/{JobID}/periodic/force"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .allows = may_force,
        .finds = FINDS_JOB,
        .write = force_launch,
        .written = evaluation_written,
    },
    {0},
};
