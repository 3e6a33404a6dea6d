#include "node/storage/csi/prober.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/check.h"

#define PROBE_INTERVAL_MS 30000
#define PROBE_TIMEOUT_MS 10000
#define FIRST_RETRY_MS 50
#define MAX_RETRY_MS 1000
#define MAX_MESSAGE_BYTES (4 * MIB)
#define MAX_NODE_ID_BYTES 256
#define MAX_DESCRIPTION_BYTES 256
#define MAX_INSTANCE_BYTES (4 * KIB)

/* CSI's numbers. */
enum {
    PLUGIN_HAS_CONTROLLER = 1,
    NODE_STAGES = 1,
    CONTROLLER_CREATES = 1,
    CONTROLLER_ATTACHES = 2,
    CONTROLLER_LISTS = 3,
    CONTROLLER_SNAPSHOTS = 5,
    CONTROLLER_LISTS_SNAPSHOTS = 6,
    CONTROLLER_CLONES = 7,
    CONTROLLER_ATTACHES_READ_ONLY = 8,
};

static void set_label(char **field, const char *text, size_t max_bytes) {
    AUTO_FREE char *printable = text_printable(text);
    free(*field);
    *field = text_cut(printable, max_bytes);
}

static bool has_capability(const Csi__Abilities *abilities, int kind) {
    for (size_t i = 0; i < abilities->n_abilities; i++)
        if (abilities->abilities[i]->kind && abilities->abilities[i]->kind->value == kind)
            return true;
    return false;
}

static int read_readiness(struct csi_instance *found, const void *reply, struct error *err) {
    const Csi__Flag *ready = ((const Csi__Readiness *)reply)->ready;
    return ready && !ready->value ? error_set(err, ERR_UNAVAILABLE, "the plugin is not ready") : 0;
}

static int read_info(struct csi_instance *found, const void *reply, struct error *err) {
    const Csi__PluginInfo *info = reply;
    set_label(&found->provider, info->name, MAX_NAME_BYTES);
    set_label(&found->version, info->version, MAX_NAME_BYTES);
    return 0;
}

static int read_services(struct csi_instance *found, const void *reply, struct error *err) {
    found->needs_controller = has_capability(reply, PLUGIN_HAS_CONTROLLER);
    return 0;
}

/* What goes back to the plugin, or decides placement, is refused rather than altered. */
static int read_node_info(struct csi_instance *found, const void *reply, struct error *err) {
    const Csi__NodeInfo *info = reply;
    if (!*info->node_id)
        return error_set(err, ERR_PROTOCOL, "the plugin gave no node ID");
    if (check_text("the node ID", info->node_id, MAX_NODE_ID_BYTES, err) < 0)
        return -1;
    text_replace(&found->external_node_id, info->node_id);
    found->max_volumes = MAX(info->max_volumes, 0);
    string_map_clear(&found->topology);
    for (size_t i = 0; info->topology && i < info->topology->n_segments; i++) {
        const Pb__Pair *segment = info->topology->segments[i];
        if (check_name("a topology's key", segment->key, "", err) < 0 ||
            check_text("a topology's value", segment->value, MAX_NAME_BYTES, err) < 0)
            return -1;
        string_map_set(&found->topology, segment->key, segment->value);
        json_auto_t *encoded = record_encode(&csi_instance_type, found);
        if (check_size("the plugin's description", encoded, MAX_INSTANCE_BYTES, err) < 0)
            return -1;
    }
    return 0;
}

static int read_controller(struct csi_instance *found, const void *reply, struct error *err) {
    found->creates = has_capability(reply, CONTROLLER_CREATES);
    found->attaches = has_capability(reply, CONTROLLER_ATTACHES);
    found->attaches_read_only = has_capability(reply, CONTROLLER_ATTACHES_READ_ONLY);
    found->lists = has_capability(reply, CONTROLLER_LISTS);
    found->clones = has_capability(reply, CONTROLLER_CLONES);
    found->snapshots = has_capability(reply, CONTROLLER_SNAPSHOTS);
    found->lists_snapshots = has_capability(reply, CONTROLLER_LISTS_SNAPSHOTS);
    return 0;
}

static int read_node(struct csi_instance *found, const void *reply, struct error *err) {
    found->stages = has_capability(reply, NODE_STAGES);
    return 0;
}

static bool is_node(const struct csi_instance *found) {
    return found->is_node;
}

/* A monolith need not have the controller service. */
static bool has_controller(const struct csi_instance *found) {
    return found->is_controller && (found->needs_controller || !found->is_node);
}

static const struct probe_call {
    struct csi_method method;
    int (*read)(struct csi_instance *found, const void *reply, struct error *err);
    bool (*applies)(const struct csi_instance *found); /* NULL for all */
} probe_calls[] = {
    {{.grpc = {"/csi.v1.Identity/Probe", &csi__readiness__descriptor}}, .read = read_readiness},
    {{.grpc = {"/csi.v1.Identity/GetPluginInfo", &csi__plugin_info__descriptor}},
     .read = read_info},
    {{.grpc = {"/csi.v1.Identity/GetPluginCapabilities", &csi__abilities__descriptor}},
     .read = read_services},
    {{.grpc = {"/csi.v1.Node/NodeGetInfo", &csi__node_info__descriptor}}, read_node_info, is_node},
    {{.grpc = {"/csi.v1.Controller/ControllerGetCapabilities", &csi__abilities__descriptor}},
     read_controller,
     has_controller},
    {{.grpc = {"/csi.v1.Node/NodeGetCapabilities", &csi__abilities__descriptor}},
     read_node,
     is_node},
};

