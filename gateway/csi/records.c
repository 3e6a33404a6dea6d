#include "gateway/csi/records.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/job/volumes.h"

static char *storage_marker(const char *plugin_id, const char *external_id) {
    return xasprintf("csi-volume/%s/%s", plugin_id, external_id);
}

const char *csi_storage_owner(struct view *view, const char *plugin_id, const char *external_id) {
    AUTO_FREE char *name = storage_marker(plugin_id, external_id);
    const struct marker *marker = view_marker(view, name);
    return marker ? marker->value : NULL;
}

int csi_volume_own_storage(struct view *view, struct txn *txn, const struct csi_volume *volume,
                           struct error *err) {
    AUTO_FREE char *name = storage_marker(volume->plugin_id, volume->external_id);
    AUTO_FREE char *owner = csi_volume_table.key(volume);
    const struct marker *marker = view_marker(view, name);
    if (marker && !text_equal(marker->value, owner))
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
    AUTO_FREE char *name = storage_marker(volume->plugin_id, volume->external_id);
    if (*volume->external_id)
        txn_delete(txn, &marker_table, &(struct marker){.name = name});
    txn_delete(txn, &csi_volume_table, volume);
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
