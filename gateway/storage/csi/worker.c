/* A subject is "<namespace>/<volume>/" for the volume itself, with "<node>/" after it for its
 * claims on that node. It has one call under way at a time, so an attach never races a detach.
 * That of a snapshot's intent is "/<id>". */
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
struct sent {
    struct csi_worker *worker;
    char *subject, *step, *plugin_id;
    struct internal_call *call;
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
    struct sent *sent = value;
    if (!sent)
        return;
    internal_call_cancel(sent->call);
    json_decref(sent->reply);
    free(sent->subject);
    free(sent->step);
    free(sent->plugin_id);
    free(sent);
}

static struct sent *errand_for(const struct look *look, const char *method, const char *id) {
    AUTO_FREE char *step = xasprintf("%s %s", method, id);
    struct sent *sent = tree_get(&look->worker->errands, look->subject);
    if (sent && text_equal(sent->step, step))
        return sent;
    const char *plugin_id =
        look->intent ? look->intent->snapshot->plugin_id : look->volume->plugin_id;
    sent = NEW(struct sent);
    *sent = (struct sent){look->worker, xstrdup(look->subject), .step = TAKE(step),
                          .plugin_id = xstrdup(plugin_id)};
    errand_free(tree_put(&look->worker->errands, look->subject, sent));
    return sent;
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct sent *sent = ctx;
    sent->call = NULL;
    reconciler_add(sent->worker->reconciler, sent->subject);
    if (!answer->err) {
        sent->reply = json_incref(answer->result);
        return;
    }
    if (!text_equal(sent->err.message, answer->err->message))
        log_warn("volume %s: %s", sent->subject, answer->err->message);
    sent->err = *answer->err;
    /* A plugin that is not found has only lost its tasks for now. */
    struct error ignored;
    if (!csi_plugin_find(sent->worker->server->view, sent->plugin_id, &ignored))
        sent->err.code = ERR_UNAVAILABLE;
    uint64_t delay_ms = MIN(FIRST_DELAY_MS << MIN(sent->failures, 16), MAX_DELAY_MS);
    sent->not_before_ms = loop_now_ms() + random_jitter(delay_ms);
    sent->failures++;
}

/* Takes `args`. */
static uint64_t send_when_due(struct sent *sent, const char *method, json_t *args) {
    uint64_t now_ms = loop_now_ms();
    if (now_ms < sent->not_before_ms) {
        json_decref(args);
        return sent->not_before_ms - now_ms;
    }
    sent->call = internal_call_start(sent->worker->server, method, args, on_answer, sent);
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
    struct sent *sent = errand_for(look, method, volume->operation_id);
    if (sent->reply && creates)
        record_created(look, sent->reply);
    else if (sent->reply)
        csi_volume_remove(look->txn, volume);
    else if (sent->failures && !csi_error_may_pass(&sent->err))
        record_error(look, creates ? CSI_VOLUME_FAILED : CSI_VOLUME_READY, &sent->err);
    else if (sent->failures >= QUIET_FAILURES && !text_equal(volume->error, sent->err.message))
        record_error(look, volume->state, &sent->err);
    else
        return send_when_due(sent, method, volume_arguments(volume));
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
    struct sent *sent = errand_for(look, CSI_CREATE_SNAPSHOT_METHOD, intent->id);
    if (sent->reply)
        csi_snapshot_record_made(look->txn, intent, sent->reply);
    else if (sent->failures && !csi_error_may_pass(&sent->err))
        csi_snapshot_record_error(look->txn, intent, CSI_VOLUME_FAILED, &sent->err);
    else if (sent->failures >= QUIET_FAILURES && !text_equal(intent->error, sent->err.message))
        csi_snapshot_record_error(look->txn, intent, CSI_VOLUME_CREATING, &sent->err);
    else
        return send_when_due(sent, CSI_CREATE_SNAPSHOT_METHOD,
                             json_pack("{ss so}", "PluginID", sent->plugin_id, "Snapshot",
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

static uint64_t pursue(const struct look *look, struct sent *sent, const char *method,
                       struct csi_claim claim) {
    if (sent->is_reported && !*claim.error) { /* a user has asked anew, and is owed a fresh try */
        sent->is_reported = false;
        sent->failures = QUIET_FAILURES - 1;
        sent->not_before_ms = 0;
    }
    if (sent->failures < QUIET_FAILURES || text_equal(claim.error, sent->err.message))
        return send_when_due(sent, method, csi_claim_arguments(look->view, look->volume, &claim));
    claim.error = sent->err.message;
    sent->is_reported = true;
    txn_put(look->txn, &csi_claim_table, &claim);
    return RECONCILE_NEVER;
}

static uint64_t attach(const struct look *look, const struct csi_claim *claim) {
    struct sent *sent = errand_for(look, CSI_ATTACH_METHOD, claim->alloc_id);
    struct error err;
    CLEANUP(csi_claim_freep)
    struct csi_claim *reply =
        sent->reply ? record_decode(&csi_claim_type, sent->reply, &err) : NULL;
    if (sent->reply && !reply) {
        json_decref(TAKE(sent->reply));
        on_answer(sent, &(struct answer){.err = &err});
    }
    if (!reply)
        return pursue(look, sent, CSI_ATTACH_METHOD, *claim);
    struct csi_claim attached = *claim;
    attached.publish_context = reply->publish_context;
    return advance(look, attached, CSI_CLAIM_ATTACHED);
}

static uint64_t unmount(const struct look *look, const struct csi_claim *claim, bool is_last) {
    bool is_down = !node_is_ready(view_node(look->view, claim->node_id));
    bool is_safe = csi_claim_can_be_taken(claim, is_last);
    struct sent *sent = errand_for(look, CSI_NODE_DETACH_METHOD, claim->alloc_id);
    if (claim->state == CSI_CLAIM_ATTACHING || sent->reply || (is_down && is_safe) ||
        (claim->is_forced && sent->failures))
        return advance(look, *claim, CSI_CLAIM_UNMOUNTED);
    return pursue(look, sent, CSI_NODE_DETACH_METHOD, *claim);
}

static uint64_t detach(const struct look *look, const struct csi_claim *claim, bool is_last) {
    struct sent *sent = errand_for(look, CSI_DETACH_METHOD, claim->alloc_id);
    if (claim->was_published && is_last && !sent->reply)
        return pursue(look, sent, CSI_DETACH_METHOD, *claim);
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
    const struct sent *sent = tree_get(&worker->errands, subject);
    if (sent && sent->call)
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
        ((struct sent *)each->value)->not_before_ms = 0;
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
