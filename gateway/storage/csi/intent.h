/* Judges a user's write to a CSI volume against the view, and builds it. Nothing here reaches a
 * plugin, or checks any right but that to the storage which the write names. */
#pragma once

#include "gateway/storage/csi/rights.h"

enum csi_verb {
    CSI_CREATE,
    CSI_REGISTER,
    CSI_DELETE,
    CSI_DEREGISTER,
    CSI_DETACH,
    CSI_SNAPSHOT,
};

struct csi_intent {
    enum csi_verb verb;
    /* From the user. Only creating and registering read more than ID, namespace and secrets.
     */
    struct csi_volume *spec;
    char *node_id; /* to detach from */
    bool is_forced;
    char *operation_id;
    struct csi_snapshot *snapshot; /* to make of the volume */
    struct csi_reach reach;
};

/* What creating or registering makes of the volume, to free. */
MUST_USE struct csi_volume *csi_intent_volume(struct view *view, const struct csi_intent *intent,
                                              struct error *err);
MUST_USE int csi_intent_record(struct view *view, const struct csi_intent *intent, struct txn *txn,
                               struct error *err);
/* The stored request for a snapshot, or NULL. */
const struct csi_snapshot_intent *csi_intent_snapshot(struct view *view,
                                                      const struct csi_intent *intent);
/* Of a recorded intent: 1 if it has been carried out, 0 if not yet, or -1. */
MUST_USE int csi_intent_outcome(struct view *view, const struct csi_intent *intent,
                                struct error *err);
