#include "node/task/plugin/host/plugin.h"

#include <utlist.h>

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "node/task/plugin/host/process.h"
#include "node/task/plugin/schema.h"
#include "rpc/pack.h"

#define FIRST_DELAY_MS 100
#define MAX_DELAY_MS 30000
#define STEADY_AFTER_MS 30000
#define PING_INTERVAL_MS 2000
#define PING_TIMEOUT_MS 10000
#define SHUTDOWN_GRACE_MS 2000
#define EXIT_GRACE_MS 200 /* its exit status says more than the lost connection does */

static const Pb__Empty nothing = PB__EMPTY__INIT;
static const struct grpc_method capabilities_method = {DRIVER_PATH("Capabilities"),
                                                       &drv__capabilities_reply__descriptor};

void plugin_add_user(struct plugin *plugin, struct plugin_user *user) {
    DL_APPEND(plugin->users, user);
}

void plugin_remove_user(struct plugin *plugin, struct plugin_user *user) {
    DL_DELETE(plugin->users, user);
}

static void notify_users(struct plugin *plugin) {
    struct plugin_user *user, *next;
    DL_FOREACH_SAFE (plugin->users, user, next) {
        user->on_change(user);
    }
}

int plugin_down_error(const struct plugin *plugin, struct error *err) {
    return error_set(err, ERR_UNAVAILABLE, "driver \"%s\" is down: %s", plugin->driver.name,
                     plugin->info->description);
}

int plugin_call_error(const struct grpc_status *status, struct error *err) {
    static const enum error_code codes[GRPC_UNAUTHENTICATED + 1] = {
        [GRPC_INVALID_ARGUMENT] = ERR_INVALID,  [GRPC_NOT_FOUND] = ERR_NOT_FOUND,
        [GRPC_PERMISSION_DENIED] = ERR_DENIED,  [GRPC_RESOURCE_EXHAUSTED] = ERR_FULL,
        [GRPC_UNIMPLEMENTED] = ERR_UNSUPPORTED, [GRPC_FAILED_PRECONDITION] = ERR_CONFLICT,
    };
    return error_set(err, codes[status->code] ?: ERR_FAILED, "%s", status->message);
}

static void disconnect(struct plugin *plugin) {
    timer_stop(&plugin->timer);
    grpc_call_cancel(TAKE(plugin->call));
    grpc_stream_cancel(TAKE(plugin->fingerprints));
    grpc_stream_cancel(TAKE(plugin->task_events));
    grpc_stream_cancel(TAKE(plugin->stdio));
    grpc_connection_close(TAKE(plugin->connection));
    grpc_message_free(TAKE(plugin->task_schema));
    record_free(&plugin_facts_type, TAKE(plugin->declaring));
    if (plugin_is_ready(plugin)) {
        plugin->state = PLUGIN_DOWN;
        notify_users(plugin);
    }
}

static void give_up(struct plugin *plugin, const struct error *why) {
    disconnect(plugin);
    plugin_process_end(plugin->process, 0, why);
}

static void on_lost(void *ctx, const struct error *why) {
    struct plugin *plugin = ctx;
    disconnect(plugin);
    plugin_process_end(plugin->process, EXIT_GRACE_MS, why);
}

/* Whether a call made by this file succeeded. If not, the plugin's process is ended. */
static bool answered(struct plugin *plugin, const char *method, const struct grpc_status *status) {
    plugin->call = NULL;
    struct error err;
    error_set(&err, ERR_FAILED, "%s: %s", method, status->message);
    if (status->code != GRPC_OK)
        on_lost(plugin, &err);
    return status->code == GRPC_OK;
}

static void call_plugin(struct plugin *plugin, const char *path,
                        const ProtobufCMessageDescriptor *reply, const ProtobufCMessage *request,
                        grpc_done_fn *done) {
    plugin->call = grpc_call(plugin->connection, &(struct grpc_method){path, reply}, request,
                             PLUGIN_CALL_TIMEOUT_MS, done, plugin);
}

static void ping(void *ctx);

static void on_pong(void *ctx, const void *reply, const struct grpc_status *status) {
    struct plugin *plugin = ctx;
    if (answered(plugin, "Capabilities", status))
        timer_start(&plugin->timer, PING_INTERVAL_MS, ping, plugin);
}

static void ping(void *ctx) {
    struct plugin *plugin = ctx;
    plugin->call = grpc_call(plugin->connection, &capabilities_method, &nothing.base,
                             PING_TIMEOUT_MS, on_pong, plugin);
}

static void set_health(struct plugin *plugin, bool detected, bool healthy, const char *why) {
    char description[PLUGIN_MAX_TEXT_BYTES];
    text_copy(description, sizeof(description), why);
    plugin->info->detected = detected;
    plugin->info->healthy = healthy;
    text_replace(&plugin->info->description, description);
    plugin->events->on_health(plugin);
}

