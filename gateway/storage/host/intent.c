#include "gateway/storage/host/intent.h"

#include "base/text.h"
#include "gateway/cluster/members.h"
#include "gateway/storage/host/place.h"
#include "gateway/storage/host/records.h"
#include "model/job/volumes.h"

#define VOLUMES_SERVER_PROTOCOL 2
#define DEFAULT_PLUGIN "default"

/* The spec without what is not the user's to say. */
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
    if (members_check_protocol(view, VOLUMES_SERVER_PROTOCOL, "host volumes", err) < 0)
        return -1;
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
