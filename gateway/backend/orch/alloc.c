#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/scheduler/submit.h"

static char *allocs_with_prefix(const struct call *call) {
    return call_prefix(call, &alloc_table);
}

static json_t *get_alloc(struct call *call, struct error *err) {
    const struct alloc *alloc = call->alloc;
    json_t *json = render_alloc(call, alloc);
    if (alloc_is_live(alloc))
        return json;
    AUTO_FREE char *prefix = allocs_of_job(alloc->namespace, alloc->job_id);
    VIEW_EACH (struct alloc, other, call->server->view, prefix)
        if (text_equal(other->previous_id, alloc->id))
            json_set_text(json, "NextAllocation", other->id);
    return json;
}

/* One that has ended is left as it is, or a batch job would do its work again. */
static json_t *stop_alloc(struct call *call, struct txn *txn, struct error *err) {
    const struct alloc *alloc = call->alloc;
    if (alloc_is_live(alloc) || alloc_may_return(alloc))
        alloc_order_stop(txn, alloc, "it was stopped by a user");
    return evaluation_add(txn, alloc->namespace, alloc->job_id, "alloc-stop", "");
}

static const struct listing allocs = {allocs_with_prefix, alloc_namespace, render_alloc_stub};

const struct endpoint alloc_endpoints[] = {
    {
        .method = "Alloc.List",
        .routes = {"GET /v1/allocations"},
        .reply_key = "Allocations",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .list = &allocs,
    },
    {
        .method = "Alloc.GetAlloc",
        .routes = {"GET /v1/allocation/{AllocID}"},
        .reply_key = "Alloc",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_JOB,
        .finds = FINDS_ALLOC,
        .read = get_alloc,
    },
    {
        .method = "Alloc.Stop",
        .routes = {"PUT /v1/allocation/{AllocID}/stop"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_ALLOC_LIFECYCLE,
        .finds = FINDS_ALLOC,
        .is_stop = true,
        .write = stop_alloc,
        .written = evaluation_written,
    },
    {0},
};
