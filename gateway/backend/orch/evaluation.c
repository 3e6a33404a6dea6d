#include "base/text.h"
#include "gateway/backend/orch/render.h"
#include "gateway/core/arguments.h"

static char *evaluations_with_prefix(const struct call *call) {
    return call_prefix(call, &evaluation_table);
}

static json_t *get_evaluation(struct call *call, struct error *err) {
    return render_evaluation(call, call->evaluation);
}

static char *allocs_of_its_job(const struct call *call) {
    return allocs_of_job(call->evaluation->namespace, call->evaluation->job_id);
}

static json_t *render_if_placed(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    return text_equal(alloc->eval_id, call->evaluation->id) ? render_alloc_stub(call, alloc) : NULL;
}

static const struct listing evaluations = {evaluations_with_prefix, evaluation_namespace,
                                           render_evaluation};
static const struct listing placed_allocs = {allocs_of_its_job, NULL, render_if_placed};

const struct endpoint evaluation_endpoints[] = {
    {
        .method = "Eval.List",
        .routes = {"GET /v1/evaluations"},
        .reply_key = "Evaluations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &evaluations,
    },
    {
        .method = "Eval.GetEval",
        .routes = {"GET /v1/evaluation/{EvalID}"},
        .reply_key = "Eval",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_EVALUATION,
        .read = get_evaluation,
    },
    {
        .method = "Eval.Allocations",
        .routes = {"GET /v1/evaluation/{EvalID}/allocations"},
        .reply_key = "Allocations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_EVALUATION,
        .list = &placed_allocs,
    },
    {0},
};
