#include "node/storage/csi/csi.h"

#include "base/file.h"
#include "node/storage/csi/mounter.h"

int csi_init(struct csi *csi, const char *data_dir, struct error *err) {
    AUTO_FREE char *root = xasprintf("%s/client/csi", data_dir);
    if (directory_make(root, 0700, err) < 0)
        return -1;
    /* A driver takes no link in the path of a mount. */
    if (!(csi->root = realpath(root, NULL)))
        return error_errno(err, "resolve %s", root);
    return mounter_load(csi, err);
}

void csi_deinit(struct csi *csi) {
    mounter_clear(csi);
    defer_cancel(&csi->report);
    vec_clear(&csi->plugins);
    vec_clear(&csi->claim_watchers);
    free(csi->root);
}

/* ".." is a valid ID. */
char *csi_folder_name(const char *id) {
    return xasprintf("%s%s", *id == '.' || *id == '%' ? "%" : "", id);
}
