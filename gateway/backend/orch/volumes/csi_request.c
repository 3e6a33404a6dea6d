#include "gateway/backend/orch/volumes/csi_request.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/orch/volumes/csi_render.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/scheduler/csi_plugins.h"

struct request {
    struct call *call;
    struct csi_intent intent;
    struct internal_call *validation;
    struct txn *commit;
    struct view_query query;
    struct timer deadline;
    bool is_update;
};

static void request_free(void *ctx) {
    struct request *request = ctx;
    internal_call_cancel(request->validation);
    if (request->commit)
        txn_abandon(request->commit);
    view_query_clear(&request->query);
    timer_stop(&request->deadline);
    csi_volume_freep(&request->intent.spec);
    csi_snapshot_freep(&request->intent.snapshot);
    csi_reach_clear(&request->intent.reach);
    free(request->intent.node_id);
    free(request->intent.operation_id);
    free(request);
}

static json_t *result_of(const struct request *request) {
    struct view *view = request->call->server->view;
    const struct csi_intent *intent = &request->intent;
    if (intent->verb == CSI_SNAPSHOT) {
        json_t *made =
            record_encode(&csi_snapshot_type, csi_intent_snapshot(view, intent)->snapshot);
        json_object_del(made, "Secrets");
        return json_pack("{s[o]}", "Snapshots", made);
    }
    const struct csi_volume *made =
        view_csi_volume(view, intent->spec->namespace, intent->spec->id);
    if (made && intent->verb == CSI_CREATE)
        return json_pack("{s[o] sb}", "Volumes", render_csi_volume(request->call, made), "Updated",
                         request->is_update);
    return intent->verb == CSI_REGISTER ? json_pack("{sb}", "Updated", request->is_update)
                                        : json_null();
}

static void finish(struct request *request, const struct error *err) {
    struct call *call = request->call;
    struct view *view = call->server->view;
    json_auto_t *result = err ? NULL : result_of(request);
    request_free(request);
    call_answer(call, (struct answer){err, result, .index = view_revision(view)});
}

static void await_outcome(void *ctx) {
    struct request *request = ctx;
    struct view *view = request->call->server->view;
    struct error err;
    view_query_clear(&request->query);
    view_track(view, &request->query);
    int outcome = csi_intent_outcome(view, &request->intent, &err);
    view_untrack(view);
    if (outcome)
        finish(request, outcome < 0 ? &err : NULL);
    else
        view_query_wait(&request->query, await_outcome, request);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err);

static void record_intent(struct request *request) {
    struct view *view = request->call->server->view;
    struct error err;
    const struct csi_volume *spec = request->intent.spec;
    const struct csi_volume *old = view_csi_volume(view, spec->namespace, spec->id);
    request->is_update = old && old->state == CSI_VOLUME_READY;
    CLEANUP(txn_freep) struct txn *txn = txn_new(view);
    if (csi_intent_record(view, &request->intent, txn, &err) < 0)
        finish(request, &err);
    else if (txn_is_empty(txn))
        await_outcome(request);
    else
        request->commit = txn_commit(TAKE(txn), on_committed, request);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct request *request = ctx;
    request->commit = NULL;
    if (!err)
        await_outcome(request);
    else if (err->code == ERR_CONFLICT)
        record_intent(request);
    else
        finish(request, err);
}

static void on_validated(void *ctx, const struct answer *answer) {
    struct request *request = ctx;
    request->validation = NULL;
    if (answer->err)
        finish(request, answer->err);
    else
        record_intent(request);
}

static void validate(struct request *request) {
    struct server *server = request->call->server;
    struct error err;
    CLEANUP(csi_volume_freep)
    struct csi_volume *volume = csi_intent_volume(server->view, &request->intent, &err);
    const struct csi_instance *plugin =
        volume ? csi_plugin_find(server->view, volume->plugin_id, &err) : NULL;
    if (!plugin)
        finish(request, &err);
    else if (volume->state != CSI_VOLUME_READY || (plugin->healthy && !plugin->needs_controller))
        record_intent(request);
    else
        request->validation =
            internal_call_start(server, CSI_VALIDATE_METHOD,
                                json_pack("{ss so}", "PluginID", volume->plugin_id, "Volume",
                                          record_encode(&csi_volume_type, volume)),
                                on_validated, request);
}

static void on_deadline(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the plugin has not finished in time");
    finish(ctx, &err);
}

static struct request *request_new(struct call *call, enum csi_verb verb, struct csi_volume *spec) {
    struct request *request = NEW(struct request);
    request->call = call;
    request->intent =
        (struct csi_intent){verb, spec, xstrdup(call->options->node_id), .operation_id = id_new(),
                            .reach = csi_reach_of(call, csi_may_write)};
    timer_start(&request->deadline, CSI_REQUEST_TIMEOUT_MS, on_deadline, request);
    call->pending.cancel = request_free;
    call->pending.ctx = request;
    return request;
}

void csi_request_snapshot(struct call *call, struct csi_snapshot *snapshot) {
    struct csi_volume *source = record_new(&csi_volume_type);
    text_replace(&source->namespace, call->namespace);
    text_replace(&source->id, snapshot->source_volume_id);
    struct request *request = request_new(call, CSI_SNAPSHOT, source);
    request->intent.snapshot = snapshot;
    record_intent(request);
}

void csi_request(struct call *call, enum csi_verb verb, struct csi_volume *spec, bool is_forced) {
    struct request *request = request_new(call, verb, spec);
    request->intent.is_forced = is_forced;
    if (verb == CSI_CREATE || verb == CSI_REGISTER)
        validate(request);
    else
        record_intent(request);
}
