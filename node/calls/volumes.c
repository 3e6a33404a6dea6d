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

static void submit(struct node_context *node, struct rpc_request *request,
                   const struct volume_args *args, enum volume_verb verb) {
    struct volumes *volumes = runner_volumes(node->runner);
    struct error err;
    if (!args->volume) {
        error_set(&err, ERR_INVALID, "missing Volume");
        rpc_fail(request, &err);
        return;
    }
    struct caller *caller = NEW(struct caller);
    caller->request = request;
    request->on_cancel = on_cancel;
    request->ctx = caller;
    if (volumes_submit(volumes, verb, args->volume, args->replaces_namesake, on_done, caller,
                       &err) < 0)
        on_done(caller, NULL, &err);
}

void node_handle_volume_create(struct node_context *node, struct rpc_request *request,
                               const void *args) {
    submit(node, request, args, VERB_CREATE);
}

void node_handle_volume_register(struct node_context *node, struct rpc_request *request,
                                 const void *args) {
    submit(node, request, args, VERB_REGISTER);
}

void node_handle_volume_delete(struct node_context *node, struct rpc_request *request,
                               const void *args) {
    submit(node, request, args, VERB_DELETE);
}
