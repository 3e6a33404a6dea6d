/* The reconciler's subjects are "<namespace>/<volume>/" for a volume,
 * "<namespace>/<volume>/<node>/" for its claims on a node, and "/<id>" for a snapshot's intent.
 * Each subject has one call under way at a time, so an attach never races a detach. */
#include "gateway/storage/csi/worker.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/cluster/leader_lock.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/scheduler/csi_claims.h"
#include "gateway/scheduler/csi_plugins.h"
#include "gateway/storage/csi/records.h"
#include "store/reconciler.h"

#define FIRST_DELAY_MS 250
#define MAX_DELAY_MS 15000
#define QUIET_FAILURES 3 /* transient failures, before the waiting user is told */
#define KEEP_FAILED_NS MINUTE_NS

enum {
    WATCHED_TABLES = 5
};

struct csi_worker {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watches[WATCHED_TABLES];
    struct tree requests; /* by subject */
};

enum request_state {
    REQUEST_WAITING, /* for `not_before_ms`; after a failure, `err` has the cause */
    REQUEST_SENT,
    REQUEST_SUCCEEDED,
};

/* Asks a plugin for one step, and holds the answer until the store shows it. */
struct plugin_request {
    struct csi_worker *worker;
    char *subject, *step, *plugin_id;
    struct internal_call *call;
    enum request_state state;
    json_t *reply; /* of a success */
    struct error err;
    unsigned failures;
    bool is_reported; /* the error is in the claim */
    uint64_t not_before_ms;
};

/* What one pass of the reconciler over one subject works with. */
struct pass {
    struct csi_worker *worker;
    struct view *view;
    struct txn *txn;
    const char *subject;
    const struct csi_volume *volume;
    const struct csi_snapshot_intent *intent; /* in place of a volume */
};

static void request_free(void *value) {
    struct plugin_request *request = value;
    if (!request)
        return;
    internal_call_cancel(request->call);
    json_decref(request->reply);
    free(request->subject);
    free(request->step);
    free(request->plugin_id);
    free(request);
}

static struct plugin_request *request_for(const struct pass *pass, const char *method,
                                          const char *id) {
    AUTO_FREE char *step = xasprintf("%s %s", method, id);
    struct plugin_request *request = tree_get(&pass->worker->requests, pass->subject);
    if (request && text_equal(request->step, step))
        return request;
    const char *plugin_id =
        pass->intent ? pass->intent->snapshot->plugin_id : pass->volume->plugin_id;
    request = NEW(struct plugin_request);
    *request = (struct plugin_request){pass->worker, xstrdup(pass->subject), .step = TAKE(step),
                                       .plugin_id = xstrdup(plugin_id)};
    request_free(tree_put(&pass->worker->requests, pass->subject, request));
    return request;
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct plugin_request *request = ctx;
    request->call = NULL;
    request->state = answer->err ? REQUEST_WAITING : REQUEST_SUCCEEDED;
    reconciler_add(request->worker->reconciler, request->subject);
    if (!answer->err) {
        request->reply = json_incref(answer->result);
        return;
    }
    if (!text_equal(request->err.message, answer->err->message))
        log_warn("volume %s: %s", request->subject, answer->err->message);
    request->err = *answer->err;
    /* A plugin that is not found has only lost its tasks for now. */
    struct error ignored;
    if (!csi_plugin_find(request->worker->server->view, request->plugin_id, &ignored))
        request->err.code = ERR_UNAVAILABLE;
    uint64_t delay_ms = MIN(FIRST_DELAY_MS << MIN(request->failures, 16), MAX_DELAY_MS);
    request->not_before_ms = loop_now_ms() + random_jitter(delay_ms);
    request->failures++;
}

/* Takes `args`. */
static uint64_t send_when_due(struct plugin_request *request, const char *method, json_t *args) {
    uint64_t now_ms = loop_now_ms();
    if (now_ms < request->not_before_ms) {
        json_decref(args);
        return request->not_before_ms - now_ms;
    }
    request->state = REQUEST_SENT;
    request->call = internal_call_start(request->worker->server, method, args, on_answer, request);
    return RECONCILE_NEVER;
}

static void record_error(const struct pass *pass, enum csi_volume_state state,
                         const struct error *err) {
    struct csi_volume changed = *pass->volume;
    changed.state = state;
    if (state != CSI_VOLUME_DELETING)
        changed.delete_secrets = (struct string_map){0};
    changed.error = (char *)err->message;
    changed.error_code = err->code;
    csi_volume_put(pass->txn, changed);
}

