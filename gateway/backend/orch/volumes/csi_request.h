/* A user's write to a CSI volume: has a controller confirm the volume where that applies, records
 * the intent, and answers with the outcome that the leader writes. */
#pragma once

#include "gateway/core/endpoint.h"
#include "gateway/storage/csi/intent.h"

#define CSI_REQUEST_TIMEOUT_MS (2 * CSI_CALL_TIMEOUT_MS)

/* Takes `spec`, in whose namespace the caller's rights have been checked, and answers the call. */
void csi_request(struct call *call, enum csi_verb verb, struct csi_volume *spec, bool is_forced);
/* The same for a snapshot of a volume in the call's namespace. Takes `snapshot`. */
void csi_request_snapshot(struct call *call, struct csi_snapshot *snapshot);
