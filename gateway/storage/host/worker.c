#include "gateway/storage/host/worker.h"

#include "base/log.h"
#include "base/text.h"
#include "gateway/cluster/node_links.h"
#include "gateway/storage/host/records.h"
#include "model/check.h"
#include "rpc/call.h"
#include "store/reconciler.h"

#define NODE_TIMEOUT_MS 70000 /* a plugin has 60 s */
#define RETRY_MS 500
#define RETRY_WINDOW_MS 30000

struct volume_worker {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *volumes, *nodes, *links;
    struct tree requests; /* by volume ID */
};

enum request_state {
    REQUEST_WAITING, /* for a link, and for `not_before_ms` */
    REQUEST_SENT,
    REQUEST_SUCCEEDED,
    REQUEST_FAILED,
};

/* Asks a node for one action of one operation, and holds the answer until the store shows it. */
struct node_request {
    struct volume_worker *worker;
    char *volume_id, *operation_id;
    enum volume_action action;
    struct rpc_call *call;
    uint64_t began_ms, not_before_ms;
    enum request_state state;
    json_t *reply; /* of a success */
    struct error err;
};

static void request_free(void *value) {
    struct node_request *request = value;
    if (!request)
        return;
    rpc_call_cancel(request->call);
    json_decref(request->reply);
    free(request->volume_id);
    free(request->operation_id);
    free(request);
}

static int check_reply(const json_t *reply, struct error *err) {
    const char *path = json_text_at(reply, "HostPath");
    if (*path != '/' || check_text("path", path, PATH_MAX, err) < 0 ||
        json_int_at(reply, "CapacityBytes") < 0)
        return error_set(err, ERR_PROTOCOL, "the node reported an invalid path or capacity");
    return 0;
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct node_request *request = ctx;
    request->call = NULL;
    request->not_before_ms = loop_now_ms() + RETRY_MS;
    bool is_transient = err && (err->code == ERR_UNAVAILABLE || err->code == ERR_UNKNOWN_OUTCOME);
    bool retries = is_transient && loop_now_ms() - request->began_ms <= RETRY_WINDOW_MS;
    if (err)
        error_set(&request->err, is_transient ? ERR_FAILED : err->code, "%s", err->message);
    else if (request->action != VOLUME_ACTION_PROVIDE || check_reply(reply, &request->err) == 0)
        request->reply = json_incref(reply);
    request->state = request->reply ? REQUEST_SUCCEEDED
                     : retries      ? REQUEST_WAITING
                                    : REQUEST_FAILED;
    reconciler_add(request->worker->reconciler, request->volume_id);
}

static void ask_node(struct node_request *request, const struct host_volume *volume,
                     struct rpc_peer *link) {
    const char *method = HOST_VOLUME_DELETE_METHOD;
    if (request->action == VOLUME_ACTION_PROVIDE) {
        volume = volume->operation->wanted;
        method = *volume->plugin_id ? HOST_VOLUME_CREATE_METHOD : HOST_VOLUME_REGISTER_METHOD;
    }
    bool replaces = volume_forgotten_namesake(request->worker->server->view, volume);
    json_auto_t *args =
        json_pack("{so sb}", "Volume", host_volume_encode(volume), "ReplacesNamesake", replaces);
    request->state = REQUEST_SENT;
    request->call = rpc_call(link, method, args, NODE_TIMEOUT_MS, on_reply, request);
}

static void record_provided(struct view *view, const struct node_request *request,
                            const struct host_volume *volume, struct txn *txn) {
    struct host_volume provided = *volume->operation->wanted;
    provided.host_path = (char *)json_text_at(request->reply, "HostPath");
    provided.capacity_bytes = json_int_at(request->reply, "CapacityBytes");
    provided.create_time_ns = volume->create_time_ns;
    provided.operation =
        &(struct volume_operation){request->operation_id, VOLUME_ACTION_DONE, NULL, 0, ""};
    volume_put(view, txn, provided);
    const struct marker *namesake = volume_forgotten_namesake(view, volume);
    if (namesake)
        txn_delete(txn, &marker_table, namesake);
}

static void record_failure(struct view *view, const struct node_request *request,
                           const struct host_volume *volume, struct txn *txn) {
    struct error err = request->err;
    /* The volume's record is all that tells of what may be left on the node. */
    if (request->action == VOLUME_ACTION_UNDO)
        error_set(&err, (enum error_code)volume->operation->error_code,
                  "%.250s; volume %s stays until it is deleted, because undoing failed: %s",
                  volume->operation->error, volume->id, request->err.message);
    bool undoes = request->action == VOLUME_ACTION_PROVIDE && !*volume->host_path;
    struct host_volume failed = *volume;
    /* A delete that was begun may have removed data, so nothing more is placed on the volume. */
    if (request->action == VOLUME_ACTION_DELETE && err.code != ERR_CONFLICT)
        failed.host_path = "";
    failed.operation = &(struct volume_operation){request->operation_id,
                                                  undoes ? VOLUME_ACTION_UNDO : VOLUME_ACTION_DONE,
                                                  NULL, err.code, err.message};
    log_warn("volume %s (%s): %s", volume->name, volume->id, err.message);
    volume_put(view, txn, failed);
}