static void record_created(const struct pass *pass, const json_t *reply) {
    struct error err;
    CLEANUP(csi_volume_freep)
    struct csi_volume *made = record_decode(&csi_volume_type, reply, &err);
    struct csi_volume ready = *pass->volume;
    if (made) {
        ready.external_id = made->external_id;
        ready.capacity_bytes = made->capacity_bytes;
        ready.context = made->context;
        ready.topologies = made->topologies;
        error_set(&err, ERR_PROTOCOL, "the plugin gave the volume no ID");
    }
    ready.state = CSI_VOLUME_READY;
    ready.error = "";
    ready.error_code = 0;
    if (*ready.external_id && csi_volume_validate(&ready, &err) == 0 &&
        csi_volume_own_storage(pass->view, pass->txn, &ready, &err) == 0)
        csi_volume_put(pass->txn, ready);
    else
        record_error(pass, CSI_VOLUME_FAILED, &err);
}

static json_t *volume_arguments(const struct csi_volume *volume) {
    json_t *encoded = record_encode(&csi_volume_type, volume);
    json_object_update(json_object_get(encoded, "Secrets"),
                       json_object_get(encoded, "DeleteSecrets"));
    if (*volume->storage_name)
        json_set_text(encoded, "Name", volume->storage_name);
    return json_pack("{ss so}", "PluginID", volume->plugin_id, "Volume", encoded);
}

static uint64_t change_volume(const struct pass *pass) {
    const struct csi_volume *volume = pass->volume;
    bool creates = volume->state == CSI_VOLUME_CREATING;
    const char *method = creates ? CSI_CREATE_METHOD : CSI_DELETE_METHOD;
    struct plugin_request *request = request_for(pass, method, volume->operation_id);
    if (request->state == REQUEST_SUCCEEDED && creates)
        record_created(pass, request->reply);
    else if (request->state == REQUEST_SUCCEEDED)
        csi_volume_remove(pass->txn, volume);
    else if (request->failures && !csi_error_may_pass(&request->err))
        record_error(pass, creates ? CSI_VOLUME_FAILED : CSI_VOLUME_READY, &request->err);
    else if (request->failures >= QUIET_FAILURES &&
             !text_equal(volume->error, request->err.message))
        record_error(pass, volume->state, &request->err);
    else
        return send_when_due(request, method, volume_arguments(volume));
    return RECONCILE_NEVER;
}

static uint64_t drop_request(const struct pass *pass) {
    request_free(tree_remove(&pass->worker->requests, pass->subject));
    return RECONCILE_NEVER;
}

static uint64_t reconcile_volume(const struct pass *pass) {
    const struct csi_volume *volume = pass->volume;
    if (volume && (volume->state == CSI_VOLUME_CREATING || volume->state == CSI_VOLUME_DELETING))
        return change_volume(pass);
    if (volume && volume->state == CSI_VOLUME_FAILED) {
        int64_t left_ns = volume->modify_time_ns + KEEP_FAILED_NS - clock_settled_ns();
        if (left_ns > 0)
            return (uint64_t)(MIN(left_ns, HOUR_NS) / MILLISECOND_NS) + 1;
        csi_volume_remove(pass->txn, volume);
    }
    return drop_request(pass);
}

static uint64_t make_snapshot(const struct pass *pass) {
    const struct csi_snapshot_intent *intent = pass->intent;
    struct plugin_request *request = request_for(pass, CSI_CREATE_SNAPSHOT_METHOD, intent->id);
    if (request->state == REQUEST_SUCCEEDED)
        csi_snapshot_record_made(pass->txn, intent, request->reply);
    else if (request->failures && !csi_error_may_pass(&request->err))
        csi_snapshot_record_error(pass->txn, intent, CSI_VOLUME_FAILED, &request->err);
    else if (request->failures >= QUIET_FAILURES &&
             !text_equal(intent->error, request->err.message))
        csi_snapshot_record_error(pass->txn, intent, CSI_VOLUME_CREATING, &request->err);
    else
        return send_when_due(request, CSI_CREATE_SNAPSHOT_METHOD,
                             json_pack("{ss so}", "PluginID", request->plugin_id, "Snapshot",
                                       record_encode(&csi_snapshot_type, intent->snapshot)));
    return RECONCILE_NEVER;
}

static uint64_t reconcile_snapshot(const struct pass *pass) {
    const struct csi_snapshot_intent *intent = pass->intent;
    if (intent && intent->snapshot && intent->state == CSI_VOLUME_CREATING)
        return make_snapshot(pass);
    if (intent) {
        int64_t left_ns = intent->modify_time_ns + KEEP_FAILED_NS - clock_settled_ns();
        if (left_ns > 0)
            return (uint64_t)(MIN(left_ns, HOUR_NS) / MILLISECOND_NS) + 1;
        txn_delete(pass->txn, &csi_snapshot_intent_table, intent);
    }
    return drop_request(pass);
}

