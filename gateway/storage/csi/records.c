#include "gateway/storage/csi/records.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/job/volumes.h"

/* The marker holds "<namespace>/<ID>" while a volume holds the storage, and else "<namespace>/". */
static char *storage_marker(enum csi_storage_kind kind, const char *plugin_id,
                            const char *external_id) {
    return xasprintf("%s/%s/%s", kind == CSI_STORED_VOLUME ? "csi-volume" : "csi-snapshot",
                     plugin_id, external_id);
}

const char *csi_storage_owner(struct view *view, enum csi_storage_kind kind, const char *plugin_id,
                              const char *external_id) {
    AUTO_FREE char *name = storage_marker(kind, plugin_id, external_id);
    const struct marker *marker = strchr(plugin_id, '/') ? NULL : view_marker(view, name);
    if (!marker)
        return NULL;
    AUTO_FREE char *owner = xstrndup(marker->value, strcspn(marker->value, "/"));
    const struct namespace *namespace = view_namespace(view, owner);
    return namespace ? namespace->name : NULL;
}

int csi_volume_own_storage(struct view *view, struct txn *txn, const struct csi_volume *volume,
                           struct error *err) {
    AUTO_FREE char *name =
        storage_marker(CSI_STORED_VOLUME, volume->plugin_id, volume->external_id);
    AUTO_FREE char *owner = csi_volume_table.key(volume);
    const struct marker *marker = view_marker(view, name);
    if (marker && !text_ends_with(marker->value, "/") && !text_equal(marker->value, owner))
        return error_set(err, ERR_INVALID,
                         "external volume %s is already registered under another ID",
                         volume->external_id);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = owner});
    return 0;
}

void csi_volume_put(struct txn *txn, struct csi_volume changed) {
    changed.modify_time_ns = clock_now_ns();
    txn_put(txn, &csi_volume_table, &changed);
}

void csi_volume_remove(struct txn *txn, const struct csi_volume *volume) {
    AUTO_FREE char *name =
        storage_marker(CSI_STORED_VOLUME, volume->plugin_id, volume->external_id);
    if (*volume->external_id)
        txn_delete(txn, &marker_table, &(struct marker){.name = name});
    txn_delete(txn, &csi_volume_table, volume);
}

static void give_to_namespace(struct txn *txn, enum csi_storage_kind kind, const char *plugin_id,
                              const char *external_id, const char *namespace) {
    AUTO_FREE char *name = storage_marker(kind, plugin_id, external_id);
    AUTO_FREE char *owner = xasprintf("%s/", namespace);
    txn_put(txn, &marker_table, &(struct marker){.name = name, .value = owner});
}

void csi_volume_deregister(struct txn *txn, const struct csi_volume *volume) {
    if (*volume->external_id)
        give_to_namespace(txn, CSI_STORED_VOLUME, volume->plugin_id, volume->external_id,
                          volume->namespace);
    txn_delete(txn, &csi_volume_table, volume);
}

void csi_snapshot_intent_put(struct txn *txn, struct csi_snapshot_intent changed) {
    struct csi_snapshot snapshot = *changed.snapshot;
    if (changed.state != CSI_VOLUME_CREATING)
        snapshot.secrets = (struct string_map){0};
    changed.snapshot = &snapshot;
    changed.modify_time_ns = clock_now_ns();
    txn_put(txn, &csi_snapshot_intent_table, &changed);
}

void csi_snapshot_record_error(struct txn *txn, const struct csi_snapshot_intent *intent,
                               enum csi_volume_state state, const struct error *err) {
    struct csi_snapshot_intent changed = *intent;
    changed.state = state;
    changed.error = (char *)err->message;
    changed.error_code = err->code;
    csi_snapshot_intent_put(txn, changed);
}

/* A plugin may take a name that it knows for a repeat, and answer with somebody else's snapshot. */
static int check_made(const struct csi_snapshot *wanted, const struct csi_snapshot *made,
                      struct error *err) {
    if (!*made->id)
        return error_set(err, ERR_PROTOCOL, "the plugin gave the snapshot no ID");
    if (*made->external_source_volume_id &&
        !text_equal(made->external_source_volume_id, wanted->external_source_volume_id))
        return error_set(err, ERR_INVALID, "a snapshot of another volume has the name \"%s\"",
                         wanted->name);
    return 0;
}

void csi_snapshot_record_made(struct txn *txn, const struct csi_snapshot_intent *intent,
                              const json_t *reply) {
    struct error err;
    CLEANUP(csi_snapshot_freep)
    struct csi_snapshot *made = record_decode(&csi_snapshot_type, reply, &err);
    if (!made || check_made(intent->snapshot, made, &err) < 0) {
        csi_snapshot_record_error(txn, intent, CSI_VOLUME_FAILED, &err);
        return;
    }
    give_to_namespace(txn, CSI_STORED_SNAPSHOT, intent->snapshot->plugin_id, made->id,
                      intent->namespace);
    csi_snapshot_intent_put(txn, (struct csi_snapshot_intent){intent->stamp, intent->id,
                                                              intent->namespace, made,
                                                              CSI_VOLUME_READY, .error = ""});
}

void csi_snapshot_forget(struct txn *txn, const char *plugin_id, const char *id) {
    AUTO_FREE char *name = storage_marker(CSI_STORED_SNAPSHOT, plugin_id, id);
    txn_delete(txn, &marker_table, &(struct marker){.name = name});
}

bool csi_claim_is_over(struct view *view, const struct csi_claim *claim) {
    const struct alloc *alloc = view_alloc(view, claim->alloc_id);
    return !alloc || alloc_is_finished(alloc);
}

static const struct mount_options *job_options(struct view *view, const struct csi_claim *claim) {
    const struct alloc *alloc = view_alloc(view, claim->alloc_id);
    const struct job *job = alloc ? view_job_of(view, alloc) : NULL;
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    for (size_t i = 0; group && i < group->volumes.count; i++) {
        const struct volume_request *request = group->volumes.items[i];
        AUTO_FREE char *id = volume_request_source(request, alloc->index);
        if (volume_request_is_csi(request) && text_equal(id, claim->volume_id))
            return request->mount_options;
    }
    return NULL;
}

json_t *csi_claim_arguments(struct view *view, const struct csi_volume *volume,
                            const struct csi_claim *claim) {
    const struct mount_options *own = job_options(view, claim);
    struct mount_options options = {.fs_type = ""};
    if (volume->mount_options)
        options = *volume->mount_options;
    if (own && *own->fs_type)
        options.fs_type = own->fs_type;
    if (own && own->flags.count)
        options.flags = own->flags;
    struct csi_volume merged = *volume;
    merged.mount_options = &options;
    return json_pack("{ss so so}", "PluginID", volume->plugin_id, "Volume",
                     record_encode(&csi_volume_type, &merged), "Claim",
                     record_encode(&csi_claim_type, claim));
}
