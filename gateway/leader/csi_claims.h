/* The part of gateway/leader/volumes.h that is about CSI volumes. */
#pragma once

#include "gateway/leader/plan.h"

char *csi_claim_obstacle(const struct plan *plan, const struct volume_request *request,
                         const char *volume_id, const struct node *node, struct vec *rivals);
/* For a request that has no obstacle. */
void csi_claim_add(struct plan *plan, const struct volume_request *request, const char *volume_id,
                   const struct alloc *alloc, const struct node *node);
