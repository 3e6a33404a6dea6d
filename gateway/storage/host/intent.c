#include "gateway/storage/host/intent.h"

#include "base/text.h"
#include "gateway/storage/host/records.h"
#include "model/job/constraint.h"
#include "model/job/volumes.h"

#define DEFAULT_PLUGIN "default"

/* Placing a new volume on a node. */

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
    return !obstacle && (!*volume->plugin_id || string_map_get(&node->attributes, plugin));
}

/* Sets the volume's node and pool. A node that the user names is held to the same rules. */
static int volume_place(struct view *view, const struct namespace *namespace,
                        struct host_volume *volume, struct error *err) {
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

/* Recording the intent. */

/* The spec without the members that a user may not set. */
static struct host_volume *copy_spec(const struct volume_intent *intent) {
    struct host_volume spec = *intent->spec;
    spec.id = intent->volume_id;
    spec.operation = NULL;
    if (intent->verb == VERB_REGISTER) {
        spec.plugin_id = "";
    } else {
        spec.host_path = "";
        spec.capacity_bytes = 0;
    }
    return record_copy(&host_volume_type, &spec);
}

static int validate(struct host_volume *volume, struct error *err) {
    if (!volume->capabilities.count)
        vec_push(&volume->capabilities, record_new(&volume_capability_type));
    VEC_EACH (struct volume_capability, capability, &volume->capabilities) {
        text_default(&capability->access_mode, ACCESS_WRITER);
        text_default(&capability->attachment_mode, ATTACHMENT_FILE_SYSTEM);
    }
    if (host_volume_validate(volume, err) < 0)
        return error_wrap(err, "volume validation failed");
    if (!*volume->plugin_id && !*volume->node_id)
        return error_set(err, ERR_INVALID, "cannot register volume: node ID is required");
    if (!*volume->plugin_id && *volume->host_path != '/')
        return error_set(err, ERR_INVALID,
                         "cannot register volume: an absolute host path is required");
    return 0;
}

static int record_new_volume(struct view *view, const struct volume_intent *intent, struct txn *txn,
                             struct error *err) {
    CLEANUP(host_volume_freep) struct host_volume *volume = copy_spec(intent);
    const struct namespace *namespace = view_namespace(view, volume->namespace);
    if (!namespace)
        return error_set(err, ERR_INVALID, "namespace \"%s\" does not exist", volume->namespace);
    if (intent->verb == VERB_CREATE)
        text_default(&volume->plugin_id, DEFAULT_PLUGIN);
    if (validate(volume, err) < 0 || volume_place(view, namespace, volume, err) < 0)
        return -1;
    /* The path counts only once the node has vouched for it. */
    struct host_volume added = *volume;
    added.host_path = "";
    added.operation =
        &(struct volume_operation){intent->operation_id, VOLUME_ACTION_PROVIDE, volume, 0, ""};
    volume_add(txn, &added);
    return 0;
}

static int keep_fixed(const char *what, char **field, const char *old, struct error *err) {
    text_default(field, old);
    return text_equal(*field, old)
               ? 0
               : error_set(err, ERR_INVALID, "%s cannot be updated: it is \"%s\"", what, old);
}

static void keep_list(struct vec *list, const struct vec *old, const struct record_type *type) {
    if (list->count)
        return;
    VEC_EACH (void, item, old)
        vec_push(list, record_copy(type, item));
}

static void keep_omitted(struct host_volume *update, const struct host_volume *old) {
    keep_list(&update->constraints, &old->constraints, &constraint_type);
    keep_list(&update->capabilities, &old->capabilities, &volume_capability_type);
    if (!update->parameters.count)
        string_map_merge(&update->parameters, &old->parameters);
    if (!update->capacity_min_bytes)
        update->capacity_min_bytes = old->capacity_min_bytes;
    if (!update->capacity_max_bytes)
        update->capacity_max_bytes = old->capacity_max_bytes;
    if (!update->capacity_bytes)
        update->capacity_bytes = old->capacity_bytes;
    text_default(&update->host_path, old->host_path);
    update->create_time_ns = old->create_time_ns;
}

static int record_update(struct view *view, const struct volume_intent *intent,
                         const struct host_volume *old, struct txn *txn, struct error *err) {
    if ((intent->verb == VERB_CREATE) != (*old->plugin_id != '\0'))
        return error_set(err, ERR_INVALID, "volume %s can only be updated by %s, which made it",
                         old->id, *old->plugin_id ? "create" : "register");
    CLEANUP(host_volume_freep) struct host_volume *update = copy_spec(intent);
    if (text_equal(update->node_pool, ALL_POOLS))
        text_replace(&update->node_pool, "");
    keep_omitted(update, old);
    if (keep_fixed("name", &update->name, old->name, err) < 0 ||
        keep_fixed("plugin ID", &update->plugin_id, old->plugin_id, err) < 0 ||
        keep_fixed("node ID", &update->node_id, old->node_id, err) < 0 ||
        keep_fixed("node pool", &update->node_pool, old->node_pool, err) < 0 ||
        validate(update, err) < 0 || volume_check_unused(view, old, err) < 0)
        return -1;
    if (intent->spec->capacity_max_bytes && update->capacity_max_bytes < update->capacity_bytes)
        return error_set(
            err, ERR_INVALID,
            "capacity_max (%jd) cannot be less than existing provisioned capacity (%jd)",
            (intmax_t)update->capacity_max_bytes, (intmax_t)update->capacity_bytes);
    struct host_volume changed = *old;
    changed.operation =
        &(struct volume_operation){intent->operation_id, VOLUME_ACTION_PROVIDE, update, 0, ""};
    volume_put(view, txn, changed);
    return 0;
}

static int record_delete(struct view *view, const struct volume_intent *intent,
                         const struct host_volume *old, struct txn *txn, struct error *err) {
    if (volume_check_unused(view, old, err) < 0)
        return -1;
    if (volume_node_is_gone(view, old)) {
        txn_depend(txn, &node_table, &(struct node){.id = old->node_id});
        volume_forget(txn, old);
        return 0;
    }
    enum volume_action action =
        intent->is_forced ? VOLUME_ACTION_FORCE_DELETE : VOLUME_ACTION_DELETE;
    struct host_volume changed = *old;
    changed.operation = &(struct volume_operation){intent->operation_id, action, NULL, 0, ""};
    volume_put(view, txn, changed);
    return 0;
}

int volume_intent_record(struct view *view, const struct volume_intent *intent, struct txn *txn,
                         struct error *err) {
    bool deletes = intent->verb == VERB_DELETE;
    if (!deletes && !*intent->spec->id)
        return record_new_volume(view, intent, txn, err);
    const struct host_volume *old = view_host_volume(view, intent->volume_id);
    if (!old || !text_equal(old->namespace, intent->spec->namespace))
        return deletes ? error_set(err, ERR_NOT_FOUND, "volume not found")
                       : error_set(err, ERR_INVALID,
                                   "cannot update volume \"%s\": volume does not exist",
                                   intent->volume_id);
    bool is_gone = volume_node_is_gone(view, old);
    if (is_gone && !intent->is_forced)
        return error_set(err, ERR_UNAVAILABLE, "node %s is down%s", old->node_id,
                         deletes ? ": use -force to forget the volume and leave its data there"
                                 : "");
    if (!is_gone && host_volume_is_busy(old))
        return 0;
    return deletes ? record_delete(view, intent, old, txn, err)
                   : record_update(view, intent, old, txn, err);
}
