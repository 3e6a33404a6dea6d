/* What the writers of CSI volumes, snapshots and claims share. */
#pragma once

#include "store/tables.h"

enum csi_storage_kind {
    CSI_STORED_VOLUME,
    CSI_STORED_SNAPSHOT,
};

/* The namespace that a plugin's volume or snapshot belongs to, valid until the view changes. NULL
 * if there is no record of it, or its namespace has been deleted. */
const char *csi_storage_owner(struct view *view, enum csi_storage_kind kind, const char *plugin_id,
                              const char *external_id);
/* Makes the volume the only record of its external ID, so that no claim on that storage is missed.
 */
MUST_USE int csi_volume_own_storage(struct view *view, struct txn *txn,
                                    const struct csi_volume *volume, struct error *err);
/* `changed` is a shallow copy. */
void csi_volume_put(struct txn *txn, struct csi_volume changed);
void csi_volume_remove(struct txn *txn, const struct csi_volume *volume);
/* Removes the volume, whose storage stays its namespace's. */
void csi_volume_deregister(struct txn *txn, const struct csi_volume *volume);

/* `changed` is a shallow copy. */
void csi_snapshot_intent_put(struct txn *txn, struct csi_snapshot_intent changed);
/* Ends the intent with the plugin's reply, and gives the snapshot to its namespace. */
void csi_snapshot_record_made(struct txn *txn, const struct csi_snapshot_intent *intent,
                              const json_t *reply);
/* `state` is failed, or creating if the plugin will be asked again. */
void csi_snapshot_record_error(struct txn *txn, const struct csi_snapshot_intent *intent,
                               enum csi_volume_state state, const struct error *err);
/* For a snapshot that the plugin has deleted. */
void csi_snapshot_forget(struct txn *txn, const char *plugin_id, const char *id);

/* Whether the claim's allocation has finished. */
bool csi_claim_is_over(struct view *view, const struct csi_claim *claim);
/* "PluginID", "Claim", and "Volume" with its secrets and the job's mount options. */
json_t *csi_claim_arguments(struct view *view, const struct csi_volume *volume,
                            const struct csi_claim *claim);