static uint64_t advance(const struct pass *pass, struct csi_claim claim,
                        enum csi_claim_state state) {
    claim.state = state;
    claim.error = "";
    txn_put(pass->txn, &csi_claim_table, &claim);
    return RECONCILE_NEVER;
}

static uint64_t send_for_claim(const struct pass *pass, struct plugin_request *request,
                               const char *method, struct csi_claim claim) {
    if (request->is_reported &&
        !*claim.error) { /* a user has asked anew, and is owed a fresh try */
        request->is_reported = false;
        request->failures = QUIET_FAILURES - 1;
        request->not_before_ms = 0;
    }
    if (request->failures < QUIET_FAILURES || text_equal(claim.error, request->err.message))
        return send_when_due(request, method,
                             csi_claim_arguments(pass->view, pass->volume, &claim));
    claim.error = request->err.message;
    request->is_reported = true;
    txn_put(pass->txn, &csi_claim_table, &claim);
    return RECONCILE_NEVER;
}

static uint64_t attach(const struct pass *pass, const struct csi_claim *claim) {
    struct plugin_request *request = request_for(pass, CSI_ATTACH_METHOD, claim->alloc_id);
    struct error err;
    CLEANUP(csi_claim_freep)
    struct csi_claim *reply = request->state == REQUEST_SUCCEEDED
                                  ? record_decode(&csi_claim_type, request->reply, &err)
                                  : NULL;
    if (request->state == REQUEST_SUCCEEDED && !reply) {
        json_decref(TAKE(request->reply));
        on_answer(request, &(struct answer){.err = &err});
    }
    if (!reply)
        return send_for_claim(pass, request, CSI_ATTACH_METHOD, *claim);
    struct csi_claim attached = *claim;
    attached.publish_context = reply->publish_context;
    return advance(pass, attached, CSI_CLAIM_ATTACHED);
}

static uint64_t unmount(const struct pass *pass, const struct csi_claim *claim, bool is_last) {
    bool is_down = !node_is_ready(view_node(pass->view, claim->node_id));
    bool is_safe = csi_claim_can_be_taken(claim, is_last);
    struct plugin_request *request = request_for(pass, CSI_NODE_DETACH_METHOD, claim->alloc_id);
    if (claim->state == CSI_CLAIM_ATTACHING || request->state == REQUEST_SUCCEEDED ||
        (is_down && is_safe) || (claim->is_forced && request->failures))
        return advance(pass, *claim, CSI_CLAIM_UNMOUNTED);
    return send_for_claim(pass, request, CSI_NODE_DETACH_METHOD, *claim);
}

static uint64_t detach(const struct pass *pass, const struct csi_claim *claim, bool is_last) {
    struct plugin_request *request = request_for(pass, CSI_DETACH_METHOD, claim->alloc_id);
    /* By CSI's spec, a plugin that answers NOT_FOUND does not take the volume for detached. Only
     * whoever runs `volume detach` can vouch that the volume or the node is gone. */
    bool is_gone = claim->is_forced && request->failures && request->err.code == ERR_NOT_FOUND;
    if (claim->was_published && is_last && request->state != REQUEST_SUCCEEDED && !is_gone)
        return send_for_claim(pass, request, CSI_DETACH_METHOD, *claim);
    txn_delete(pass->txn, &csi_claim_table, claim);
    return RECONCILE_NEVER;
}

/* A lost allocation keeps its claims until the scheduler or a user needs them for another. */
static bool is_reserved(struct view *view, const struct csi_claim *claim) {
    const struct alloc *alloc = view_alloc(view, claim->alloc_id);
    return alloc && alloc_may_return(alloc) && !claim->is_forced &&
           claim->state != CSI_CLAIM_UNMOUNTED;
}

static uint64_t reconcile_claims(const struct pass *pass) {
    AUTO_FREE char *prefix = xasprintf("%s/%s", csi_claim_table.name, pass->subject);
    const struct csi_claim *over = NULL, *waiting = NULL, *reserved = NULL;
    size_t count = 0;
    VIEW_EACH (struct csi_claim, claim, pass->view, prefix) {
        count++;
        if (pass->volume && is_reserved(pass->view, claim))
            reserved = claim;
        else if (!pass->volume || csi_claim_is_over(pass->view, claim))
            over = over && over->read_only ? over : claim; /* a writer goes last */
        else if (claim->state == CSI_CLAIM_ATTACHING)
            waiting = waiting ?: claim;
    }
    /* Cutting a writer off takes the node's readers with it. */
    if (over && reserved && reserved->read_only && over->was_published &&
        !csi_claim_can_be_taken(over, false))
        over = reserved;
    if (over && !pass->volume) /* deregistered by force */
        txn_delete(pass->txn, &csi_claim_table, over);
    else if (over && over->state == CSI_CLAIM_UNMOUNTED)
        return detach(pass, over, count == 1);
    else if (over)
        return unmount(pass, over, count == 1);
    else if (waiting)
        return attach(pass, waiting);
    return drop_request(pass);
}

