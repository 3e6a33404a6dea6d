/* What only a CSI plugin's storage knows: its own list of volumes, and snapshots. */
#include "base/text.h"
#include "gateway/csi/plugins.h"
#include "gateway/csi/request.h"
#include "gateway/csi/rights.h"
#include "gateway/dispatch/own_call.h"
#include "gateway/endpoints/common.h"
#include "model/check.h"

static void on_cancel(void *ctx) {
    own_call_cancel(ctx);
}

static void pass_on(void *ctx, const struct answer *answer) {
    call_answer(ctx, *answer);
}

static void pass_on_nothing(void *ctx, const struct answer *answer) {
    call_answer(ctx, (struct answer){answer->err, .result = answer->err ? NULL : json_null()});
}

static void pass_on_snapshot(void *ctx, const struct answer *answer) {
    json_auto_t *result = answer->err ? NULL : json_pack("{s[O]}", "Snapshots", answer->result);
    json_object_del(answer->result, "Secrets");
    call_answer(ctx, (struct answer){answer->err, .result = result});
}

/* Takes `args`. `ability` is the offset of a flag in csi_instance. */
static void ask_controller(struct call *call, const char *method, const char *plugin_id,
                           size_t ability, json_t *args, answer_fn *answered) {
    const struct csi_instance *controller = csi_controller(call->server->view, plugin_id);
    if (controller && !*(const bool *)((const char *)controller + ability)) {
        json_decref(args);
        call_refuse(call, ERR_UNSUPPORTED, "%s: plugin %s does not support this",
                    strchr(method, '.') + 1, plugin_id);
        return;
    }
    json_set_text(args, "PluginID", plugin_id);
    call->on_cancel = on_cancel;
    call->ctx = own_call_start(call->server, method, args, answered, call);
}

static json_t *page_of(const struct call *call) {
    return json_pack("{sI ss sO*}", "PerPage", (json_int_t)json_int_at(call->args, "PerPage"),
                     "NextToken", call_text(call, "NextToken"), "Secrets",
                     json_object_get(call->args, "Secrets"));
}

static void list_volumes(struct call *call) {
    ask_controller(call, CSI_LIST_METHOD, call_text(call, "PluginID"),
                   offsetof(struct csi_instance, lists), page_of(call), pass_on);
}

static void list_snapshots(struct call *call) {
    ask_controller(call, CSI_LIST_SNAPSHOTS_METHOD, call_text(call, "PluginID"),
                   offsetof(struct csi_instance, lists_snapshots), page_of(call), pass_on);
}

static void change_snapshot(struct call *call, const char *method, struct csi_snapshot *snapshot,
                            answer_fn *answered) {
    csi_add_secrets(call, &snapshot->secrets);
    ask_controller(call, method, snapshot->plugin_id, offsetof(struct csi_instance, snapshots),
                   json_pack("{so}", "Snapshot", record_encode(&csi_snapshot_type, snapshot)),
                   answered);
}

static struct csi_snapshot *read_snapshot(const struct call *call, struct error *err) {
    const json_t *wanted = json_object_get(call->args, "Snapshots");
    if (json_array_size(wanted) != 1) {
        error_set(err, ERR_INVALID, "Snapshots must be a list of one snapshot");
        return NULL;
    }
    CLEANUP(csi_snapshot_freep)
    struct csi_snapshot *snapshot =
        record_decode(&csi_snapshot_type, json_array_get(wanted, 0), err);
    if (!snapshot || check_name("the snapshot's name", snapshot->name, "", err) < 0)
        return NULL;
    const struct csi_volume *source =
        view_csi_volume(call->server->view, call->namespace, snapshot->source_volume_id);
    if (!source || source->state != CSI_VOLUME_READY) {
        error_set(err, ERR_NOT_FOUND, "volume not found: %s", snapshot->source_volume_id);
        return NULL;
    }
    text_replace(&snapshot->plugin_id, source->plugin_id);
    text_replace(&snapshot->external_source_volume_id, source->external_id);
    for (size_t i = 0; i < source->secrets.count; i++)
        if (!string_map_get(&snapshot->secrets, source->secrets.pairs[i].key))
            string_map_set(&snapshot->secrets, source->secrets.pairs[i].key,
                           source->secrets.pairs[i].value);
    return TAKE(snapshot);
}

static void create_snapshot(struct call *call) {
    struct error err;
    CLEANUP(csi_snapshot_freep) struct csi_snapshot *snapshot = read_snapshot(call, &err);
    if (snapshot)
        change_snapshot(call, CSI_CREATE_SNAPSHOT_METHOD, snapshot, pass_on_snapshot);
    else
        call_answer(call, (struct answer){.err = &err});
}

static void delete_snapshot(struct call *call) {
    CLEANUP(csi_snapshot_freep) struct csi_snapshot *snapshot = record_new(&csi_snapshot_type);
    text_replace(&snapshot->id, call_text(call, "SnapshotID"));
    text_replace(&snapshot->plugin_id, call_text(call, "PluginID"));
    if (*snapshot->id)
        change_snapshot(call, CSI_DELETE_SNAPSHOT_METHOD, snapshot, pass_on_nothing);
    else
        call_refuse(call, ERR_INVALID, "missing snapshot ID");
}

#define ROW(name, route, rule, handler)                                                            \
    {                                                                                              \
        .method = (name), .routes = {(route)}, .access = ACCESS_CAPABILITY, .allows = (rule),      \
        .is_exact = true, .timeout_ms = CSI_REQUEST_TIMEOUT_MS, .run = (handler)                   \
    }

const struct endpoint csi_external_endpoints[] = {
    ROW("CSIVolume.ListExternal", "GET /v1/volumes/external", csi_may_list_external, list_volumes),
    ROW("CSIVolume.ListSnapshots", "GET /v1/volumes/snapshot", csi_may_list_external,
        list_snapshots),
    ROW("CSIVolume.CreateSnapshot", "PUT /v1/volumes/snapshot", csi_may_write, create_snapshot),
    ROW("CSIVolume.DeleteSnapshot", "DELETE /v1/volumes/snapshot", csi_may_write, delete_snapshot),
    {0},
};
