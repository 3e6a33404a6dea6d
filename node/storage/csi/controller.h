/* A server's call as a message to a controller plugin, and the plugin's reply as an answer. */
#pragma once

#include "node/storage/csi/prober.h"
#include "node/storage/csi/request.h"

/* The arguments of any of a server's calls about CSI. What the call does not have is empty or NULL.
 */
struct csi_args {
    char *plugin_id;
    struct csi_volume *volume;
    struct csi_claim *claim;
    struct csi_snapshot *snapshot;
    int64_t per_page; /* these three for lists */
    char *next_token;
    struct string_map secrets;
};

DECLARE_RECORD(csi_args)

/* Starts zeroed. */
struct controller_call {
    const struct operation *operation;
    struct csi_args *args; /* a copy, in which no record is NULL */
    struct draft draft;
};

/* `method` is a controller's, from model/volume/csi.h. Deinit the call even after a
 * failure. */
MUST_USE int controller_call_init(struct controller_call *call, const char *method,
                                  const struct csi_args *args, struct error *err);
void controller_call_deinit(struct controller_call *call);
struct csi_request *controller_call_send(struct controller_call *call, const struct prober *plugin,
                                         csi_done_fn *done, void *ctx);
/* Fills `out` from the reply that `done` got. */
MUST_USE int controller_call_read(const struct controller_call *call, const void *reply,
                                  json_t *out, struct error *err);