static uint64_t reconcile(void *ctx, const char *subject, struct txn *txn) {
    struct csi_worker *worker = ctx;
    struct view *view = worker->server->view;
    const struct plugin_request *request = tree_get(&worker->requests, subject);
    if (request && request->state == REQUEST_SENT)
        return RECONCILE_NEVER;
    if (*subject == '/')
        return reconcile_snapshot(&(struct pass){
            worker, view, txn, subject,
            .intent = view_get(view, "%s%s", csi_snapshot_intent_table.name, subject)});
    const char *end = strchr(strchr(subject, '/') + 1, '/');
    const struct pass pass = {
        worker, view, txn, subject,
        .volume = view_get(view, "%s/%.*s", csi_volume_table.name, (int)(end - subject), subject)};
    return end[1] ? reconcile_claims(&pass) : reconcile_volume(&pass);
}

static void add_subject(struct csi_worker *worker, char *subject) {
    reconciler_add(worker->reconciler, subject);
    free(subject);
}

static void on_claim_changed(void *ctx, const void *before, const void *after) {
    const struct csi_claim *claim = view_changed_record(before, after);
    add_subject(ctx, xasprintf("%s/%s/%s/", claim->namespace, claim->volume_id, claim->node_id));
}

static void add_claims(struct csi_worker *worker, char *prefix) {
    VIEW_EACH (struct csi_claim, claim, worker->server->view, prefix)
        on_claim_changed(worker, NULL, claim);
    free(prefix);
}

static void on_intent_changed(void *ctx, const void *before, const void *after) {
    const struct csi_snapshot_intent *intent = view_changed_record(before, after);
    add_subject(ctx, xasprintf("/%s", intent->id));
}

static void on_volume_changed(void *ctx, const void *before, const void *after) {
    const struct csi_volume *volume = view_changed_record(before, after);
    add_subject(ctx, xasprintf("%s/%s/", volume->namespace, volume->id));
    if (!after)
        add_claims(ctx, csi_claims_of_volume(volume->namespace, volume->id));
}

static void on_alloc_changed(void *ctx, const void *before, const void *after) {
    const struct alloc *old = before, *alloc = view_changed_record(before, after);
    if (!after || alloc_is_finished(alloc) || (old && alloc_may_return(old)))
        add_claims(ctx, csi_claims_on_node(alloc->node_id, alloc->id));
}

/* A plugin may have come back, which is worth a try at once. */
static void on_node_changed(void *ctx, const void *before, const void *after) {
    struct csi_worker *worker = ctx;
    const struct node *node = view_changed_record(before, after);
    add_claims(worker, csi_claims_on_node(node->id, NULL));
    if (!node->csi_instances.count)
        return;
    TREE_EACH (each, &worker->requests, "") {
        ((struct plugin_request *)each->value)->not_before_ms = 0;
        reconciler_add(worker->reconciler, each->key);
    }
}

static bool begin(void *ctx, struct txn *txn) {
    return leader_lock_fence(((struct csi_worker *)ctx)->server, txn);
}

struct csi_worker *csi_worker_start(struct server *server) {
    static const struct reconciler_rules rules = {begin, reconcile};
    struct csi_worker *worker = NEW(struct csi_worker);
    struct view *view = server->view;
    *worker = (struct csi_worker){
        server, reconciler_new(view, &rules, worker),
        .watches = {view_watch(view, &csi_volume_table, on_volume_changed, worker),
                    view_watch(view, &csi_claim_table, on_claim_changed, worker),
                    view_watch(view, &csi_snapshot_intent_table, on_intent_changed, worker),
                    view_watch(view, &alloc_table, on_alloc_changed, worker),
                    view_watch(view, &node_table, on_node_changed, worker)}};
    VIEW_EACH (struct csi_volume, volume, view, "csi-volume/")
        on_volume_changed(worker, NULL, volume);
    VIEW_EACH (struct csi_snapshot_intent, intent, view, "csi-snapshot-intent/")
        on_intent_changed(worker, NULL, intent);
    add_claims(worker, xstrdup("csi-claim/"));
    return worker;
}

void csi_worker_stop(struct csi_worker *worker) {
    for (size_t i = 0; i < WATCHED_TABLES; i++)
        view_watch_cancel(worker->watches[i]);
    tree_clear(&worker->requests, request_free);
    reconciler_free(worker->reconciler);
    free(worker);
}
