/* A CSI plugin's own list of volumes, and its snapshots, as far as the caller may reach them. */
#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/volumes/csi_request.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/scheduler/csi_plugins.h"
#include "gateway/storage/csi/rights.h"
#include "model/check.h"

struct external_request {
    char *plugin_id;
    struct string_map secrets;
    char *snapshot_id; /* to delete */
    json_t *snapshots; /* to create */
};

static const struct field external_fields[] = {
    FIELD(external_request, plugin_id, "PluginID", FIELD_STRING),
    FIELD(external_request, secrets, "Secrets", FIELD_STRING_MAP),
    FIELD(external_request, snapshot_id, "SnapshotID", FIELD_STRING),
    FIELD(external_request, snapshots, "Snapshots", FIELD_JSON),
};
static const struct record_type external_request_type =
    RECORD_TYPE(external_request, external_fields);

static const struct external_request *request_of(const struct call *call) {
    return call->request;
}

/* A user's call that goes straight to a controller. */
struct relay {
    struct call *call;
    enum csi_storage_kind kind;
    struct csi_reach reach;
    struct internal_call *outgoing;
    struct txn *commit;
};

static struct relay *relay_new(struct call *call, enum csi_storage_kind kind,
                               bool (*allows)(const struct call *call, const char *namespace)) {
    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){call, kind, .reach = csi_reach_of(call, allows)};
    return relay;
}

static void relay_free(void *ctx) {
    struct relay *relay = ctx;
    internal_call_cancel(relay->outgoing);
    if (relay->commit)
        txn_abandon(relay->commit);
    csi_reach_clear(&relay->reach);
    free(relay);
}

static void relay_finish(struct relay *relay, struct answer answer) {
    struct call *call = relay->call;
    relay_free(relay);
    call_answer(call, answer);
}

static const char *owner_of(const struct relay *relay, const char *id) {
    return csi_storage_owner(relay->call->server->view, relay->kind,
                             request_of(relay->call)->plugin_id, id);
}

/* Takes `args`. `ability` is the offset of a flag in csi_instance. */
static void ask_controller(struct relay *relay, const char *method, size_t ability, json_t *args,
                           answer_fn *answered) {
    struct call *call = relay->call;
    const char *plugin_id = request_of(call)->plugin_id;
    const struct csi_instance *controller = csi_controller(call->server->view, plugin_id);
    if (controller && !*(const bool *)((const char *)controller + ability)) {
        struct error err;
        error_set(&err, ERR_UNSUPPORTED, "%s: plugin %s does not support this",
                  strchr(method, '.') + 1, plugin_id);
        json_decref(args);
        relay_finish(relay, (struct answer){.err = &err});
        return;
    }
    json_set_text(args, "PluginID", plugin_id);
    call->pending.cancel = relay_free;
    call->pending.ctx = relay;
    relay->outgoing = internal_call_start(call->server, method, args, answered, relay);
}

static void on_page(void *ctx, const struct answer *answer) {
    struct relay *relay = ctx;
    relay->outgoing = NULL;
    bool of_volumes = relay->kind == CSI_STORED_VOLUME;
    json_t *entries = json_object_get(answer->result, of_volumes ? "Volumes" : "Snapshots");
    for (size_t i = json_array_size(entries); i-- > 0;) {
        const char *id = json_text_at(json_array_get(entries, i), of_volumes ? "ExternalID" : "ID");
        if (!csi_reach_includes(&relay->reach, relay->call->namespace, owner_of(relay, id)))
            json_array_remove(entries, i);
    }
    relay_finish(relay, *answer);
}

static json_t *page_of(const struct call *call) {
    json_auto_t *request = record_encode(&external_request_type, call->request);
    return json_pack("{sI ss sO}", "PerPage", (json_int_t)call->options->per_page, "NextToken",
                     call->options->next_token, "Secrets", json_object_get(request, "Secrets"));
}

static void list_volumes(struct call *call) {
    ask_controller(relay_new(call, CSI_STORED_VOLUME, csi_may_list), CSI_LIST_METHOD,
                   offsetof(struct csi_instance, lists), page_of(call), on_page);
}

