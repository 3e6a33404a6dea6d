/* The sessions that a server keeps, and their records in the store. */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/backend/nomad/recheck.h"
#include "gateway/cluster/node_links.h"
#include "gateway/session/keeper_private.h"
#include "rpc/peer.h"
#include "stream/native.h"

#define JOURNAL_WAIT_MS 30000
#define MAX_JOURNAL_WAITS 10

static void kept_free(struct kept *kept, const struct error *why) {
    kept_cut_visits(kept, why);
    kept_drop_journal(kept);
    nomad_recheck_stop(kept->recheck);
    audit_write_cancel(kept->audit);
    timer_stop(&kept->journal_wait);
    defer_cancel(&kept->settle);
    kept_count(kept, false);
    usage_release(&kept->usage);
    tree_remove(&kept->keeper->kept, kept->info->id);
    reconciler_add(kept->keeper->mirror, kept->info->id);
    session_info_freep(&kept->info);
    free(kept->verdict);
    free_later(kept);
}

struct kept *kept_new(struct keeper *keeper, struct session_info *info) {
    struct kept *kept = NEW(struct kept);
    *kept = (struct kept){.keeper = keeper, .info = info};
    text_replace(&info->keeper_id, keeper->server->id);
    tree_put(&keeper->kept, info->id, kept);
    kept_count(kept, true);
    return kept;
}

void kept_changed(struct kept *kept) {
    kept->is_stored = false;
    reconciler_add(kept->keeper->mirror, kept->info->id);
}

/* On a slow link, a long command takes a while to reach the node, and its journal to come back. */
static void on_no_journal(void *ctx) {
    struct kept *kept = ctx;
    const struct rpc_peer *node =
        node_links_peer(kept->keeper->server->node_links, kept->info->node_id);
    if (node && yamux_was_congested(node->session, JOURNAL_WAIT_MS) &&
        ++kept->journal_waits < MAX_JOURNAL_WAITS) {
        timer_start(&kept->journal_wait, JOURNAL_WAIT_MS, on_no_journal, kept);
        return;
    }
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the node has not reported the session");
    kept_free(kept, &err);
}

void kept_await_journal(struct kept *kept) {
    kept->journal_waits = 0;
    timer_start(&kept->journal_wait, JOURNAL_WAIT_MS, on_no_journal, kept);
}

void kept_condemn(struct kept *kept, enum error_code code, const char *cause) {
    if (kept->verdict || !session_is_live(kept->info))
        return;
    kept->verdict = NEW(struct error);
    error_set(kept->verdict, code, "%s", cause);
    kept_send_verdict(kept);
    kept_cut_visits(kept, kept->verdict);
}

static void on_settle(void *ctx) {
    struct kept *kept = ctx;
    uint64_t safe = kept->recorder ? kept->recorded : kept->received;
    bool has_ended = !session_is_live(kept->info);
    /* The node keeps the end until it is in the log, the recording and the store. */
    if (has_ended && (kept->audit || !kept->is_stored || safe < kept->received))
        return;
    if (kept->journal)
        frame_stream_send(kept->journal, &(struct frame){FRAME_ACK, .offset = safe});
    if (has_ended)
        kept_free(kept, NULL);
}

void kept_settle(struct kept *kept) {
    defer(&kept->settle, on_settle, kept);
}

static void on_end_audited(void *ctx, const struct error *err) {
    struct kept *kept = ctx;
    kept->audit = NULL;
    kept_settle(kept);
}

/* Two keepers can each start a session with the same ID. The first in the store holds. */
static bool is_same_session(const struct session_info *a, const struct session_info *b) {
    return a->start_time_ns == b->start_time_ns && text_equal(a->node_id, b->node_id);
}

