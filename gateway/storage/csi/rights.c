#include "gateway/storage/csi/rights.h"

#include "base/text.h"

static bool may_see(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_CSI_READ_VOLUME, namespace) ||
           call_allows(call, CAP_CSI_MOUNT_VOLUME, namespace);
}

bool csi_may_list(const struct call *call, const char *namespace) {
    return may_see(call, namespace) || call_allows(call, CAP_CSI_LIST_VOLUME, namespace) ||
           call_allows(call, CAP_LIST_JOBS, namespace);
}

bool csi_may_read(const struct call *call, const char *namespace) {
    return may_see(call, namespace) || call_allows(call, CAP_READ_JOB, namespace);
}

bool csi_may_list_external(const struct call *call, const char *namespace) {
    return csi_may_list(call, namespace) && call_allows(call, CAP_PLUGIN_READ, "");
}

bool csi_may_mount(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_CSI_MOUNT_VOLUME, namespace) &&
           call_allows(call, CAP_PLUGIN_READ, "");
}

bool csi_may_write(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_CSI_WRITE_VOLUME, namespace) &&
           call_allows(call, CAP_PLUGIN_READ, "");
}

bool csi_may_write_somewhere(const struct call *call, const char *namespace) {
    return csi_may_write(call, "*");
}

struct csi_reach csi_reach_of(const struct call *call,
                              bool (*allows)(const struct call *call, const char *namespace)) {
    struct csi_reach reach = {.is_admin = call_allows(call, CAP_PLUGIN_WRITE, "")};
    VIEW_EACH (struct namespace, namespace, call->server->view, "namespace/")
        if (allows(call, namespace->name))
            strings_add(&reach.namespaces, namespace->name);
    return reach;
}

void csi_reach_clear(struct csi_reach *reach) {
    strings_clear(&reach->namespaces);
}

bool csi_reach_includes(const struct csi_reach *reach, const char *namespace, const char *owner) {
    if (!owner)
        return reach->is_admin;
    return strings_contain(&reach->namespaces, owner) &&
           (reach->is_admin || text_equal(namespace, owner) || text_equal(namespace, "*"));
}

int csi_reach_check(const struct csi_reach *reach, const char *namespace, const char *owner,
                    const char *id, struct error *err) {
    if (csi_reach_includes(reach, namespace, owner))
        return 0;
    return error_set(err, ERR_DENIED,
                     "Permission denied: %.200s does not belong to namespace \"%s\"; other storage "
                     "takes plugin write, and the same right in its namespace if it has one",
                     id, namespace);
}
