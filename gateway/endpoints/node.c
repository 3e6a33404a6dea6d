#include "gateway/endpoints/common.h"
#include "gateway/endpoints/render.h"

static char *nodes_with_prefix(const struct call *call) {
    return call_prefix(call, &node_table);
}

static json_t *get_node(struct call *call, struct error *err) {
    json_t *json = render_node(call->node);
    AUTO_FREE char *prefix = host_volumes_of_node(call->node->id);
    VIEW_EACH (struct host_volume, volume, call->server->view, prefix)
        if (*volume->host_path)
            json_object_set_new(json_object_get(json, "HostVolumes"), volume->name,
                                json_pack("{ss ss ss sb}", "ID", volume->id, "Name", volume->name,
                                          "Path", volume->host_path, "ReadOnly", false));
    return json;
}

static char *allocs_of_named_node(const struct call *call) {
    return allocs_of_node(call_text(call, "NodeID"));
}

/* Of every namespace that the caller may read, whichever the request names. */
static json_t *render_if_readable(const struct call *call, const void *record) {
    const struct alloc *alloc = record;
    return call_allows(call, CAP_READ_JOB, alloc->namespace) ? render_alloc(call, alloc) : NULL;
}

static const struct listing nodes = {nodes_with_prefix, NULL, render_node_stub};
static const struct listing node_allocs = {allocs_of_named_node, NULL, render_if_readable};

const struct endpoint node_endpoints[] = {
    {
        .method = "Node.List",
        .routes = {"GET /v1/nodes"},
        .reply_key = "Nodes",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .list = &nodes,
    },
    {
        .method = "Node.GetNode",
        .routes = {"GET /v1/node/{NodeID}"},
        .reply_key = "Node",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .finds = TARGET_NODE,
        .read = get_node,
    },
    {
        .method = "Node.GetAllocs",
        .routes = {"GET /v1/node/{NodeID}/allocations"},
        .reply_key = "Allocs",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .list = &node_allocs,
    },
    {0},
};
