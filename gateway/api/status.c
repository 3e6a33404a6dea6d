#include "base/text.h"
#include "gateway/audit/log.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/cluster/members.h"
#include "gateway/cluster/node_links.h"
#include "gateway/core/backend.h"
#include "gateway/core/endpoint.h"

static json_t *ping(struct call *call, struct error *err) {
    return json_object();
}

static json_t *get_leader(struct call *call, struct error *err) {
    const struct lock *leader = leader_lock(call->server->view);
    return json_string(leader ? leader->address : "");
}

static json_t *list_regions(struct call *call, struct error *err) {
    struct tree names = {0};
    json_t *regions = json_array();
    tree_put(&names, call->server->config->region, call);
    TREE_EACH (each, &call->server->regions, "")
        tree_put(&names, each->key, call);
    TREE_EACH (each, &names, "")
        json_array_append_new(regions, json_string(each->key));
    tree_clear(&names, NULL);
    return regions;
}

static json_t *render_member(const struct server *server, const struct member *member) {
    struct address rpc = {0};
    struct error err;
    if (address_parse(member->rpc_address, 0, &rpc, &err) < 0)
        return NULL;
    AUTO_FREE char *name = xasprintf("%s.%s", member->name, server->config->region);
    AUTO_FREE char *port = xasprintf("%d", rpc.port);
    return json_pack("{ss ss si ss s{ss ss ss ss ss ss ss}}", "Name", name, "Addr", rpc.host,
                     "Port", rpc.port, "Status", "alive", "Tags", "id", member->id, "region",
                     server->config->region, "dc", member->datacenter, "build", member->version,
                     "port", port, "rpc_addr", rpc.host, "http_addr", member->http_address);
}

static json_t *list_members(struct call *call, struct error *err) {
    const struct server *server = call->server;
    if (!text_equal(call->region, server->config->region))
        return refuse(err, ERR_UNSUPPORTED, "ask Nomad itself for its servers");
    json_t *members = json_array();
    VIEW_EACH (struct member, member, server->view, "member/")
        if (member_is_present(server->view, member->id))
            json_array_append_new(members, render_member(server, member));
    return json_pack("{ss ss ss so}", "ServerName", server->config->name, "ServerRegion",
                     server->config->region, "ServerDC", server->config->datacenter, "Members",
                     members);
}

static json_t *rpc_addresses(struct view *view, const char *except_id) {
    json_t *addresses = json_array();
    VIEW_EACH (struct member, member, view, "member/")
        if (!text_equal(member->id, except_id) && member_is_present(view, member->id))
            json_array_append_new(addresses, json_string(member->rpc_address));
    return addresses;
}

static json_t *list_peers(struct call *call, struct error *err) {
    return rpc_addresses(call->server->view, "");
}

static json_t *list_other_servers(struct call *call, struct error *err) {
    return rpc_addresses(call->server->view, call->server->id);
}

static json_t *has_node_link(struct call *call, struct error *err) {
    return json_pack("{sb}", "Connected",
                     node_links_peer(call->server->node_links, call->options->node_id) != NULL);
}

static json_t *get_health(struct call *call, struct error *err) {
    struct server *server = call->server;
    struct backend *backend = backend_of(server, server->config->region);
    /* All servers find the store full together, and each still serves reads and execs. */
    bool is_full = view_is_full(server->view) && !view_staleness_ms(server->view);
    const char *fault = view_staleness_ms(server->view) ? "the store is unreachable"
                        : is_full                       ? STORE_FULL_MESSAGE
                        : !leader_lock(server->view)    ? "No cluster leader"
                                                        : NULL;
    /* Gateways lose their store all at once, and passing needs none. A load balancer that dropped
     * them would cut everybody off from Nomad. */
    if (fault && !is_full && !(backend->ops->pass && backend->ops->can_pass(backend)))
        return refuse(err, ERR_UNAVAILABLE, "%s", fault);
    if (disk_space_check(server->disk_space, err) < 0 || audit_check(server->audit, err) < 0 ||
        (backend->ops->check_health && backend->ops->check_health(backend, err) < 0))
        return NULL;
    return json_pack("{s{sb ss}}", "server", "ok", true, "message", fault ?: "ok");
}

const struct endpoint status_endpoints[] = {
    {
        .method = "Status.Ping",
        .access = ACCESS_ANYONE,
        .is_served_locally = true,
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
        .is_served_locally = true,
        .read = list_regions,
    },
    {
        .method = "Agent.Health",
        .routes = {"GET /v1/agent/health"},
        .access = ACCESS_ANYONE,
        .is_served_locally = true,
        .read = get_health,
    },
    {
        .method = "Status.Peers",
        .routes = {"GET /v1/status/peers"},
        .access = ACCESS_ANYONE,
        .read = list_peers,
    },
    {
        .method = "Status.Members",
        .routes = {"GET /v1/agent/members"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .is_served_locally = true,
        .is_passed_unless = "gateways",
        .read = list_members,
    },
    {
        .method = "Status.HasNodeConn",
        .access = ACCESS_SERVER,
        .read = has_node_link,
    },
    {
        .method = "Node.GetServers",
        .reply_key = "Servers",
        .access = ACCESS_NODE,
        .read = list_other_servers,
    },
    {0},
};