void kept_finish(struct kept *kept, const char *event) {
    struct session_info *info = kept->info;
    const struct session_info *stored = view_session(kept->keeper->server->view, info->id);
    bool is_known = stored && stored->state == SESSION_ENDED && is_same_session(stored, info);
    info->state = SESSION_ENDED;
    kept_count(kept, false);
    info->end_time_ns = is_known ? stored->end_time_ns : clock_now_ns();
    info->retained_since_ns = clock_stamp_ns();
    strings_clear(&info->attached);
    if (kept->verdict)
        text_replace(&info->cause, kept->verdict->message);
    audit_write_cancel(TAKE(kept->audit));
    if (!is_known)
        kept->audit = audit_write(
            kept->keeper->server->audit,
            &(struct audit_event){event, info, .cause = *info->cause ? info->cause : NULL},
            on_end_audited, kept);
    timer_stop(&kept->journal_wait);
    kept_changed(kept);
}

void session_mark_lost(const struct server *server, const struct session_info *stored,
                       const char *cause, struct txn *txn) {
    struct session_info lost = *stored;
    lost.state = SESSION_LOST;
    lost.end_time_ns = clock_now_ns();
    lost.retained_since_ns = clock_stamp_ns();
    lost.attached = (struct strings){0};
    lost.cause = (char *)cause;
    lost.keeper_id = server->id;
    txn_put(txn, &session_table, &lost);
}

bool keeper_expects(const struct keeper *keeper, const struct session_info *info) {
    return json_object_get(tree_get(&keeper->expected, info->node_id), info->id);
}

/* Several servers may have written the record, and a kill is written by any. */
static void mirror_kept(struct kept *kept, const struct session_info *stored, struct txn *txn) {
    const struct server *server = kept->keeper->server;
    if (stored && (!is_same_session(stored, kept->info) || stored->state == SESSION_ENDED)) {
        if (!is_same_session(stored, kept->info))
            kept_condemn(kept, ERR_CONFLICT, "another session has this ID");
        kept->is_stored = true;
        kept_settle(kept);
        return;
    }
    if (stored && *stored->kill_cause)
        kept_condemn(kept, ERR_GONE, stored->kill_cause);
    bool has_moved_on = stored && !kept->journal && session_is_live(kept->info);
    if (kept->starting || has_moved_on ||
        (kept->is_stored && stored && stored->state != SESSION_LOST))
        return;
    CLEANUP(session_info_freep) struct session_info *wanted = session_info_for_store(kept->info);
    strings_clear(&wanted->keepers);
    if (stored) {
        wanted->stamp = stored->stamp;
        text_replace(&wanted->kill_cause, stored->kill_cause);
        VEC_EACH (char, name, &stored->keepers)
            strings_add(&wanted->keepers, name);
    }
    if (wanted->records_output && !strings_contain(&wanted->keepers, server->config->name))
        strings_add(&wanted->keepers, server->config->name);
    kept->is_stored = stored && record_equal(&session_info_type, wanted, stored);
    if (kept->is_stored)
        kept_settle(kept);
    else
        txn_put(txn, &session_table, wanted);
}

/* Its node is linked here, and has not spoken of it. A link that the node has left behind looks
 * alive for some seconds, in which its new keeper starts sessions. */
static bool is_missing(const struct keeper *keeper, const struct session_info *stored) {
    const struct server *server = keeper->server;
    const struct node_link *link = view_node_link(server->view, stored->node_id);
    return session_is_live(stored) && !stored->in_nomad && link &&
           text_equal(link->server_id, server->id) &&
           node_links_peer(server->node_links, stored->node_id) && !keeper_expects(keeper, stored);
}

static uint64_t mirror_session(void *ctx, const char *id, struct txn *txn) {
    const struct keeper *keeper = ctx;
    const struct server *server = keeper->server;
    const struct session_info *stored = view_session(server->view, id);
    struct kept *kept = tree_get(&keeper->kept, id);
    if (kept)
        mirror_kept(kept, stored, txn);
    else if (stored && is_missing(keeper, stored))
        session_mark_lost(server, stored, "the node no longer has the session", txn);
    return RECONCILE_NEVER;
}

static void on_stored_changed(void *ctx, const void *before, const void *after) {
    struct keeper *keeper = ctx;
    const struct session_info *old = before, *info = after;
    if (!info)
        return;
    if (info->state == SESSION_LOST && old && session_is_live(old) &&
        text_equal(info->keeper_id, keeper->server->id))
        audit_write(keeper->server->audit, &(struct audit_event){"end", info, .cause = info->cause},
                    NULL, NULL);
    if (tree_get(&keeper->kept, info->id) || (!old && session_is_live(info)))
        reconciler_add(keeper->mirror, info->id);
}

