/* Keeps a connection to a CSI plugin while its task runs, and a description of it up to date. */
#pragma once

#include "base/loop.h"
#include "node/storage/csi/request.h"

struct prober {
    struct csi_instance *instance;      /* keeps its address */
    struct grpc_connection *connection; /* never NULL while the instance is healthy */
    char *socket;

    const struct csi_plugin *spec;
    callback_fn *on_change, *on_timeout;
    void *ctx;
    bool is_running;
    struct timer pause, deadline;
    uint64_t retry_ms;
    /* Of one round of calls. */
    size_t probe_call;
    struct csi_request *request;
    struct csi_instance *found;
};

/* Borrows `spec`. `on_change` may be called before prober_set_running returns. `on_timeout` says
 * that a run has not once been healthy by its health_timeout. */
void prober_init(struct prober *prober, const struct csi_plugin *spec, const char *alloc_id,
                 const char *socket, callback_fn *on_change, callback_fn *on_timeout, void *ctx);
void prober_deinit(struct prober *prober);
/* Tells the prober whether the plugin's task is running. Cheap when that has not changed. */
void prober_set_running(struct prober *prober, bool is_running);
