/* What a node keeps on disk of one allocation's use of a CSI volume: a record, which is saved
 * before the plugin hears of it and holds no secret, and folders. */
#pragma once

#include "model/volume/csi.h"

struct mount_record {
    char *namespace, *volume_id, *alloc_id;
    char *plugin_id, *external_id;
    char *usage;  /* such as "rw-file-system-single-node-writer" */
    char *folder; /* its plugin's, beneath the root; empty until one has been chosen */
};

DECLARE_RECORD(mount_record)

/* Fails if the names in the claim would not make safe paths. */
MUST_USE struct mount_record *mount_record_new(const struct csi_volume *volume,
                                               const struct csi_claim *claim, struct error *err);
/* Both return a path relative to `folder`, to free. */
char *mount_staging_path(const struct mount_record *record);
char *mount_target_path(const struct mount_record *record);

/* The rest block. */
MUST_USE int mount_records_load(const char *root, struct vec *records, struct error *err);
/* Saves the record, then makes the staging folder and the target's parent. */
MUST_USE int mount_record_save(const char *root, const struct mount_record *record,
                               struct error *err);
/* Removes the staging folder or the target. Fails unless that is then gone. */
MUST_USE int mount_record_confirm_unmounted(const char *root, const struct mount_record *record,
                                            bool is_staging, struct error *err);
/* Removes the folders, then the record. Fails if a folder is still a mount point, and never removes
 * what is inside one. */
MUST_USE int mount_record_remove(const char *root, const struct mount_record *record,
                                 bool with_staging, struct error *err);