static void record_outcome(struct view *view, const struct node_request *request,
                           const struct host_volume *volume, struct txn *txn) {
    if (request->state == REQUEST_SUCCEEDED && request->action == VOLUME_ACTION_PROVIDE)
        record_provided(view, request, volume, txn);
    else if (request->state == REQUEST_SUCCEEDED)
        volume_remove(txn, volume);
    else if (request->action == VOLUME_ACTION_FORCE_DELETE)
        volume_forget(txn, volume);
    else
        record_failure(view, request, volume, txn);
}

static struct node_request *request_for(struct volume_worker *worker,
                                        const struct host_volume *volume) {
    struct node_request *request = tree_get(&worker->requests, volume->id);
    if (request && request->action == volume->operation->action &&
        text_equal(request->operation_id, volume->operation->id))
        return request;
    request = NEW(struct node_request);
    *request = (struct node_request){worker, xstrdup(volume->id), xstrdup(volume->operation->id),
                                     volume->operation->action, .began_ms = loop_now_ms()};
    request_free(tree_put(&worker->requests, volume->id, request));
    return request;
}

static uint64_t carry_out(struct volume_worker *worker, const struct host_volume *volume,
                          struct txn *txn) {
    struct node_request *request = request_for(worker, volume);
    struct rpc_peer *link = node_links_peer(worker->server->node_links, volume->node_id);
    if (request->state == REQUEST_SUCCEEDED || request->state == REQUEST_FAILED)
        record_outcome(worker->server->view, request, volume, txn);
    else if (link && loop_now_ms() >= request->not_before_ms)
        ask_node(request, volume, link);
    else
        return RETRY_MS;
    return RECONCILE_NEVER;
}

/* Asks the store: a view that shows the link also shows what its previous holder had written. */
static bool holds_link(const struct server *server, const char *node_id) {
    const struct node_link *link = view_node_link(server->view, node_id);
    return link && text_equal(link->server_id, server->id);
}

static uint64_t reconcile(void *ctx, const char *id, struct txn *txn) {
    struct volume_worker *worker = ctx;
    struct view *view = worker->server->view;
    const struct host_volume *volume = view_host_volume(view, id);
    const struct node_request *request = tree_get(&worker->requests, id);
    if (volume && volume->state != volume_due_state(view, volume)) {
        txn_depend(txn, &node_table, &(struct node){.id = volume->node_id});
        volume_put(view, txn, *volume);
    } else if (request && request->state == REQUEST_SENT) {
        return RECONCILE_NEVER;
    } else if (volume && host_volume_is_busy(volume) &&
               holds_link(worker->server, volume->node_id)) {
        return carry_out(worker, volume, txn);
    } else {
        request_free(tree_remove(&worker->requests, id));
    }
    return RECONCILE_NEVER;
}

static void add_all(struct volume_worker *worker, const char *prefix) {
    VIEW_EACH (struct host_volume, volume, worker->server->view, prefix)
        reconciler_add(worker->reconciler, volume->id);
}

static void on_volume_changed(void *ctx, const void *before, const void *after) {
    const struct volume_worker *worker = ctx;
    const struct host_volume *volume = view_changed_record(before, after);
    reconciler_add(worker->reconciler, volume->id);
}

static void on_node_changed(void *ctx, const void *before, const void *after) {
    const struct node *node = view_changed_record(before, after);
    AUTO_FREE char *prefix = host_volumes_of_node(node->id);
    add_all(ctx, prefix);
}

static void on_link_changed(void *ctx, const void *before, const void *after) {
    const struct node_link *link = view_changed_record(before, after);
    AUTO_FREE char *prefix = host_volumes_of_node(link->node_id);
    add_all(ctx, prefix);
}

struct volume_worker *volume_worker_start(struct server *server) {
    static const struct reconciler_rules rules = {.look = reconcile};
    struct volume_worker *worker = NEW(struct volume_worker);
    worker->server = server;
    worker->reconciler = reconciler_new(server->view, &rules, worker);
    worker->volumes = view_watch(server->view, &host_volume_table, on_volume_changed, worker);
    worker->nodes = view_watch(server->view, &node_table, on_node_changed, worker);
    worker->links = view_watch(server->view, &node_link_table, on_link_changed, worker);
    add_all(worker, "host-volume/");
    return worker;
}

void volume_worker_stop(struct volume_worker *worker) {
    view_watch_cancel(worker->volumes);
    view_watch_cancel(worker->nodes);
    view_watch_cancel(worker->links);
    tree_clear(&worker->requests, request_free);
    reconciler_free(worker->reconciler);
    free(worker);
}
