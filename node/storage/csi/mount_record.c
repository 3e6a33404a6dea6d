#include "node/storage/csi/mount_record.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/check.h"
#include "node/storage/csi/csi.h"
#include "node/task/state.h"

static const struct field mount_record_fields[] = {
    FIELD(mount_record, namespace, "Namespace", FIELD_STRING),
    FIELD(mount_record, volume_id, "VolumeID", FIELD_STRING),
    FIELD(mount_record, alloc_id, "AllocID", FIELD_STRING),
    FIELD(mount_record, plugin_id, "PluginID", FIELD_STRING),
    FIELD(mount_record, external_id, "ExternalID", FIELD_STRING),
    FIELD(mount_record, usage, "Usage", FIELD_STRING),
    FIELD(mount_record, folder, "Folder", FIELD_STRING),
};
const struct record_type mount_record_type = RECORD_TYPE(mount_record, mount_record_fields);

struct mount_record *mount_record_new(const struct csi_volume *volume,
                                      const struct csi_claim *claim, struct error *err) {
    if (check_name("namespace", claim->namespace, "/", err) < 0 ||
        check_name("volume ID", claim->volume_id, "/", err) < 0 ||
        check_identifier("allocation ID", claim->alloc_id, "-", err) < 0 ||
        csi_modes_validate(claim->access_mode, claim->attachment_mode, err) < 0)
        return NULL;
    AUTO_FREE char *usage = xasprintf("%s-%s-%s", claim->read_only ? "ro" : "rw",
                                      claim->attachment_mode, claim->access_mode);
    const struct mount_record record = {claim->namespace,  claim->volume_id,    claim->alloc_id,
                                        volume->plugin_id, volume->external_id, usage,
                                        (char *)""};
    return record_copy(&mount_record_type, &record);
}

char *mount_staging_path(const struct mount_record *record) {
    AUTO_FREE char *namespace = csi_folder_name(record->namespace);
    AUTO_FREE char *volume = csi_folder_name(record->volume_id);
    return xasprintf("staging/%s/%s/%s", namespace, volume, record->usage);
}

char *mount_target_path(const struct mount_record *record) {
    AUTO_FREE char *volume = csi_folder_name(record->volume_id);
    return xasprintf("per-alloc/%s/%s/%s", record->alloc_id, volume, record->usage);
}

static char *on_host(const char *root, const struct mount_record *record,
                     char *(*path_of)(const struct mount_record *)) {
    AUTO_FREE char *path = path_of(record);
    return xasprintf("%s/%s/%s", root, record->folder, path);
}

static char *record_file(const char *root, const struct mount_record *record) {
    return xasprintf("%s/mounts/%s.%s.json", root, record->alloc_id, record->volume_id);
}

static char *go_up(char *path) {
    *strrchr(path, '/') = 0;
    return path;
}

int mount_records_load(const char *root, struct vec *records, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/mounts", root);
    if (directory_make(path, 0700, err) < 0)
        return -1;
    DIR *files = opendir(path);
    if (!files)
        return error_errno(err, "open %s", path);
    for (const struct dirent *entry; (entry = readdir(files));) {
        if (!text_ends_with(entry->d_name, ".json"))
            continue;
        AUTO_FREE char *file = xasprintf("%s/%s", path, entry->d_name);
        struct mount_record *record = state_read(file, &mount_record_type, err);
        if (record)
            vec_push(records, record);
        else
            log_error("cannot recover the mount of a CSI volume: %s", err->message);
    }
    closedir(files);
    return 0;
}

int mount_record_save(const char *root, const struct mount_record *record, struct error *err) {
    AUTO_FREE char *file = record_file(root, record);
    AUTO_FREE char *staging = on_host(root, record, mount_staging_path);
    AUTO_FREE char *target = on_host(root, record, mount_target_path);
    json_auto_t *encoded = state_encode(&mount_record_type, record);
    if (state_write(file, encoded, err) < 0 || directory_make(staging, 0700, err) < 0)
        return -1;
    return directory_make(go_up(target), 0700, err);
}

/* Files that a plugin left there may be somebody's data, so they stay. */
static int remove_mount_point(char *path, int parents, struct error *err) {
    if (remove(path) < 0 && errno != ENOENT) {
        if (errno == EBUSY)
            return error_set(err, ERR_FAILED, "the plugin has left %s mounted", path);
        log_warn("could not remove %s: %s", path, strerror(errno));
    }
    while (parents-- > 0)
        rmdir(go_up(path)); /* fails while another mount uses the folder */
    return 0;
}

int mount_record_confirm_unmounted(const char *root, const struct mount_record *record,
                                   bool is_staging, struct error *err) {
    AUTO_FREE char *path =
        on_host(root, record, is_staging ? mount_staging_path : mount_target_path);
    /* A plugin may mount below the path, so a folder that is not empty proves nothing. */
    if (remove(path) < 0 && errno != ENOENT)
        return error_set(err, ERR_FAILED, "the plugin may have left %s mounted: %s", path,
                         strerror(errno));
    return 0;
}

int mount_record_remove(const char *root, const struct mount_record *record, bool with_staging,
                        struct error *err) {
    AUTO_FREE char *file = record_file(root, record);
    AUTO_FREE char *staging = on_host(root, record, mount_staging_path);
    AUTO_FREE char *target = on_host(root, record, mount_target_path);
    if (remove_mount_point(target, 2, err) < 0 ||
        (with_staging && remove_mount_point(staging, 1, err) < 0))
        return -1;
    return unlink(file) < 0 && errno != ENOENT ? error_errno(err, "remove %s", file) : 0;
}
