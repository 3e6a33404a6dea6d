/* Judges a request against the view, and builds the write that records it. Nothing here checks
 * rights or reaches a node. */
#pragma once

#include "store/tables.h"

struct volume_intent {
    enum volume_verb verb;
    struct host_volume *spec; /* as the user gave it, with its namespace; no ID for a new volume */
    bool is_forced;
    char *volume_id, *operation_id;
};

/* Leaves `txn` empty if an earlier operation on the volume must end first. */
MUST_USE int volume_intent_record(struct view *view, const struct volume_intent *intent,
                                  struct txn *txn, struct error *err);
