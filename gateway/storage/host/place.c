#include "gateway/storage/host/place.h"

#include "base/text.h"
#include "model/job/constraint.h"

#define VOLUMES_NODE_PROTOCOL 3

static bool takes_any_pool(const struct host_volume *volume) {
    return !*volume->node_pool || text_equal(volume->node_pool, ALL_POOLS);
}

static bool is_in_pool(const struct host_volume *volume, const struct node *node) {
    return takes_any_pool(volume) || text_equal(volume->node_pool, node->pool);
}

static int check_pool(struct view *view, const struct host_volume *volume, struct error *err) {
    if (takes_any_pool(volume) || text_equal(volume->node_pool, DEFAULT_POOL) ||
        view_get(view, "node-pool/%s", volume->node_pool))
        return 0;
    VIEW_EACH (struct node, node, view, "node/")
        if (is_in_pool(volume, node))
            return 0;
    return error_set(err, ERR_INVALID, "node pool \"%s\" does not exist", volume->node_pool);
}

static int check_node(struct view *view, const struct host_volume *volume, struct error *err) {
    const struct node *node = view_node(view, volume->node_id);
    if (!node)
        return error_set(err, ERR_INVALID, "node \"%s\" does not exist", volume->node_id);
    if (!is_in_pool(volume, node))
        return error_set(err, ERR_INVALID, "node \"%s\" is not in pool \"%s\"", node->id,
                         volume->node_pool);
    if (node->status != NODE_READY)
        return error_set(err, ERR_UNAVAILABLE, "node %s is down", node->name);
    if (node->protocol < VOLUMES_NODE_PROTOCOL)
        return error_set(err, ERR_UNSUPPORTED,
                         "node %s is too old for host volumes: it runs orch %s", node->name,
                         node->version);
    return 0;
}

static bool has_name(struct view *view, const struct node *node, const char *name) {
    VEC_EACH (const struct static_volume, fixed, &node->static_volumes)
        if (text_equal(fixed->name, name))
            return true;
    return view_host_volume_on(view, node->id, name);
}

static bool is_feasible(const struct host_volume *volume, const struct node *node) {
    AUTO_FREE char *plugin = xasprintf(HOST_VOLUME_PLUGIN_ATTRIBUTE, volume->plugin_id);
    AUTO_FREE char *obstacle = constraints_first_unmet(&volume->constraints, node);
    return node->protocol >= VOLUMES_NODE_PROTOCOL && !obstacle &&
           (!*volume->plugin_id || string_map_get(&node->attributes, plugin));
}

int volume_place(struct view *view, const struct namespace *namespace, struct host_volume *volume,
                 struct error *err) {
    if (check_pool(view, volume, err) < 0 ||
        (*volume->node_id && check_node(view, volume, err) < 0))
        return -1;
    size_t existing = 0, governed = 0, infeasible = 0;
    AUTO_FREE char *candidates = xasprintf("node/%s", volume->node_id);
    VIEW_EACH (struct node, node, view, candidates) {
        if (node->status != NODE_READY || !is_in_pool(volume, node))
            continue;
        /* First, so that nothing is told about the nodes of a forbidden pool. */
        if (!namespace_allows_pool(namespace, node->pool)) {
            governed++;
        } else if (has_name(view, node, volume->name)) {
            existing++;
        } else if (!is_feasible(volume, node)) {
            infeasible++;
        } else {
            text_replace(&volume->node_id, node->id);
            text_replace(&volume->node_pool, node->pool);
            return 0;
        }
    }
    return error_set(err, ERR_INVALID,
                     "could not place volume \"%s\": no node meets constraints: %zu nodes had "
                     "existing volume, %zu nodes filtered by node pool governance, %zu nodes were "
                     "infeasible",
                     volume->name, existing, governed, infeasible);
}
