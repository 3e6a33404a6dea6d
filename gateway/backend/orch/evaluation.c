#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"

/* An empty member matches every evaluation. */
struct list_request {
    char *job_id;
    char *status;
};

static const struct field list_fields[] = {
    FIELD(list_request, job_id, "FilterJobID", FIELD_STRING),
    FIELD(list_request, status, "FilterEvalStatus", FIELD_STRING),
};
static const struct record_type list_request_type = RECORD_TYPE(list_request, list_fields);

static char *evaluations_with_prefix(const struct call *call) {
    return call_prefix(call, &evaluation_table);
}

static json_t *render_if_wanted(const struct call *call, const void *record) {
    const struct list_request *request = call->request;
    const struct evaluation *evaluation = record;
    if (*request->job_id && !text_equal(request->job_id, evaluation->job_id))
        return NULL;
    json_auto_t *entry = render_evaluation(call, evaluation);
    if (*request->status && !text_equal(request->status, json_text_at(entry, "Status")))
        return NULL;
    return TAKE(entry);
}

static json_t *get_evaluation(struct call *call, struct error *err) {
    return render_evaluation(call, call->evaluation);
}

static char *allocs_of_evaluated_job(const struct call *call) {
    return allocs_of_job(call->evaluation->namespace, call->evaluation->job_id);
}

static json_t *render_if_placed(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    return text_equal(alloc->eval_id, call->evaluation->id) ? render_alloc_stub(call, alloc) : NULL;
}

static const struct listing evaluations = {evaluations_with_prefix, evaluation_namespace,
                                           render_if_wanted};
static const struct listing placed_allocs = {allocs_of_evaluated_job, NULL, render_if_placed};

const struct endpoint evaluation_endpoints[] = {
    {
        .method = "Eval.List",
        .request = &list_request_type,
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
