/* Servers' calls about dynamic host volumes. */
#include "node/calls/calls.h"

#include "node/storage/volumes/volumes.h"

/* The operation goes on if its caller leaves. */
struct caller {
    struct rpc_request *request; /* NULL once cancelled */
};

static void on_cancel(void *ctx) {
    ((struct caller *)ctx)->request = NULL;
}

static void on_done(void *ctx, const struct host_volume *volume, const struct error *err) {
    AUTO_FREE struct caller *caller = ctx;
    json_auto_t *reply = json_object();
    if (volume) {
        json_set_text(reply, "HostPath", volume->host_path);
        json_object_set_new(reply, "CapacityBytes", json_integer(volume->capacity_bytes));
    }
    if (caller->request && err)
        rpc_fail(caller->request, err);
    else if (caller->request)
        rpc_reply(caller->request, reply);
}

static void submit(struct node_parts *node, struct rpc_request *request, enum volume_verb verb) {
    struct error err;
    CLEANUP(host_volume_freep)
    struct host_volume *volume =
        record_decode(&host_volume_type, json_object_get(request->args, "Volume"), &err);
    struct caller *caller = NEW(struct caller);
    caller->request = request;
    request->on_cancel = on_cancel;
    request->ctx = caller;
    if (volume && json_bool_at(request->args, "ReplacesNamesake"))
        volumes_release_name(runner_volumes(node->runner), volume);
    if (!volume ||
        volumes_submit(runner_volumes(node->runner), verb, volume, on_done, caller, &err) < 0)
        on_done(caller, NULL, &err);
}

void call_volume_create(struct node_parts *node, struct rpc_request *request) {
    submit(node, request, VERB_CREATE);
}

void call_volume_register(struct node_parts *node, struct rpc_request *request) {
    submit(node, request, VERB_REGISTER);
}

void call_volume_delete(struct node_parts *node, struct rpc_request *request) {
    submit(node, request, VERB_DELETE);
}