static void drop_round(struct prober *prober) {
    timer_stop(&prober->pause);
    csi_request_cancel(TAKE(prober->request));
    record_free(&csi_instance_type, TAKE(prober->found));
}

/* An unhealthy instance keeps what was last known of it. */
static void end_round(struct prober *prober, const char *problem) {
    struct csi_instance *old = prober->instance;
    CLEANUP(csi_instance_freep)
    struct csi_instance *new = problem ? record_copy(&csi_instance_type, old) : TAKE(prober->found);
    drop_round(prober);
    new->healthy = !problem;
    set_label(&new->description, problem ?: "healthy", MAX_DESCRIPTION_BYTES);
    if (record_equal(&csi_instance_type, old, new))
        return;
    if (old->healthy != new->healthy)
        log_info("CSI plugin %s of allocation %.8s: %s", new->plugin_id, new->alloc_id,
                 new->description);
    struct csi_instance replaced = *old;
    *old = *new;
    *new = replaced;
    prober->on_change(prober->ctx);
}

static void begin_round(void *ctx);

static void fail_round(struct prober *prober, const struct error *err) {
    end_round(prober, err->message);
    timer_start(&prober->pause, prober->retry_ms, begin_round, prober);
    prober->retry_ms = MIN(prober->retry_ms * 2, MAX_RETRY_MS);
}

static void send_next_call(struct prober *prober);

static void on_answer(void *ctx, const void *reply, const struct error *failure) {
    struct prober *prober = ctx;
    const struct probe_call *probe_call = &probe_calls[prober->probe_call++];
    struct error err = failure ? *failure : (struct error){0};
    prober->request = NULL;
    if (!failure && probe_call->read(prober->found, reply, &err) == 0) {
        send_next_call(prober);
        return;
    }
    error_wrap(&err, "%s", strrchr(probe_call->method.grpc.path, '/') + 1);
    fail_round(prober, &err);
}

static void send_next_call(struct prober *prober) {
    static const struct strings nothing_sensitive;
    static const Pb__Empty empty = PB__EMPTY__INIT;
    for (; prober->probe_call < ARRAY_SIZE(probe_calls); prober->probe_call++) {
        const struct probe_call *probe_call = &probe_calls[prober->probe_call];
        if (!probe_call->applies || probe_call->applies(prober->found)) {
            prober->request =
                csi_request_send(prober->connection, &probe_call->method, &empty,
                                 &nothing_sensitive, PROBE_TIMEOUT_MS, on_answer, prober);
            return;
        }
    }
    end_round(prober, NULL);
    timer_stop(&prober->deadline);
    prober->retry_ms = FIRST_RETRY_MS;
    timer_start(&prober->pause, PROBE_INTERVAL_MS, begin_round, prober);
}

static void on_lost(void *ctx, const struct error *cause) {
    struct prober *prober = ctx;
    struct error err = *cause;
    grpc_connection_close(TAKE(prober->connection));
    error_wrap(&err, "the connection was lost");
    fail_round(prober, &err);
}

/* By descriptor: the path may be too long for an address, and the task could make it a link. */
static struct grpc_connection *dial(struct prober *prober, struct error *err) {
    AUTO_CLOSE int fd = open(prober->socket, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISSOCK(status.st_mode)) {
        error_set(err, ERR_UNAVAILABLE, "it has made no socket at CSI_ENDPOINT");
        return NULL;
    }
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
    const struct grpc_client_options options = {MAX_MESSAGE_BYTES, .lost = on_lost, .ctx = prober};
    struct grpc_connection *connection = grpc_dial_unix(path, &options, err);
    if (!connection)
        error_set(err, ERR_UNAVAILABLE, "its socket takes no connection");
    return connection;
}

static void begin_round(void *ctx) {
    struct prober *prober = ctx;
    struct error err;
    if (!prober->connection && !(prober->connection = dial(prober, &err))) {
        fail_round(prober, &err);
        return;
    }
    prober->found = record_copy(&csi_instance_type, prober->instance);
    prober->probe_call = 0;
    send_next_call(prober);
}

static void disconnect(struct prober *prober) {
    drop_round(prober);
    timer_stop(&prober->deadline);
    grpc_connection_close(TAKE(prober->connection));
}

void prober_set_running(struct prober *prober, bool is_running) {
    if (prober->is_running == is_running)
        return;
    prober->is_running = is_running;
    if (is_running) {
        prober->retry_ms = FIRST_RETRY_MS;
        timer_start(&prober->pause, 0, begin_round, prober);
        timer_start(&prober->deadline, prober->spec->health_timeout_ns / MILLISECOND_NS,
                    prober->on_timeout, prober->ctx);
    } else {
        disconnect(prober);
        end_round(prober, "its task is not running");
    }
}

void prober_init(struct prober *prober, const struct csi_plugin *spec, const char *alloc_id,
                 const char *socket, callback_fn *on_change, callback_fn *on_timeout, void *ctx) {
    struct csi_instance *instance = record_new(&csi_instance_type);
    text_replace(&instance->plugin_id, spec->id);
    text_replace(&instance->alloc_id, alloc_id);
    text_replace(&instance->description, "it has not been probed yet");
    instance->is_controller = spec->kind != CSI_NODE;
    instance->is_node = spec->kind != CSI_CONTROLLER;
    *prober = (struct prober){instance,
                              .socket = xstrdup(socket),
                              .spec = spec,
                              .on_change = on_change,
                              .on_timeout = on_timeout,
                              .ctx = ctx};
}

void prober_deinit(struct prober *prober) {
    disconnect(prober);
    record_free(&csi_instance_type, prober->instance);
    free(prober->socket);
}
