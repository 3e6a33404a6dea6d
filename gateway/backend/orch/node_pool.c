/* A pool exists if it is stored, is built in, or a node names it. */
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/backend/orch/render.h"
#include "gateway/backend/orch/requests.h"

static const struct node_pool built_in[] = {
    {.name = ALL_POOLS, .description = "Every node."},
    {.name = DEFAULT_POOL, .description = "The nodes that name no other pool."},
};

static bool is_built_in(const char *name) {
    return text_equal(name, ALL_POOLS) || text_equal(name, DEFAULT_POOL);
}

static void add_pool(struct tree *pools, const struct node_pool *pool) {
    if (!tree_get(pools, pool->name))
        tree_put(pools, pool->name, record_encode(&node_pool_type, pool));
}

static void release(void *json) {
    json_decref(json);
}

/* The pools that the caller may read, in order of name. */
static json_t *readable_pools(const struct call *call, const char *prefix) {
    struct tree pools = {0};
    for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
        add_pool(&pools, &built_in[i]);
    VIEW_EACH (struct node_pool, pool, call->server->view, "node-pool/")
        add_pool(&pools, pool);
    VIEW_EACH (struct node, node, call->server->view, "node/")
        add_pool(&pools, &(struct node_pool){.name = node->pool, .description = ""});
    json_t *list = json_array();
    TREE_EACH (entry, &pools, prefix)
        if (call_allows(call, CAP_NODE_POOL_READ, entry->key))
            json_array_append(list, tree_get(&pools, entry->key));
    tree_clear(&pools, release);
    return list;
}

static json_t *list_pools(struct call *call, struct error *err) {
    return readable_pools(call, call->options->prefix);
}

static json_t *get_pool(struct call *call, struct error *err) {
    const char *name = requested_name(call);
    if (!call_allows(call, CAP_NODE_POOL_READ, name))
        return deny(err);
    json_auto_t *pools = readable_pools(call, name);
    json_t *first = json_array_get(pools, 0);
    if (!first || !text_equal(json_text_at(first, "Name"), name))
        return refuse(err, ERR_NOT_FOUND, "node pool not found");
    return json_incref(first);
}

static json_t *put_pool(struct call *call, struct txn *txn, struct error *err) {
    if (!call_allows(call, CAP_NODE_POOL_WRITE, "*"))
        return deny(err);
    const struct definition_request *request = call->request;
    CLEANUP(node_pool_freep)
    struct node_pool *pool = decode_body(&node_pool_type, request->definition, "Definition", err);
    if (!pool || settle_name(&pool->name, request->name, "Name", err) < 0 ||
        node_pool_validate(pool, err) < 0)
        return NULL;
    if (!call_allows(call, CAP_NODE_POOL_WRITE, pool->name))
        return deny(err);
    if (is_built_in(pool->name))
        return refuse(err, ERR_INVALID, "modifying node pool \"%s\" is not allowed", pool->name);
    if (json_is_object(json_object_get(request->definition, "SchedulerConfiguration")))
        return refuse(err, ERR_INVALID, "a node pool's scheduler_config is not supported");
    txn_put(txn, &node_pool_table, pool);
    return json_null();
}

static json_t *delete_pool(struct call *call, struct txn *txn, struct error *err) {
    struct view *view = call->server->view;
    const char *name = requested_name(call);
    if (!call_allows(call, CAP_NODE_POOL_DELETE, name))
        return deny(err);
    if (is_built_in(name))
        return refuse(err, ERR_INVALID, "deleting node pool \"%s\" is not allowed", name);
    VIEW_EACH (struct node, node, view, "node/")
        if (text_equal(node->pool, name))
            return refuse(err, ERR_INVALID, "node pool \"%s\" has nodes", name);
    const struct node_pool *pool = view_get(view, "node-pool/%s", name);
    if (!pool)
        return refuse(err, ERR_NOT_FOUND, "node pool not found");
    VIEW_EACH (struct job, job, view, "job/")
        if (text_equal(job->node_pool, name) && !job_is_dead(view, job))
            return refuse(err, ERR_INVALID, "node pool \"%s\" has non-terminal jobs", name);
    VIEW_EACH (struct host_volume, volume, view, "host-volume/")
        if (text_equal(volume->node_pool, name))
            return refuse(err, ERR_INVALID, "node pool \"%s\" has volumes", name);
    txn_delete(txn, &node_pool_table, pool);
    return json_null();
}

static int check_readable(const struct call *call, struct error *err) {
    return call_allows(call, CAP_NODE_POOL_READ, requested_name(call)) ? 0 : error_denied(err);
}

static char *all_nodes(const struct call *call) {
    return call_prefix(call, &node_table);
}

static json_t *render_if_member(const struct call *call, const void *record) {
    const struct node *node = record;
    const char *name = requested_name(call);
    bool is_member = text_equal(name, ALL_POOLS) || text_equal(name, node->pool);
    return is_member ? render_node_stub(call, node) : NULL;
}

static const struct listing members = {all_nodes, NULL, render_if_member};

const struct endpoint node_pool_endpoints[] = {
    {
        .method = "NodePool.List",
        .routes = {"GET /v1/node/pools"},
        .reply_key = "NodePools",
        .access = ACCESS_ANY_CALLER,
        .read = list_pools,
    },
    {
        .method = "NodePool.GetNodePool",
        .request = &name_request_type,
        .routes = {"GET /v1/node/pool/{Name}"},
        .reply_key = "NodePool",
        .access = ACCESS_ANY_CALLER,
        .read = get_pool,
    },
    {
        .method = "NodePool.ListNodes",
        .request = &name_request_type,
        .routes = {"GET /v1/node/pool/{Name}/nodes"},
        .reply_key = "Nodes",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_NODE_READ,
        .list = &members,
        .check = check_readable,
    },
    {
        .method = "NodePool.UpsertNodePool",
        .request = &definition_request_type,
        .routes = {"PUT /v1/node/pools", "PUT /v1/node/pool/{Name}"},
        .body_key = "Definition",
        .access = ACCESS_ANY_CALLER,
        .write = put_pool,
    },
    {
        .method = "NodePool.DeleteNodePool",
        .request = &name_request_type,
        .routes = {"DELETE /v1/node/pool/{Name}"},
        .access = ACCESS_ANY_CALLER,
        .write = delete_pool,
    },
    {0},
};
