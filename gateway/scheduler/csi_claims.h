/* The part of gateway/scheduler/volumes.h that is about CSI volumes. */
#pragma once

#include "gateway/scheduler/plan.h"

char *csi_claim_obstacle(const struct plan *plan, const struct volume_request *request,
                         const char *volume_id, const struct node *node, struct vec *rivals);
/* Whether a lost allocation still has all its claims. The plan's write then depends on them. */
bool csi_claims_confirm(struct plan *plan, const struct alloc *alloc);
/* Whether a claim can be released while its node is down and may still be writing. Either such
 * writes are harmless, or the controller cuts the node off, which it does only with the node's last
 * claim on the volume. */
bool csi_claim_can_be_taken(const struct csi_claim *claim, bool is_last);
/* For a request that has no obstacle. */
void csi_claim_add(struct plan *plan, const struct volume_request *request, const char *volume_id,
                   const struct alloc *alloc, const struct node *node);
