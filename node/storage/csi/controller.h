/* A server's call as a message to a controller plugin, and the plugin's reply as an answer. */
#pragma once

#include "node/storage/csi/prober.h"
#include "node/storage/csi/request.h"

/* Starts zeroed. Records that the call does not have are empty. */
struct controller_call {
    const struct operation *operation;
    const json_t *args;
    struct csi_volume *volume;
    struct csi_claim *claim;
    struct csi_snapshot *snapshot;
    struct draft draft;
};

/* `method` is a controller's, from model/volume/csi.h. Borrows `args`. Deinit it even after a
 * failure. */
MUST_USE int controller_call_init(struct controller_call *call, const char *method,
                                  const json_t *args, struct error *err);
void controller_call_deinit(struct controller_call *call);
struct csi_request *controller_call_send(struct controller_call *call, const struct prober *plugin,
                                         csi_done_fn *done, void *ctx);
/* Fills `out` from the reply that `done` got. */
MUST_USE int controller_call_read(const struct controller_call *call, const void *reply,
                                  json_t *out, struct error *err);

/* The record at `key` of a server's arguments, or an empty one. */
MUST_USE void *csi_argument(const json_t *args, const char *key, const struct record_type *type,
                            struct error *err);
