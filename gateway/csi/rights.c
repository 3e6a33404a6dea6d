#include "gateway/csi/rights.h"

#include "gateway/endpoints/common.h"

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

void csi_add_secrets(const struct call *call, struct string_map *secrets) {
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(call->args, "Secrets"), key, value)
        if (json_is_string(value))
            string_map_set(secrets, key, json_string_value(value));
}