static void release_set(void *set) {
    json_decref(set);
}

static void look_at_sessions_of(struct keeper *keeper, const char *node_id) {
    AUTO_FREE char *prefix = xasprintf("session-by-node/%s/", node_id);
    VIEW_EACH (struct session_info, stored, keeper->server->view, prefix)
        reconciler_add(keeper->mirror, stored->id);
}

static void on_link_changed(void *ctx, const void *before, const void *after) {
    struct keeper *keeper = ctx;
    const struct node_link *link = after;
    if (link && text_equal(link->server_id, keeper->server->id))
        look_at_sessions_of(keeper, link->node_id);
}

void keeper_node_linked(struct keeper *keeper, const char *node_id, const json_t *ids) {
    json_t *set = json_object(), *id;
    size_t index;
    json_array_foreach (ids, index, id)
        json_object_set_new(set, json_string_value(id), json_true());
    json_decref(tree_put(&keeper->expected, node_id, set));
    AUTO_FREE char *prefix = xasprintf("session-by-node/%s/", node_id);
    struct error gone;
    error_set(&gone, ERR_GONE, "the node no longer has the session");
    VIEW_EACH (struct session_info, stored, keeper->server->view, prefix) {
        struct kept *kept = tree_get(&keeper->kept, stored->id);
        if (kept && session_is_live(kept->info) && !json_object_get(set, stored->id))
            kept_free(kept, &gone);
    }
    look_at_sessions_of(keeper, node_id);
}

static struct frame_stream *call_own_keeper(void *ctx, json_t *info) {
    struct keeper *keeper = ctx;
    struct kept *kept = tree_get(&keeper->kept, json_text_at(info, "ID"));
    struct frame_stream *ends[2];
    if (!kept)
        return NULL;
    frame_stream_pair(ends);
    kept_take_journal(kept, ends[1]);
    return ends[0];
}

struct frame_stream *keeper_host(struct keeper *keeper, const json_t *request,
                                 struct source *source, struct error *err) {
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_admit(&keeper->hosted, request, err);
    struct frame_stream *ends[2];
    if (!order) {
        source->ops->close(source);
        return NULL;
    }
    frame_stream_pair(ends);
    kept_start_metering(tree_get(&keeper->kept, order->info->id));
    session_start(&keeper->hosted, order, source, ends[1]);
    return ends[0];
}

const struct session_info *keeper_find(const struct keeper *keeper, const char *id) {
    const struct kept *kept = tree_get(&keeper->kept, id);
    return kept ? kept->info : NULL;
}

size_t keeper_live_count(const struct keeper *keeper) {
    size_t count = 0;
    TREE_EACH (each, &keeper->kept, "") {
        const struct kept *kept = each->value;
        count += kept->journal && session_is_live(kept->info);
    }
    return count;
}

struct keeper *keeper_new(struct server *server) {
    static const struct reconciler_rules rules = {.look = mirror_session};
    struct keeper *keeper = NEW(struct keeper);
    keeper->server = server;
    keeper->hosted = (struct sessions){.call_keeper = call_own_keeper, .ctx = keeper};
    keeper->mirror = reconciler_new(server->view, &rules, keeper);
    keeper->sessions = view_watch(server->view, &session_table, on_stored_changed, keeper);
    keeper->links = view_watch(server->view, &node_link_table, on_link_changed, keeper);
    revoke_start(keeper);
    return keeper;
}

void keeper_free(struct keeper *keeper, const struct error *why) {
    struct error final = *why;
    final.code = ERR_GONE; /* no other server can take over what runs here */
    sessions_abort(&keeper->hosted, &final);
    for (struct kept *kept; (kept = tree_any(&keeper->kept));)
        kept_free(kept, kept->info->in_nomad ? &final : why);
    timer_stop(&keeper->metering);
    revoke_stop(keeper);
    view_watch_cancel(keeper->sessions);
    view_watch_cancel(keeper->links);
    reconciler_free(keeper->mirror);
    tree_clear(&keeper->expected, release_set);
    free(keeper);
}
