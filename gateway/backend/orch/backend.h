/* The back end of a region that orch runs itself: tokens and jobs in the store, tasks on its nodes.
 */
#pragma once

#include "gateway/core/backend.h"
#include "gateway/core/endpoint.h"

/* Needs a loaded view, the node links, the revoker and the keeper. */
struct backend *orch_backend_new(struct server *server);

/* The tables of its endpoints, each ended by a zeroed row. */
extern const struct endpoint deployment_endpoints[], job_change_endpoints[];
extern const struct endpoint acl_role_endpoints[], auth_method_endpoints[];
extern const struct endpoint acl_endpoints[], alloc_endpoints[], node_rpc_endpoints[],
    evaluation_endpoints[], host_volume_endpoints[], lifecycle_endpoints[], job_endpoints[],
    journal_endpoints[], namespace_endpoints[], node_endpoints[], node_pool_endpoints[],
    operator_endpoints[], csi_volume_endpoints[], csi_external_endpoints[],
    csi_controller_endpoints[], file_endpoints[];
extern const struct endpoint login_endpoints[], periodic_endpoints[];
