/* A subject is "<namespace>/<volume>/" for the volume itself, with "<node>/" after it for its
 * claims on that node. It has one call under way at a time, so an attach never races a detach.
 * That of a snapshot's intent is "/<id>". */
#include "gateway/leader/csi_worker.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/csi/plugins.h"
#include "gateway/csi/records.h"
#include "gateway/dispatch/own_call.h"
#include "gateway/leader/csi_claims.h"
#include "gateway/leader/lock.h"
#include "store/reconciler.h"

#define FIRST_DELAY_MS 250
#define MAX_DELAY_MS 15000
#define QUIET_FAILURES 3 /* tries of one that may pass, before whoever waits is told */
#define KEEP_FAILED_NS MINUTE_NS

enum {
    WATCHED_TABLES = 5
};

struct csi_worker {
    struct server *server;
    struct reconciler *reconciler;
    struct view_watch *watches[WATCHED_TABLES];
    struct tree errands; /* by subject */
};

/* One step. It keeps the answer until the store shows it. */
struct errand {
    struct csi_worker *worker;
    char *subject, *step, *plugin_id;
    struct own_call *call;
    json_t *reply; /* once it has worked */
    struct error err;
    unsigned failures;
    bool is_reported; /* the error is in the claim */
    uint64_t not_before_ms;
};

struct look {
    struct csi_worker *worker;
    struct view *view;
    struct txn *txn;
    const char *subject;
    const struct csi_volume *volume;
    const struct csi_snapshot_intent *intent; /* in place of a volume */
};

static void errand_free(void *value) {
    struct errand *errand = value;
    if (!errand)
        return;
    own_call_cancel(errand->call);
    json_decref(errand->reply);
    free(errand->subject);
    free(errand->step);
    free(errand->plugin_id);
    free(errand);
}

static struct errand *errand_for(const struct look *look, const char *method, const char *id) {
    AUTO_FREE char *step = xasprintf("%s %s", method, id);
    struct errand *errand = tree_get(&look->worker->errands, look->subject);
    if (errand && text_equal(errand->step, step))
        return errand;
    const char *plugin_id =
        look->intent ? look->intent->snapshot->plugin_id : look->volume->plugin_id;
    errand = NEW(struct errand);
    *errand = (struct errand){look->worker, xstrdup(look->subject), .step = TAKE(step),
                              .plugin_id = xstrdup(plugin_id)};
    errand_free(tree_put(&look->worker->errands, look->subject, errand));
    return errand;
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct errand *errand = ctx;
    errand->call = NULL;
    reconciler_add(errand->worker->reconciler, errand->subject);
    if (!answer->err) {
        errand->reply = json_incref(answer->result);
        return;
    }
    if (!text_equal(errand->err.message, answer->err->message))
        log_warn("volume %s: %s", errand->subject, answer->err->message);
    errand->err = *answer->err;
    /* A plugin that is not found has only lost its tasks for now. */
    struct error ignored;
    if (!csi_plugin_find(errand->worker->server->view, errand->plugin_id, &ignored))
        errand->err.code = ERR_UNAVAILABLE;
    uint64_t delay_ms = MIN(FIRST_DELAY_MS << MIN(errand->failures, 16), MAX_DELAY_MS);
    errand->not_before_ms = loop_now_ms() + random_jitter(delay_ms);
    errand->failures++;
}

/* Takes `args`. */
static uint64_t send_when_due(struct errand *errand, const char *method, json_t *args) {
    uint64_t now_ms = loop_now_ms();
    if (now_ms < errand->not_before_ms) {
        json_decref(args);
        return errand->not_before_ms - now_ms;
    }
    errand->call = own_call_start(errand->worker->server, method, args, on_answer, errand);
    return RECONCILE_NEVER;
}

static void record_error(const struct look *look, enum csi_volume_state state,
                         const struct error *err) {
    struct csi_volume changed = *look->volume;
    changed.state = state;
    if (state != CSI_VOLUME_DELETING)
        changed.delete_secrets = (struct string_map){0};
    changed.error = (char *)err->message;
    changed.error_code = err->code;
    csi_volume_put(look->txn, changed);
}

static void record_created(const struct look *look, const json_t *reply) {
    struct error err;
    CLEANUP(csi_volume_freep)
    struct csi_volume *made = record_decode(&csi_volume_type, reply, &err);
    struct csi_volume ready = *look->volume;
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
        csi_volume_own_storage(look->view, look->txn, &ready, &err) == 0)
        csi_volume_put(look->txn, ready);
    else
        record_error(look, CSI_VOLUME_FAILED, &err);
}

