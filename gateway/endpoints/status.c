#include "gateway/endpoints/common.h"
#include "gateway/leader/lock.h"

static const struct marker *find_leader(const struct call *call) {
    return view_get(call->server->view, "%s/" LEADER_ADDRESS, lock_table.name);
}

static json_t *ping(struct call *call, struct error *err) {
    return json_object();
}

static json_t *get_leader(struct call *call, struct error *err) {
    const struct marker *leader = find_leader(call);
    return json_string(leader ? leader->value : "");
}

static json_t *list_regions(struct call *call, struct error *err) {
    return json_pack("[s]", call->server->config->region);
}

static json_t *get_health(struct call *call, struct error *err) {
    if (!find_leader(call))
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
