/* The state of orch's back end, for the files of this folder. */
#pragma once

#include "gateway/core/backend.h"

struct orch_backend {
    struct backend backend;
    struct acl_cache *acls;
    struct view_watch *tokens, *policies, *roles, *links;
    /* By node ID, the set (a JSON object) of IDs of sessions whose journals are still to come. */
    struct tree expected_journals;
    struct tree legacy_links; /* by node ID; see gateway/backend/orch/legacy_link.h */
};

static inline struct orch_backend *orch_backend_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct orch_backend, backend);
}
