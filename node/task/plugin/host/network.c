/* A group's network, created by a plugin or else by the exec driver. */
#include "node/task/plugin/host/operations.h"
#include "node/task/plugin/host/plugin.h"

/* To destroy a network, CreateNetwork is called first: it is idempotent, and returns what
 * DestroyNetwork needs. */
struct network_call {
    struct plugin_user user;
    struct plugin *plugin;
    char *alloc_id;
    bool destroys;
    struct grpc_call *call;
    struct timer wait_timeout;
    driver_network_fn *done;
    void *ctx;
};

static void finish(struct network_call *change, const char *path, const struct error *err) {
    plugin_remove_user(change->plugin, &change->user);
    timer_stop(&change->wait_timeout);
    grpc_call_cancel(change->call);
    change->done(change->ctx, path, err);
    free(change->alloc_id);
    free(change);
}

static bool answered(struct network_call *change, const struct grpc_status *status) {
    struct error err;
    change->call = NULL;
    plugin_call_error(status, &err);
    if (status->code != GRPC_OK)
        finish(change, NULL, &err);
    return status->code == GRPC_OK;
}

static void on_destroyed(void *ctx, const void *reply, const struct grpc_status *status) {
    if (answered(ctx, status))
        finish(ctx, NULL, NULL);
}

static void on_created(void *ctx, const void *reply, const struct grpc_status *status) {
    static const struct grpc_method method = {DRIVER_PATH("DestroyNetwork"),
                                              &pb__empty__descriptor};
    struct network_call *change = ctx;
    if (!answered(change, status))
        return;
    struct error err;
    Drv__DestroyNetwork request = DRV__DESTROY_NETWORK__INIT;
    request.alloc_id = change->alloc_id;
    request.network = ((const Drv__CreateNetworkReply *)reply)->network;
    error_set(&err, ERR_PROTOCOL, "the driver gave no path for the network");
    if (!request.network || *request.network->path != '/')
        finish(change, NULL, &err);
    else if (!change->destroys)
        finish(change, request.network->path, NULL);
    else
        change->call = grpc_call(change->plugin->connection, &method, &request.base,
                                 PLUGIN_CALL_TIMEOUT_MS, on_destroyed, change);
}

static void give_up(void *ctx) {
    struct network_call *change = ctx;
    struct error err;
    plugin_down_error(change->plugin, &err);
    finish(change, NULL, &err);
}

static void try_plugin(struct plugin_user *user) {
    static const struct grpc_method method = {DRIVER_PATH("CreateNetwork"),
                                              &drv__create_network_reply__descriptor};
    struct network_call *change = CONTAINER_OF(user, struct network_call, user);
    const struct plugin *plugin = change->plugin;
    Drv__AllocId request = DRV__ALLOC_ID__INIT;
    request.alloc_id = change->alloc_id;
    if (!plugin_is_ready(plugin))
        grpc_call_cancel(TAKE(change->call));
    else if (!change->call)
        change->call = grpc_call(plugin->connection, &method, &request.base, PLUGIN_CALL_TIMEOUT_MS,
                                 on_created, change);
    if (!plugin_is_ready(plugin) && plugin->is_wait_over)
        timer_start(&change->wait_timeout, 0, give_up, change);
}

static void change_network(struct plugin *plugin, const char *state_dir, bool destroys,
                           driver_network_fn *done, void *ctx) {
    struct network_call *change = NEW(struct network_call);
    *change = (struct network_call){.user.on_change = try_plugin,
                                    .plugin = plugin,
                                    .alloc_id = xstrdup(strrchr(state_dir, '/') + 1),
                                    .destroys = destroys,
                                    .done = done,
                                    .ctx = ctx};
    plugin_add_user(plugin, &change->user);
    timer_start(&change->wait_timeout, PLUGIN_WAIT_MS + 2 * PLUGIN_CALL_TIMEOUT_MS, give_up,
                change);
    try_plugin(&change->user);
}

void hosted_create_network(const struct driver *driver, const char *state_dir,
                           driver_network_fn *done, void *ctx) {
    if (plugin_of(driver)->facts->creates_networks)
        change_network(plugin_of(driver), state_dir, false, done, ctx);
    else
        exec_driver.create_network(&exec_driver, state_dir, done, ctx);
}

void hosted_destroy_network(const struct driver *driver, const char *state_dir,
                            driver_network_fn *done, void *ctx) {
    if (plugin_of(driver)->facts->creates_networks)
        change_network(plugin_of(driver), state_dir, true, done, ctx);
    else
        exec_driver.destroy_network(&exec_driver, state_dir, done, ctx);
}