static json_t *volume_arguments(const struct csi_volume *volume) {
    json_t *encoded = record_encode(&csi_volume_type, volume);
    json_object_update(json_object_get(encoded, "Secrets"),
                       json_object_get(encoded, "DeleteSecrets"));
    if (*volume->storage_name)
        json_set_text(encoded, "Name", volume->storage_name);
    return json_pack("{ss so}", "PluginID", volume->plugin_id, "Volume", encoded);
}

static uint64_t change_volume(const struct look *look) {
    const struct csi_volume *volume = look->volume;
    bool creates = volume->state == CSI_VOLUME_CREATING;
    const char *method = creates ? CSI_CREATE_METHOD : CSI_DELETE_METHOD;
    struct errand *errand = errand_for(look, method, volume->operation_id);
    if (errand->reply && creates)
        record_created(look, errand->reply);
    else if (errand->reply)
        csi_volume_remove(look->txn, volume);
    else if (errand->failures && !csi_error_may_pass(&errand->err))
        record_error(look, creates ? CSI_VOLUME_FAILED : CSI_VOLUME_READY, &errand->err);
    else if (errand->failures >= QUIET_FAILURES && !text_equal(volume->error, errand->err.message))
        record_error(look, volume->state, &errand->err);
    else
        return send_when_due(errand, method, volume_arguments(volume));
    return RECONCILE_NEVER;
}

static uint64_t rest(const struct look *look) {
    errand_free(tree_remove(&look->worker->errands, look->subject));
    return RECONCILE_NEVER;
}

static uint64_t look_at_volume(const struct look *look) {
    const struct csi_volume *volume = look->volume;
    if (volume && (volume->state == CSI_VOLUME_CREATING || volume->state == CSI_VOLUME_DELETING))
        return change_volume(look);
    if (volume && volume->state == CSI_VOLUME_FAILED) {
        int64_t left_ns = volume->modify_time_ns + KEEP_FAILED_NS - clock_settled_ns();
        if (left_ns > 0)
            return (uint64_t)(MIN(left_ns, HOUR_NS) / MILLISECOND_NS) + 1;
        csi_volume_remove(look->txn, volume);
    }
    return rest(look);
}

static uint64_t make_snapshot(const struct look *look) {
    const struct csi_snapshot_intent *intent = look->intent;
    struct errand *errand = errand_for(look, CSI_CREATE_SNAPSHOT_METHOD, intent->id);
    if (errand->reply)
        csi_snapshot_record_made(look->txn, intent, errand->reply);
    else if (errand->failures && !csi_error_may_pass(&errand->err))
        csi_snapshot_record_error(look->txn, intent, CSI_VOLUME_FAILED, &errand->err);
    else if (errand->failures >= QUIET_FAILURES && !text_equal(intent->error, errand->err.message))
        csi_snapshot_record_error(look->txn, intent, CSI_VOLUME_CREATING, &errand->err);
    else
        return send_when_due(errand, CSI_CREATE_SNAPSHOT_METHOD,
                             json_pack("{ss so}", "PluginID", errand->plugin_id, "Snapshot",
                                       record_encode(&csi_snapshot_type, intent->snapshot)));
    return RECONCILE_NEVER;
}

static uint64_t look_at_snapshot(const struct look *look) {
    const struct csi_snapshot_intent *intent = look->intent;
    if (intent && intent->snapshot && intent->state == CSI_VOLUME_CREATING)
        return make_snapshot(look);
    if (intent) {
        int64_t left_ns = intent->modify_time_ns + KEEP_FAILED_NS - clock_settled_ns();
        if (left_ns > 0)
            return (uint64_t)(MIN(left_ns, HOUR_NS) / MILLISECOND_NS) + 1;
        txn_delete(look->txn, &csi_snapshot_intent_table, intent);
    }
    return rest(look);
}

static uint64_t advance(const struct look *look, struct csi_claim claim,
                        enum csi_claim_state state) {
    claim.state = state;
    claim.error = "";
    txn_put(look->txn, &csi_claim_table, &claim);
    return RECONCILE_NEVER;
}

static uint64_t pursue(const struct look *look, struct errand *errand, const char *method,
                       struct csi_claim claim) {
    if (errand->is_reported && !*claim.error) { /* a user has asked anew, and is owed a fresh try */
        errand->is_reported = false;
        errand->failures = QUIET_FAILURES - 1;
        errand->not_before_ms = 0;
    }
    if (errand->failures < QUIET_FAILURES || text_equal(claim.error, errand->err.message))
        return send_when_due(errand, method, csi_claim_arguments(look->view, look->volume, &claim));
    claim.error = errand->err.message;
    errand->is_reported = true;
    txn_put(look->txn, &csi_claim_table, &claim);
    return RECONCILE_NEVER;
}

