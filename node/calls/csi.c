/* Servers' calls about CSI volumes. All but one are passed on to a controller plugin. */
#include "node/calls/calls.h"

#include "base/text.h"
#include "model/job/volumes.h"
#include "node/storage/csi/controller.h"
#include "node/storage/csi/mounter.h"
#include "node/storage/csi/plugin.h"

struct controller_relay {
    struct rpc_request *caller;
    struct controller_call call;
    struct csi_request *request;
};

static void controller_relay_free(void *ctx) {
    struct controller_relay *relay = ctx;
    csi_request_cancel(relay->request);
    controller_call_deinit(&relay->call);
    free(relay);
}

static void on_answered(void *ctx, const void *reply, const struct error *failure) {
    struct controller_relay *relay = ctx;
    struct error err;
    json_auto_t *out = json_object();
    relay->request = NULL;
    if (failure || controller_call_read(&relay->call, reply, out, &err) < 0)
        rpc_fail(relay->caller, failure ?: &err);
    else
        rpc_reply(relay->caller, out);
    controller_relay_free(relay);
}

void node_handle_csi_controller(struct node_context *node, struct rpc_request *request,
                                const void *decoded) {
    const struct csi_args *args = decoded;
    struct controller_relay *relay = NEW(struct controller_relay);
    relay->caller = request;
    request->on_cancel = controller_relay_free;
    request->ctx = relay;
    struct error err;
    const struct csi_task *plugin = NULL;
    if (controller_call_init(&relay->call, request->method, args, &err) == 0)
        plugin = csi_find_controller(runner_csi(node->runner), args->plugin_id, &err);
    if (plugin)
        relay->request = controller_call_send(&relay->call, &plugin->prober, on_answered, relay);
    else
        on_answered(relay, NULL, &err);
}

struct detaching {
    struct csi *csi;
    struct rpc_request *caller;
};

static void on_detach_cancelled(void *ctx) {
    AUTO_FREE struct detaching *detaching = ctx;
    mounter_cancel(detaching->csi, detaching);
}

static void on_released(void *ctx, const char *volume_id, const struct error *err) {
    AUTO_FREE struct detaching *detaching = ctx;
    json_auto_t *reply = json_object();
    if (err)
        rpc_fail(detaching->caller, err);
    else
        rpc_reply(detaching->caller, reply);
}

/* True even before the volume is mounted, which could happen just after the reply. */
static bool is_in_use(const struct runner *runner, const struct csi_claim *claim) {
    const struct alloc *alloc = runner_alloc(runner, claim->alloc_id);
    if (!alloc || alloc_is_finished(alloc))
        return false;
    VEC_EACH (const struct volume_request, request, &runner_group(runner, alloc->id)->volumes) {
        AUTO_FREE char *source = volume_request_source(request, alloc->index);
        if (volume_request_is_csi(request) && text_equal(source, claim->volume_id))
            return true;
    }
    return false;
}

void node_handle_csi_node_detach(struct node_context *node, struct rpc_request *request,
                                 const void *decoded) {
    const struct csi_args *args = decoded;
    struct error err;
    const struct csi_claim *claim = args->claim;
    struct detaching *detaching = NEW(struct detaching);
    *detaching = (struct detaching){runner_csi(node->runner), request};
    request->on_cancel = on_detach_cancelled;
    request->ctx = detaching;
    if (!claim) {
        error_set(&err, ERR_INVALID, "missing Claim");
        on_released(detaching, "", &err);
    } else if (is_in_use(node->runner, claim)) {
        error_set(&err, ERR_UNAVAILABLE, "allocation %.8s is still running", claim->alloc_id);
        on_released(detaching, claim->volume_id, &err);
    } else if (!mounter_await_release(detaching->csi, claim, on_released, detaching)) {
        on_released(detaching, claim->volume_id, NULL);
    }
}
