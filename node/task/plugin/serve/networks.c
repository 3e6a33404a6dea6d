/* CreateNetwork and DestroyNetwork. They name no folder, so networks are kept in `state_dir`. */
#include <unistd.h>

#include "base/id.h"
#include "node/task/plugin/serve/private.h"

struct network_call {
    struct grpc_waiters caller;
    char *folder;
    bool existed;
};

/* Refuses the call if it returns NULL. */
static struct network_call *network_call_new(struct grpc_stream *call, const char *alloc_id) {
    struct error err;
    if (!served.driver->create_network) {
        error_set(&err, ERR_UNSUPPORTED, "%s has no networks of its own", served.driver->name);
    } else if (!id_is_valid(alloc_id)) {
        error_set(&err, ERR_INVALID, "\"%s\" is not the ID of an allocation", alloc_id);
    } else {
        struct network_call *pending = NEW(struct network_call);
        pending->folder = xasprintf("%s/%s", served.options->state_dir, alloc_id);
        pending->existed = access(pending->folder, F_OK) == 0;
        grpc_waiters_add(&pending->caller, call);
        return pending;
    }
    grpc_refuse(call, &err);
    return NULL;
}

static void on_changed(void *ctx, const char *path, const struct error *err) {
    struct network_call *pending = ctx;
    Drv__Network network = DRV__NETWORK__INIT;
    network.mode = DRV__NETWORK_MODE__GROUP;
    network.path = (char *)path;
    Drv__CreateNetworkReply reply = DRV__CREATE_NETWORK_REPLY__INIT;
    reply.network = &network;
    reply.created = !pending->existed;
    if (!path)
        rmdir(pending->folder);
    struct grpc_stream *call = grpc_waiters_take(&pending->caller);
    if (call && err)
        grpc_refuse(call, err);
    else if (call)
        grpc_reply(call, path ? &reply.base : NULL);
    free(pending->folder);
    free(pending);
}

void serve_create_network(struct grpc_stream *call, const void *request) {
    const Drv__AllocId *wanted = request;
    struct network_call *pending = network_call_new(call, wanted->alloc_id);
    if (pending)
        served.driver->create_network(served.driver, pending->folder, on_changed, pending);
}

void serve_destroy_network(struct grpc_stream *call, const void *request) {
    const Drv__DestroyNetwork *wanted = request;
    struct network_call *pending = network_call_new(call, wanted->alloc_id);
    if (pending)
        served.driver->destroy_network(served.driver, pending->folder, on_changed, pending);
}
