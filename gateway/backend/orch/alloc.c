#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/render.h"

static char *allocs_with_prefix(const struct call *call) {
    return call_prefix(call, &alloc_table);
}

static json_t *get_alloc(struct call *call, struct error *err) {
    return render_alloc(call, call->alloc);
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
    {0},
};
