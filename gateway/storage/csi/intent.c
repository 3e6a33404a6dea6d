#include "gateway/storage/csi/intent.h"

#include "base/text.h"
#include "gateway/cluster/members.h"
#include "gateway/scheduler/csi_plugins.h"
#include "gateway/storage/csi/records.h"
#include "model/check.h"

#define SNAPSHOTS_SERVER_PROTOCOL 4
#define MAX_SNAPSHOT_BYTES (128 * KIB)
#define NAME_MARK_DIGITS 12

static int keep_fixed(const char *what, char **field, char *old, struct error *err) {
    if (!**field)
        *field = old;
    return text_equal(*field, old)
               ? 0
               : error_set(err, ERR_INVALID, "volume %s cannot be updated: it is \"%s\"", what,
                           old);
}

static bool maps_equal(const struct string_map *a, const struct string_map *b) {
    for (size_t i = 0; i < a->count && a->count == b->count; i++)
        if (!text_equal(a->pairs[i].key, b->pairs[i].key) ||
            !text_equal(a->pairs[i].value, b->pairs[i].value))
            return false;
    return a->count == b->count;
}

static bool topologies_equal(const struct vec *a, const struct vec *b) {
    for (size_t i = 0; i < a->count && a->count == b->count; i++)
        if (!record_equal(&csi_topology_type, a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

/* A volume's topologies are settled when it is made, so another request would have no effect. */
static bool changes_topologies(const struct csi_volume *update, const struct csi_volume *old) {
    const struct csi_topology_request none = {0};
    const struct csi_topology_request *wanted = update->requested_topologies ?: &none;
    const struct csi_topology_request *had = old->requested_topologies ?: &none;
    return (wanted->required.count || wanted->preferred.count) &&
           !(topologies_equal(&wanted->required, &had->required) &&
             topologies_equal(&wanted->preferred, &had->preferred));
}

/* `update` is a shallow copy with mount options of its own, and borrows from `old` what the user
 * left out. */
static int merge(struct csi_volume *update, const struct csi_volume *old, struct error *err) {
    if (keep_fixed("name", &update->name, old->name, err) < 0 ||
        keep_fixed("plugin ID", &update->plugin_id, old->plugin_id, err) < 0 ||
        keep_fixed("external ID", &update->external_id, old->external_id, err) < 0 ||
        keep_fixed("snapshot ID", &update->snapshot_id, old->snapshot_id, err) < 0 ||
        keep_fixed("clone ID", &update->clone_id, old->clone_id, err) < 0)
        return -1;
    if (update->parameters.count && !maps_equal(&update->parameters, &old->parameters))
        return error_set(err, ERR_INVALID, "volume parameters cannot be updated");
    if (changes_topologies(update, old))
        return error_set(err, ERR_INVALID, "volume topology request cannot be updated");
    if (old->capacity_bytes && update->capacity_min_bytes > old->capacity_bytes)
        return error_set(err, ERR_INVALID, "the volume has %jd bytes, and cannot be expanded",
                         (intmax_t)old->capacity_bytes);
    update->parameters = old->parameters;
    update->capacity_bytes = old->capacity_bytes;
    update->topologies = old->topologies;
    update->requested_topologies = old->requested_topologies;
    bool creates = update->state == CSI_VOLUME_CREATING;
    update->state = old->state;
    if (!update->capacity_min_bytes && !update->capacity_max_bytes) {
        update->capacity_min_bytes = old->capacity_min_bytes;
        update->capacity_max_bytes = old->capacity_max_bytes;
    }
    if (!update->capabilities.count)
        update->capabilities = old->capabilities;
    if (!update->secrets.count)
        update->secrets = old->secrets;
    if (!update->context.count || creates) /* then the context is the plugin's answer */
        update->context = old->context;
    if (!update->mount_options)
        update->mount_options = old->mount_options;
    else if (strings_contain(&update->mount_options->flags, REDACTED))
        update->mount_options->flags =
            old->mount_options ? old->mount_options->flags : (struct strings){0};
    return 0;
}

static int check_can_create(struct view *view, const struct csi_volume *volume, struct error *err) {
    const struct csi_instance *controller = csi_controller(view, volume->plugin_id);
    if (!controller)
        return error_set(err, ERR_UNAVAILABLE, "plugin %s has no healthy controller",
                         volume->plugin_id);
    if (!controller->creates)
        return error_set(err, ERR_UNSUPPORTED, "plugin %s does not create or delete volumes",
                         volume->plugin_id);
    return 0;
}

static int check_storage(struct view *view, const struct csi_intent *intent,
                         const struct csi_volume *volume, enum csi_storage_kind kind,
                         const char *id, struct error *err) {
    const char *owner = csi_storage_owner(view, kind, volume->plugin_id, id);
    return *id ? csi_reach_check(&intent->reach, volume->namespace, owner, id, err) : 0;
}

/* Storage is named by the plugin's IDs, which must not open another namespace's data. */
static int check_new_storage(struct view *view, const struct csi_intent *intent,
                             const struct csi_volume *volume, struct error *err) {
    if (intent->verb == CSI_REGISTER)
        return check_storage(view, intent, volume, CSI_STORED_VOLUME, volume->external_id, err);
    if (check_storage(view, intent, volume, CSI_STORED_VOLUME, volume->clone_id, err) < 0)
        return -1;
    return check_storage(view, intent, volume, CSI_STORED_SNAPSHOT, volume->snapshot_id, err);
}

/* A plugin answers a name that it knows with the storage that has it. So the names of a caller who
 * may not adopt storage end in a mark of the namespace. */
static char *storage_name(const struct csi_intent *intent, const struct csi_volume *volume) {
    if (intent->reach.is_admin || intent->verb != CSI_CREATE)
        return xstrdup("");
    AUTO_FREE char *whole =
        xasprintf("%s/%s", volume->namespace, *volume->name ? volume->name : volume->id);
    AUTO_FREE char *hash = secret_hash(whole);
    AUTO_FREE char *start = text_cut(strchr(whole, '/') + 1, MAX_NAME_BYTES - 1 - NAME_MARK_DIGITS);
    return xasprintf("%s-%.*s", start, NAME_MARK_DIGITS, hash);
}

static bool has_capability_of(const struct csi_volume *volume, const struct csi_claim *claim) {
    VEC_EACH (const struct volume_capability, each, &volume->capabilities)
        if (text_equal(each->access_mode, claim->access_mode) &&
            text_equal(each->attachment_mode, claim->attachment_mode))
            return true;
    return false;
}

static bool changes_mount_options(const struct csi_volume *update, const struct csi_volume *old) {
    const struct mount_options none = {.fs_type = ""};
    return !record_equal(&mount_options_type, update->mount_options ?: &none,
                         old->mount_options ?: &none);
}

/* A node stages and publishes a claim again after a restart, and must then ask for the same. Every
 * placement writes the volume's record, so no claim can slip in after this check. */
static int check_claims_fit(struct view *view, const struct csi_volume *update,
                            const struct csi_volume *old, struct error *err) {
    AUTO_FREE char *prefix = csi_claims_of_volume(old->namespace, old->id);
    bool has_new_options = changes_mount_options(update, old);
    VIEW_EACH (struct csi_claim, claim, view, prefix) {
        if (claim->state == CSI_CLAIM_UNMOUNTED)
            continue;
        if (has_capability_of(old, claim) && !has_capability_of(update, claim))
            return error_set(err, ERR_INVALID,
                             "the capability %s, %s cannot be removed: allocation %s uses it",
                             claim->access_mode, claim->attachment_mode, claim->alloc_id);
        if (has_new_options)
            return error_set(err, ERR_INVALID,
                             "mount options cannot be updated: allocation %s uses the volume",
                             claim->alloc_id);
    }
    return 0;
}

struct csi_volume *csi_intent_volume(struct view *view, const struct csi_intent *intent,
                                     struct error *err) {
    struct csi_volume volume = *intent->spec;
    const struct csi_volume *old = view_csi_volume(view, volume.namespace, volume.id);
    struct mount_options mount_options;
    if (volume.mount_options) {
        mount_options = *volume.mount_options;
        volume.mount_options = &mount_options;
    }
    bool creates = intent->verb == CSI_CREATE;
    volume.operation_id = intent->operation_id;
    volume.delete_secrets = (struct string_map){0};
    AUTO_FREE char *new_name = storage_name(intent, &volume);
    volume.storage_name = old ? old->storage_name : new_name;
    volume.error = "";
    volume.error_code = volume.capacity_bytes = 0;
    volume.state = creates ? CSI_VOLUME_CREATING : CSI_VOLUME_READY;
    volume.topologies = !creates && volume.requested_topologies
                            ? volume.requested_topologies->required
                            : (struct vec){0};
    if (creates && !old) {
        volume.external_id = "";
        volume.name = *volume.name ? volume.name : volume.id;
    }
    if (old && old->state != CSI_VOLUME_READY && old->state != volume.state)
        error_set(err, ERR_INVALID, "volume %s is being created or deleted", old->id);
    else if ((old && merge(&volume, old, err) < 0) || csi_volume_validate(&volume, err) < 0 ||
             (old && check_claims_fit(view, &volume, old, err) < 0) ||
             !csi_plugin_find(view, volume.plugin_id, err))
        return NULL;
    else if (!view_namespace(view, volume.namespace))
        error_set(err, ERR_INVALID, "namespace \"%s\" does not exist", volume.namespace);
    else if (!creates && !*volume.external_id)
        error_set(err, ERR_INVALID, "missing external ID");
    else if ((volume.state == CSI_VOLUME_READY || check_can_create(view, &volume, err) == 0) &&
             (old || check_new_storage(view, intent, &volume, err) == 0))
        return record_copy(&csi_volume_type, &volume);
    return NULL;
}

static int record_volume(struct view *view, const struct csi_intent *intent, struct txn *txn,
                         struct error *err) {
    CLEANUP(csi_volume_freep) struct csi_volume *volume = csi_intent_volume(view, intent, err);
    if (!volume || (*volume->external_id && csi_volume_own_storage(view, txn, volume, err) < 0))
        return -1;
    AUTO_FREE char *registrations = xasprintf(REGISTRATIONS_MARKER, volume->namespace);
    txn_depend(txn, &namespace_table, &(struct namespace){.name = volume->namespace});
    txn_overwrite(txn, &marker_table, &(struct marker){.name = registrations, .value = volume->id});
    csi_volume_put(txn, *volume);
    return 0;
}

/* Every placement writes the volume's record, so a write that relies on this check fails if a
 * placement comes between. */
static int check_unused(struct view *view, const struct csi_volume *volume, bool only_live,
                        struct error *err) {
    AUTO_FREE char *prefix = csi_claims_of_volume(volume->namespace, volume->id);
    VIEW_EACH (struct csi_claim, claim, view, prefix) {
        bool is_over = csi_claim_is_over(view, claim);
        if (!is_over || !only_live)
            return error_set(err, ERR_INVALID, "volume in use: %s, %s allocation %s", volume->id,
                             is_over ? "still being released by" : "by", claim->alloc_id);
    }
    return 0;
}

static int record_delete(struct view *view, const struct csi_intent *intent,
                         const struct csi_volume *old, struct txn *txn, struct error *err) {
    if (old->state == CSI_VOLUME_CREATING)
        return error_set(err, ERR_INVALID, "volume %s is still being created", old->id);
    if (check_unused(view, old, false, err) < 0 || check_can_create(view, old, err) < 0)
        return -1;
    CLEANUP(csi_volume_freep) struct csi_volume *doomed = record_copy(&csi_volume_type, old);
    string_map_clear(&doomed->delete_secrets);
    string_map_merge(&doomed->delete_secrets, &intent->spec->secrets);
    if (csi_volume_validate(doomed, err) < 0)
        return -1;
    text_replace(&doomed->operation_id, intent->operation_id);
    text_replace(&doomed->error, "");
    doomed->error_code = 0;
    doomed->state = CSI_VOLUME_DELETING;
    csi_volume_put(txn, *doomed);
    return 0;
}

static int record_deregister(struct view *view, const struct csi_intent *intent,
                             const struct csi_volume *old, struct txn *txn, struct error *err) {
    if (old->state != CSI_VOLUME_READY && !intent->is_forced)
        return error_set(err, ERR_INVALID, "volume %s is being created or deleted", old->id);
    if (check_unused(view, old, intent->is_forced, err) < 0)
        return -1;
    csi_volume_deregister(txn, old);
    return 0;
}

static char *claims_to_detach(const struct csi_intent *intent) {
    AUTO_FREE char *all = csi_claims_of_volume(intent->spec->namespace, intent->spec->id);
    return xasprintf("%s%s/", all, intent->node_id);
}

static int record_detach(struct view *view, const struct csi_intent *intent, struct txn *txn,
                         struct error *err) {
    if (!view_node(view, intent->node_id))
        return error_set(err, ERR_NOT_FOUND, "Unknown node \"%s\"", intent->node_id);
    AUTO_FREE char *prefix = claims_to_detach(intent);
    VIEW_EACH (struct csi_claim, claim, view, prefix) {
        if (!csi_claim_is_over(view, claim))
            return error_set(err, ERR_INVALID, "volume in use: %s, by allocation %s",
                             claim->volume_id, claim->alloc_id);
        struct csi_claim forced = *claim;
        forced.is_forced = true;
        forced.error = "";
        if (txn_ops_left(txn))
            txn_put(txn, &csi_claim_table, &forced);
    }
    return 0;
}

static int record_snapshot(struct view *view, const struct csi_intent *intent,
                           const struct csi_volume *source, struct txn *txn, struct error *err) {
    const struct csi_instance *controller = csi_controller(view, source->plugin_id);
    if (members_check_protocol(view, SNAPSHOTS_SERVER_PROTOCOL, "CSI snapshots", err) < 0)
        return -1;
    if (source->state != CSI_VOLUME_READY)
        return error_set(err, ERR_INVALID, "volume %s is being created or deleted", source->id);
    if (!controller)
        return error_set(err, ERR_UNAVAILABLE, "plugin %s has no healthy controller",
                         source->plugin_id);
    if (!controller->snapshots)
        return error_set(err, ERR_UNSUPPORTED, "plugin %s does not support snapshots",
                         source->plugin_id);
    CLEANUP(csi_snapshot_freep)
    struct csi_snapshot *snapshot = record_copy(&csi_snapshot_type, intent->snapshot);
    text_replace(&snapshot->plugin_id, source->plugin_id);
    text_replace(&snapshot->external_source_volume_id, source->external_id);
    string_map_merge(&snapshot->secrets, &source->secrets);
    string_map_merge(&snapshot->secrets, &intent->snapshot->secrets);
    json_auto_t *encoded = record_encode(&csi_snapshot_type, snapshot);
    if (check_size("the snapshot", encoded, MAX_SNAPSHOT_BYTES, err) < 0)
        return -1;
    txn_depend(txn, &csi_volume_table, source);
    csi_snapshot_intent_put(txn, (struct csi_snapshot_intent){.id = intent->operation_id,
                                                              .namespace = source->namespace,
                                                              .snapshot = snapshot,
                                                              .state = CSI_VOLUME_CREATING,
                                                              .error = ""});
    return 0;
}

int csi_intent_record(struct view *view, const struct csi_intent *intent, struct txn *txn,
                      struct error *err) {
    if (intent->verb == CSI_CREATE || intent->verb == CSI_REGISTER)
        return record_volume(view, intent, txn, err);
    const struct csi_volume *old = view_csi_volume(view, intent->spec->namespace, intent->spec->id);
    if (!old)
        return error_set(err, ERR_NOT_FOUND, "volume not found: %s", intent->spec->id);
    if (intent->verb == CSI_DETACH)
        return record_detach(view, intent, txn, err);
    if (intent->verb == CSI_SNAPSHOT)
        return record_snapshot(view, intent, old, txn, err);
    return intent->verb == CSI_DELETE ? record_delete(view, intent, old, txn, err)
                                      : record_deregister(view, intent, old, txn, err);
}

static int detach_outcome(struct view *view, const struct csi_intent *intent, struct error *err) {
    AUTO_FREE char *prefix = claims_to_detach(intent);
    int outcome = 1;
    VIEW_EACH (struct csi_claim, claim, view, prefix) {
        if (claim->is_forced && *claim->error && claim->state == CSI_CLAIM_UNMOUNTED)
            return error_set(err, ERR_UNAVAILABLE, "%.400s; it will be tried again", claim->error);
        outcome &= !claim->is_forced;
    }
    return outcome;
}

const struct csi_snapshot_intent *csi_intent_snapshot(struct view *view,
                                                      const struct csi_intent *intent) {
    return view_get(view, "%s/%s", csi_snapshot_intent_table.name, intent->operation_id);
}

static int report_error(int64_t code, const char *text, bool is_under_way, struct error *err) {
    return error_set(err, (enum error_code)code, "%.450s%s", text,
                     is_under_way ? "; it will be tried again" : "");
}

static int snapshot_outcome(struct view *view, const struct csi_intent *intent, struct error *err) {
    const struct csi_snapshot_intent *stored = csi_intent_snapshot(view, intent);
    if (!stored)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "the plugin's answer is no longer known");
    bool is_under_way = stored->state == CSI_VOLUME_CREATING;
    return stored->error_code ? report_error(stored->error_code, stored->error, is_under_way, err)
                              : !is_under_way;
}

int csi_intent_outcome(struct view *view, const struct csi_intent *intent, struct error *err) {
    if (intent->verb == CSI_REGISTER || intent->verb == CSI_DEREGISTER)
        return 1;
    if (intent->verb == CSI_DETACH)
        return detach_outcome(view, intent, err);
    if (intent->verb == CSI_SNAPSHOT)
        return snapshot_outcome(view, intent, err);
    const struct csi_volume *volume =
        view_get(view, "csi-volume/%s/%s", intent->spec->namespace, intent->spec->id);
    if (!volume)
        return intent->verb == CSI_DELETE ? 1 : error_set(err, ERR_GONE, "the volume was removed");
    /* A repeated request shares the outcome of the first. */
    bool is_under_way =
        volume->state == (intent->verb == CSI_CREATE ? CSI_VOLUME_CREATING : CSI_VOLUME_DELETING);
    if (volume->error_code)
        return report_error(volume->error_code, volume->error, is_under_way, err);
    return !is_under_way;
}
