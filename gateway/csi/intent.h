/* Judges a user's write to a CSI volume against the view, and builds it. Nothing here checks rights
 * or reaches a plugin. */
#pragma once

#include "store/tables.h"

enum csi_verb {
    CSI_CREATE,
    CSI_REGISTER,
    CSI_DELETE,
    CSI_DEREGISTER,
    CSI_DETACH,
};

struct csi_intent {
    enum csi_verb verb;
    /* As the user gave it. Only creating and registering read more than ID, namespace and secrets.
     */
    struct csi_volume *spec;
    char *node_id; /* to detach from */
    bool is_forced;
    char *operation_id;
};

/* What creating or registering makes of the volume, to free. */
MUST_USE struct csi_volume *csi_intent_volume(struct view *view, const struct csi_intent *intent,
                                              struct error *err);
MUST_USE int csi_intent_record(struct view *view, const struct csi_intent *intent, struct txn *txn,
                               struct error *err);
/* Once it is recorded: 1 if it has been carried out, 0 if not yet, or -1. */
MUST_USE int csi_intent_outcome(struct view *view, const struct csi_intent *intent,
                                struct error *err);
