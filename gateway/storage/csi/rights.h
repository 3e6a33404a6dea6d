/* Who may do what with CSI volumes. Each check fits a row's `allows`. */
#pragma once

#include "gateway/core/endpoint.h"
#include "gateway/storage/csi/records.h"

bool csi_may_list(const struct call *call, const char *namespace);
bool csi_may_read(const struct call *call, const char *namespace);
/* These also need to read plugins. */
bool csi_may_list_external(const struct call *call, const char *namespace);
bool csi_may_mount(const struct call *call, const char *namespace);
bool csi_may_write(const struct call *call, const char *namespace);
/* For a call whose body names the namespace. */
bool csi_may_write_somewhere(const struct call *call, const char *namespace);

/* Which of a plugin's volumes and snapshots a caller may use. It outlasts the call's handler. */
struct csi_reach {
    struct strings namespaces; /* in which the caller has the right in question */
    bool is_admin;             /* plugin write: also what belongs to no namespace, or to another */
};

struct csi_reach csi_reach_of(const struct call *call,
                              bool (*allows)(const struct call *call, const char *namespace));
void csi_reach_clear(struct csi_reach *reach);
/* For a request in `namespace`, which may be "*". `owner` is from csi_storage_owner. */
bool csi_reach_includes(const struct csi_reach *reach, const char *namespace, const char *owner);
/* The same as an ERR_DENIED, which does not tell whether `id` exists. */
MUST_USE int csi_reach_check(const struct csi_reach *reach, const char *namespace,
                             const char *owner, const char *id, struct error *err);