static void on_fingerprint(void *ctx, void *message) {
    struct plugin *plugin = ctx;
    const Drv__Fingerprint *print = message;
    fingerprint_read_attributes(print, &plugin->attributes);
    set_health(plugin, print->health != DRV__FINGERPRINT__HEALTH__UNDETECTED,
               print->health == DRV__FINGERPRINT__HEALTH__HEALTHY, print->description);
    grpc_message_free(message);
}

static void on_fingerprints_end(void *ctx, const struct grpc_status *status) {
    struct plugin *plugin = ctx;
    plugin->fingerprints = NULL;
    struct error err;
    error_set(&err, ERR_FAILED, "its fingerprints ended: %s", status->message);
    on_lost(plugin, &err);
}

static void on_task_event(void *ctx, void *message) {
    const struct plugin *plugin = ctx;
    for (struct plugin_user *user = plugin->users; user; user = user->next)
        if (user->on_event)
            user->on_event(user, message);
    grpc_message_free(message);
}

static void on_task_events_end(void *ctx, const struct grpc_status *status) {
    ((struct plugin *)ctx)->task_events = NULL;
}

static void on_stdio(void *ctx, void *message) {
    grpc_message_free(message);
}

static void on_stdio_end(void *ctx, const struct grpc_status *status) {
    ((struct plugin *)ctx)->stdio = NULL;
}

static struct grpc_stream *subscribe(struct plugin *plugin, struct grpc_method method,
                                     const struct grpc_stream_events *events) {
    struct grpc_stream *stream = grpc_stream_open(plugin->connection, &method, 0, events, plugin);
    grpc_stream_send(stream, &nothing.base);
    grpc_stream_finish(stream);
    return stream;
}

static void on_task_schema(void *ctx, const void *reply, const struct grpc_status *status) {
    static const struct grpc_stream_events prints = {on_fingerprint, .on_end = on_fingerprints_end};
    static const struct grpc_stream_events message = {on_task_event, .on_end = on_task_events_end};
    struct plugin *plugin = ctx;
    if (!answered(plugin, "TaskConfigSchema", status))
        return;
    plugin->task_schema = pb_copy(reply);
    plugin->fingerprints = subscribe(
        plugin, (struct grpc_method){DRIVER_PATH("Fingerprint"), &drv__fingerprint__descriptor},
        &prints);
    plugin->task_events = subscribe(
        plugin, (struct grpc_method){DRIVER_PATH("TaskEvents"), &drv__event__descriptor}, &message);
    timer_start(&plugin->timer, PING_INTERVAL_MS, ping, plugin);
    log_info("plugin %s is loaded as driver \"%s\"", plugin->block->name, plugin->driver.name);
    plugin->state = PLUGIN_READY;
    notify_users(plugin);
}

static bool declare(struct plugin *plugin) {
    struct error err;
    bool accepted = plugin->events->on_declared(plugin, plugin->declaring, &err) == 0;
    if (!accepted)
        give_up(plugin, &err);
    return accepted;
}

static void on_capabilities(void *ctx, const void *reply, const struct grpc_status *status) {
    struct plugin *plugin = ctx;
    if (!answered(plugin, "Capabilities", status))
        return;
    plugin_facts_read(plugin->declaring, reply);
    if (declare(plugin))
        call_plugin(plugin, DRIVER_PATH("TaskConfigSchema"), &drv__schema_reply__descriptor,
                    &nothing.base, on_task_schema);
}

/* Older plugins do not have the call. */
static void on_initialized(void *ctx, const void *reply, const struct grpc_status *status) {
    if (status->code == GRPC_UNIMPLEMENTED || answered(ctx, "Init", status))
        call_plugin(ctx, capabilities_method.path, capabilities_method.reply, &nothing.base,
                    on_capabilities);
}

static void on_configured(void *ctx, const void *reply, const struct grpc_status *status) {
    if (answered(ctx, "SetConfig", status))
        call_plugin(ctx, DRIVER_PATH("Init"), &pb__empty__descriptor, &nothing.base,
                    on_initialized);
}

static void on_config_schema(void *ctx, const void *reply, const struct grpc_status *status) {
    struct plugin *plugin = ctx;
    if (!answered(plugin, "ConfigSchema", status))
        return;
    struct error err;
    const Schema__Spec *spec = ((const Drv__SchemaReply *)reply)->spec;
    json_auto_t *config = schema_apply(spec, plugin->block->config, &err);
    if (!config) {
        error_wrap(&err, "config");
        give_up(plugin, &err);
        return;
    }
    AUTO_BUF struct buf packed = {0};
    if (spec)
        pack_opaque(&packed, config);
    CLEANUP(strings_clear) struct strings private_paths = {0};
    list_agent_paths(plugin->config, &private_paths);
    Drv__SetConfig request = DRV__SET_CONFIG__INIT;
    request.n_private_paths = private_paths.count;
    request.private_paths = private_paths.items;
    request.msgpack_config = pb_bytes(buf_span(&packed));
    request.api_version = PLUGIN_API_VERSION;
    call_plugin(plugin, BASE_PATH("SetConfig"), &pb__empty__descriptor, &request.base,
                on_configured);
}