static void list_snapshots(struct call *call) {
    ask_controller(relay_new(call, CSI_STORED_SNAPSHOT, csi_may_list), CSI_LIST_SNAPSHOTS_METHOD,
                   offsetof(struct csi_instance, lists_snapshots), page_of(call), on_page);
}

static struct csi_snapshot *read_snapshot(const struct call *call, struct error *err) {
    const json_t *wanted = request_of(call)->snapshots;
    if (json_array_size(wanted) != 1) {
        error_set(err, ERR_INVALID, "Snapshots must be a list of one snapshot");
        return NULL;
    }
    CLEANUP(csi_snapshot_freep)
    struct csi_snapshot *snapshot =
        record_decode(&csi_snapshot_type, json_array_get(wanted, 0), err);
    if (!snapshot || check_name("the snapshot's name", snapshot->name, "", err) < 0)
        return NULL;
    string_map_merge(&snapshot->secrets, &request_of(call)->secrets);
    return TAKE(snapshot);
}

static void create_snapshot(struct call *call) {
    struct error err;
    struct csi_snapshot *snapshot = read_snapshot(call, &err);
    if (snapshot)
        csi_request_snapshot(call, snapshot);
    else
        call_fail(call, &err);
}

/* The snapshot is gone even if its record stays, and a later snapshot with its ID replaces the
 * record. */
static void on_forgotten(void *ctx, int64_t revision, const struct error *err) {
    struct relay *relay = ctx;
    relay->commit = NULL;
    relay_finish(relay, (struct answer){.result = json_null()});
}

static void on_deleted(void *ctx, const struct answer *answer) {
    struct relay *relay = ctx;
    const struct call *call = relay->call;
    relay->outgoing = NULL;
    if (answer->err) {
        relay_finish(relay, (struct answer){.err = answer->err});
        return;
    }
    struct txn *txn = txn_new(call->server->view);
    csi_snapshot_forget(txn, request_of(call)->plugin_id, request_of(call)->snapshot_id);
    relay->commit = txn_commit(txn, on_forgotten, relay);
}

static void delete_snapshot(struct call *call) {
    const char *id = request_of(call)->snapshot_id;
    if (!*id) {
        call_refuse(call, ERR_INVALID, "missing snapshot ID");
        return;
    }
    struct relay *relay = relay_new(call, CSI_STORED_SNAPSHOT, csi_may_write);
    struct error err;
    if (csi_reach_check(&relay->reach, call->namespace, owner_of(relay, id), id, &err) < 0) {
        relay_finish(relay, (struct answer){.err = &err});
        return;
    }
    CLEANUP(csi_snapshot_freep) struct csi_snapshot *snapshot = record_new(&csi_snapshot_type);
    text_replace(&snapshot->id, id);
    text_replace(&snapshot->plugin_id, request_of(call)->plugin_id);
    string_map_merge(&snapshot->secrets, &request_of(call)->secrets);
    ask_controller(relay, CSI_DELETE_SNAPSHOT_METHOD, offsetof(struct csi_instance, snapshots),
                   json_pack("{so}", "Snapshot", record_encode(&csi_snapshot_type, snapshot)),
                   on_deleted);
}

#define ROW(name, route, rule, handler)                                                            \
    {                                                                                              \
        .method = (name), .request = &external_request_type, .routes = {(route)},                  \
        .access = ACCESS_CAPABILITY, .allows = (rule), .is_exact = true,                           \
        .timeout_ms = CSI_REQUEST_TIMEOUT_MS, .run = (handler)                                     \
    }

const struct endpoint csi_external_endpoints[] = {
    ROW("CSIVolume.ListExternal", "GET /v1/volumes/external", csi_may_list_external, list_volumes),
    ROW("CSIVolume.ListSnapshots", "GET /v1/volumes/snapshot", csi_may_list_external,
        list_snapshots),
    ROW("CSIVolume.CreateSnapshot", "PUT /v1/volumes/snapshot", csi_may_write, create_snapshot),
    ROW("CSIVolume.DeleteSnapshot", "DELETE /v1/volumes/snapshot", csi_may_write, delete_snapshot),
    {0},
};
