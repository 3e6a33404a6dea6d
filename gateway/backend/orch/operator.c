#include "gateway/backend/orch/backend.h"
#include "store/snapshot.h"

static json_t *save_snapshot(struct call *call, struct error *err) {
    return snapshot_take(call->server->view, call->server->config->region, err);
}

const struct endpoint operator_endpoints[] = {
    {
        .method = "Operator.GetSnapshot",
        .routes = {"GET /v1/operator/snapshot"},
        .reply_key = "Snapshot",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_MANAGEMENT,
        .is_exact = true,
        .read = save_snapshot,
    },
    {0},
};
