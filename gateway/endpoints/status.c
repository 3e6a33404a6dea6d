#include "gateway/endpoints/common.h"
#include "gateway/leader/lock.h"

static json_t *ping(struct call *call, struct error *err) {
    return json_object();
}

static json_t *get_leader(struct call *call, struct error *err) {
    const struct lock *leader = leader_lock(call->server->view);
    return json_string(leader ? leader->address : "");
}

static json_t *list_regions(struct call *call, struct error *err) {
    return json_pack("[s]", call->server->config->region);
}

static json_t *get_health(struct call *call, struct error *err) {
    if (!leader_lock(call->server->view))
        return refuse(err, ERR_UNAVAILABLE, "No cluster leader");
    return json_pack("{s{sb ss}}", "server", "ok", true, "message", "ok");
}

const struct endpoint status_endpoints[] = {
    {
        .method = "Status.Ping",
        .access = ACCESS_ANYONE,
        .read = ping,
    },
    {
        .method = "Status.Leader",
        .routes = {"GET /v1/status/leader"},
        .access = ACCESS_ANYONE,
        .read = get_leader,
    },
    {
        .method = "Region.List",
        .routes = {"GET /v1/regions"},
        .access = ACCESS_ANYONE,
        .read = list_regions,
    },
    {
        .method = "Agent.Health",
        .routes = {"GET /v1/agent/health"},
        .access = ACCESS_ANYONE,
        .read = get_health,
    },
    {0},
};
