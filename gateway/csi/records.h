/* What the writers of CSI volumes and claims share. */
#pragma once

#include "store/tables.h"

/* "<namespace>/<ID>" of the volume that has this external ID, or NULL. */
const char *csi_storage_owner(struct view *view, const char *plugin_id, const char *external_id);
/* Makes the volume the one record of its external ID, so that its claims are all that there are. */
MUST_USE int csi_volume_own_storage(struct view *view, struct txn *txn,
                                    const struct csi_volume *volume, struct error *err);
/* `changed` is a shallow copy. */
void csi_volume_put(struct txn *txn, struct csi_volume changed);
void csi_volume_remove(struct txn *txn, const struct csi_volume *volume);

/* Whether its allocation has finished. */
bool csi_claim_is_over(struct view *view, const struct csi_claim *claim);
/* "PluginID", "Claim", and "Volume" with its secrets and the job's mount options. */
json_t *csi_claim_arguments(struct view *view, const struct csi_volume *volume,
                            const struct csi_claim *claim);