static uint64_t attach(const struct look *look, const struct csi_claim *claim) {
    struct errand *errand = errand_for(look, CSI_ATTACH_METHOD, claim->alloc_id);
    struct error err;
    CLEANUP(csi_claim_freep)
    struct csi_claim *reply =
        errand->reply ? record_decode(&csi_claim_type, errand->reply, &err) : NULL;
    if (errand->reply && !reply) {
        json_decref(TAKE(errand->reply));
        on_answer(errand, &(struct answer){.err = &err});
    }
    if (!reply)
        return pursue(look, errand, CSI_ATTACH_METHOD, *claim);
    struct csi_claim attached = *claim;
    attached.publish_context = reply->publish_context;
    return advance(look, attached, CSI_CLAIM_ATTACHED);
}

static uint64_t unmount(const struct look *look, const struct csi_claim *claim, bool is_last) {
    bool is_down = !node_is_ready(view_node(look->view, claim->node_id));
    bool is_safe = csi_claim_can_be_taken(claim, is_last);
    struct errand *errand = errand_for(look, CSI_NODE_DETACH_METHOD, claim->alloc_id);
    if (claim->state == CSI_CLAIM_ATTACHING || errand->reply || (is_down && is_safe) ||
        (claim->is_forced && errand->failures))
        return advance(look, *claim, CSI_CLAIM_UNMOUNTED);
    return pursue(look, errand, CSI_NODE_DETACH_METHOD, *claim);
}

static uint64_t detach(const struct look *look, const struct csi_claim *claim, bool is_last) {
    struct errand *errand = errand_for(look, CSI_DETACH_METHOD, claim->alloc_id);
    if (claim->was_published && is_last && !errand->reply)
        return pursue(look, errand, CSI_DETACH_METHOD, *claim);
    txn_delete(look->txn, &csi_claim_table, claim);
    return RECONCILE_NEVER;
}

/* A lost allocation keeps its claims until the scheduler or a user needs them for another. */
static bool is_reserved(struct view *view, const struct csi_claim *claim) {
    const struct alloc *alloc = view_alloc(view, claim->alloc_id);
    return alloc && alloc_may_return(alloc) && !claim->is_forced &&
           claim->state != CSI_CLAIM_UNMOUNTED;
}

static uint64_t look_at_claims(const struct look *look) {
    AUTO_FREE char *prefix = xasprintf("%s/%s", csi_claim_table.name, look->subject);
    const struct csi_claim *over = NULL, *waiting = NULL, *reserved = NULL;
    size_t count = 0;
    VIEW_EACH (struct csi_claim, claim, look->view, prefix) {
        count++;
        if (look->volume && is_reserved(look->view, claim))
            reserved = claim;
        else if (!look->volume || csi_claim_is_over(look->view, claim))
            over = over && over->read_only ? over : claim; /* a writer goes last */
        else if (claim->state == CSI_CLAIM_ATTACHING)
            waiting = waiting ?: claim;
    }
    /* Cutting a writer off takes the node's readers with it. */
    if (over && reserved && reserved->read_only && over->was_published &&
        !csi_claim_can_be_taken(over, false))
        over = reserved;
    if (over && !look->volume) /* deregistered by force */
        txn_delete(look->txn, &csi_claim_table, over);
    else if (over && over->state == CSI_CLAIM_UNMOUNTED)
        return detach(look, over, count == 1);
    else if (over)
        return unmount(look, over, count == 1);
    else if (waiting)
        return attach(look, waiting);
    return rest(look);
}

static uint64_t look_at(void *ctx, const char *subject, struct txn *txn) {
    struct csi_worker *worker = ctx;
    struct view *view = worker->server->view;
    const struct errand *errand = tree_get(&worker->errands, subject);
    if (errand && errand->call)
        return RECONCILE_NEVER;
    if (*subject == '/')
        return look_at_snapshot(&(struct look){
            worker, view, txn, subject,
            .intent = view_get(view, "%s%s", csi_snapshot_intent_table.name, subject)});
    const char *end = strchr(strchr(subject, '/') + 1, '/');
    const struct look look = {
        worker, view, txn, subject,
        .volume = view_get(view, "%s/%.*s", csi_volume_table.name, (int)(end - subject), subject)};
    return end[1] ? look_at_claims(&look) : look_at_volume(&look);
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
    TREE_EACH (each, &worker->errands, "") {
        ((struct errand *)each->value)->not_before_ms = 0;
        reconciler_add(worker->reconciler, each->key);
    }
}

static bool begin(void *ctx, struct txn *txn) {
    return leader_lock_fence(((struct csi_worker *)ctx)->server, txn);
}

struct csi_worker *csi_worker_start(struct server *server) {
    static const struct reconciler_rules rules = {begin, look_at};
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
    tree_clear(&worker->errands, errand_free);
    reconciler_free(worker->reconciler);
    free(worker);
}