static void on_info(void *ctx, const void *reply, const struct grpc_status *status) {
    struct plugin *plugin = ctx;
    const Drv__PluginInfo *info = reply;
    struct error err;
    if (!answered(plugin, "PluginInfo", status))
        return;
    if (plugin_info_check(info, &err) < 0) {
        give_up(plugin, &err);
        return;
    }
    plugin->declaring = record_new(&plugin_facts_type);
    text_replace(&plugin->declaring->name, info->name);
    /* Declaring the name early lets later errors show in the node's description. */
    if (plugin->facts || declare(plugin))
        call_plugin(plugin, BASE_PATH("ConfigSchema"), &drv__schema_reply__descriptor,
                    &nothing.base, on_config_schema);
}

static void on_listening(void *ctx, const char *socket_path) {
    static const struct grpc_stream_events drained = {on_stdio, .on_end = on_stdio_end};
    struct plugin *plugin = ctx;
    struct error err;
    const struct grpc_client_options options = {PLUGIN_MAX_MESSAGE_BYTES, NULL, on_lost, plugin};
    if (!(plugin->connection = grpc_dial_unix(socket_path, &options, &err))) {
        give_up(plugin, &err);
        return;
    }
    /* A Go plugin sends its later output on this stream, and would block if nobody read it. */
    plugin->stdio = subscribe(
        plugin, (struct grpc_method){"/plugin.GRPCStdio/StreamStdio", &pb__empty__descriptor},
        &drained);
    call_plugin(plugin, BASE_PATH("PluginInfo"), &drv__plugin_info__descriptor, &nothing.base,
                on_info);
}

static void finish_stopping(void *ctx) {
    struct plugin *plugin = ctx;
    record_free(&driver_info_type, TAKE(plugin->info));
    string_map_clear(&plugin->attributes);
    plugin->events->on_stopped(plugin);
}

static void launch(void *ctx);

static void on_ended(void *ctx, const struct error *why) {
    struct plugin *plugin = ctx;
    plugin->process = NULL;
    disconnect(plugin);
    if (plugin->state == PLUGIN_STOPPING) {
        finish_stopping(plugin);
        return;
    }
    if (!text_equal(plugin->info->description, why->message))
        log_error("plugin %s: %s", plugin->block->name, why->message);
    set_health(plugin, true, false, why->message);
    if (loop_now_ms() - plugin->launched_at_ms >= STEADY_AFTER_MS)
        plugin->delay_ms = FIRST_DELAY_MS;
    timer_start(&plugin->timer, random_jitter(plugin->delay_ms), launch, plugin);
    plugin->delay_ms = MIN(2 * plugin->delay_ms, MAX_DELAY_MS);
}

static void launch(void *ctx) {
    static const struct plugin_process_events events = {on_listening, on_ended};
    struct plugin *plugin = ctx;
    struct error err;
    plugin->launched_at_ms = loop_now_ms();
    plugin->process = plugin_process_start(plugin->path, plugin->block, &events, plugin, &err);
    if (!plugin->process)
        on_ended(plugin, &err);
}

void plugin_start(struct plugin *plugin) {
    plugin->info = record_new(&driver_info_type);
    plugin->delay_ms = FIRST_DELAY_MS;
    set_health(plugin, false, false, "its plugin is starting");
    timer_start(&plugin->timer, 0, launch, plugin);
}

void plugin_end_waits(struct plugin *plugin) {
    plugin->is_wait_over = true;
    notify_users(plugin);
}

static void on_shut_down(void *ctx, const void *reply, const struct grpc_status *status) {
    ((struct plugin *)ctx)->call = NULL;
}

void plugin_stop(struct plugin *plugin) {
    struct error why;
    error_set(&why, ERR_GONE, "the node's agent is shutting down");
    struct grpc_connection *connection = TAKE(plugin->connection);
    disconnect(plugin);
    plugin->state = PLUGIN_STOPPING;
    if ((plugin->connection = connection))
        call_plugin(plugin, SHUTDOWN_PATH, &pb__empty__descriptor, &nothing.base, on_shut_down);
    if (plugin->process)
        plugin_process_end(plugin->process, connection ? SHUTDOWN_GRACE_MS : 0, &why);
    else
        timer_start(&plugin->timer, 0, finish_stopping, plugin);
}
