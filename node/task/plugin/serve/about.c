/* What the plugin tells of itself: its name, what it can do and its health. */
#include "base/text.h"
#include "node/task/plugin/serve/private.h"

#define NAME_PREFIX "orch_"

static struct grpc_waiters health_watchers;

void serve_plugin_info(struct grpc_stream *call, const void *request) {
    AUTO_FREE char *name = xasprintf(NAME_PREFIX "%s", served.driver->name);
    Drv__PluginInfo info = DRV__PLUGIN_INFO__INIT;
    info.type = DRV__PLUGIN_TYPE__DRIVER;
    info.n_api_versions = 1;
    info.api_versions = (char *[]){PLUGIN_API_VERSION};
    info.version = ORCH_VERSION;
    info.name = name;
    grpc_reply(call, &info.base);
}

void serve_capabilities(struct grpc_stream *call, const void *request) {
    const struct driver *driver = served.driver;
    Drv__Capabilities can = DRV__CAPABILITIES__INIT;
    can.send_signals = can.exec = can.exec_options = true;
    /* With CHROOT the host would copy the system's folders for each task, which nothing reads. */
    can.file_isolation = driver->isolates_files ? DRV__CAPABILITIES__FILE_ISOLATION__IMAGE
                                                : DRV__CAPABILITIES__FILE_ISOLATION__NONE;
    can.network_modes = (Drv__NetworkMode[]){DRV__NETWORK_MODE__HOST, DRV__NETWORK_MODE__GROUP};
    can.must_create_network = driver->create_network != NULL;
    can.n_network_modes = driver->create_network ? 2 : 1;
    can.no_mounts = !driver->mounts_volumes;
    can.default_user = (char *)driver->default_user;
    Drv__CapabilitiesReply reply = DRV__CAPABILITIES_REPLY__INIT;
    reply.capabilities = &can;
    grpc_reply(call, &reply.base);
}

/* To every watcher if `call` is NULL. */
static void send_fingerprint(struct grpc_stream *call) {
    AUTO_FREE char *key = xasprintf("driver." NAME_PREFIX "%s", served.driver->name);
    AUTO_FREE char *version_key = xasprintf("%s.version", key);
    Drv__Attribute present = DRV__ATTRIBUTE__INIT, version = DRV__ATTRIBUTE__INIT;
    present.value_case = version.value_case = DRV__ATTRIBUTE__VALUE_TEXT;
    present.text = "1";
    version.text = ORCH_VERSION;
    Drv__Fingerprint__Entry first = DRV__FINGERPRINT__ENTRY__INIT, second = first;
    first.key = key;
    first.value = &present;
    second.key = version_key;
    second.value = &version;

    Drv__Fingerprint fingerprint = DRV__FINGERPRINT__INIT;
    fingerprint.attributes = (Drv__Fingerprint__Entry *[]){&first, &second};
    fingerprint.description = served.health.description;
    if (served.health.detected) {
        fingerprint.n_attributes = 2;
        fingerprint.health = served.health.healthy ? DRV__FINGERPRINT__HEALTH__HEALTHY
                                                   : DRV__FINGERPRINT__HEALTH__UNHEALTHY;
    }
    if (call)
        grpc_stream_send(call, &fingerprint.base);
    else
        grpc_waiters_send(&health_watchers, &fingerprint.base);
}

void serve_fingerprint(struct grpc_stream *call, const void *request) {
    send_fingerprint(call);
    grpc_waiters_add(&health_watchers, call);
}

void serve_set_config(struct grpc_stream *call, const void *request) {
    const Drv__SetConfig *wanted = request;
    struct error err;
    if (served_configure(pb_span(wanted->msgpack_config), &err) < 0) {
        grpc_refuse(call, &err);
        return;
    }
    for (size_t i = 0; i < wanted->n_private_paths; i++)
        strings_add(&served.options->private_paths, wanted->private_paths[i]);
    send_fingerprint(NULL);
    grpc_reply(call, NULL);
}

/* SetConfig has done all that there is to do. */
void serve_init(struct grpc_stream *call, const void *request) {
    grpc_reply(call, NULL);
}
