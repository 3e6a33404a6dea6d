/* The life of a managed session, and its record in the store. */
#include <assert.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/audit/recording/hasher.h"
#include "gateway/cluster/members.h"
#include "gateway/session/keeper_private.h"

#define BIT(state) (1U << (state))

/* A journal may come for a session that has ended: its home sends the end again. */
static const unsigned next_states[] = {
    [MANAGED_PREPARING] = BIT(MANAGED_STARTING) | BIT(MANAGED_ENDED),
    [MANAGED_STARTING] = BIT(MANAGED_CONNECTED) | BIT(MANAGED_ENDED),
    [MANAGED_CONNECTED] = BIT(MANAGED_CONNECTED) | BIT(MANAGED_DISCONNECTED) | BIT(MANAGED_ENDED),
    [MANAGED_DISCONNECTED] = BIT(MANAGED_CONNECTED) | BIT(MANAGED_ENDED),
    [MANAGED_ENDED] = BIT(MANAGED_CONNECTED),
};

static void tally(const struct managed_session *session, int change) {
    tree_tally(&session->keeper->live_by_account, session_account(session->info), change);
    tree_tally(&session->keeper->live_by_node, session->info->node_id, change);
}

void managed_move(struct managed_session *session, enum managed_state state) {
    assert(session->state != MANAGED_CLOSED);
    assert(state == MANAGED_CLOSED || next_states[session->state] & BIT(state));
    tally(session, (state < MANAGED_ENDED) - (session->state < MANAGED_ENDED));
    session->state = state;
}

struct managed_session *managed_new(struct keeper *keeper, struct backend *backend,
                                    struct session_info *info, enum managed_state state) {
    struct managed_session *session = NEW(struct managed_session);
    *session = (struct managed_session){keeper, backend, state, .info = info};
    text_replace(&info->keeper_id, keeper->server->id);
    tree_put(&keeper->sessions, info->id, session);
    tally(session, 1);
    tenure_follow_request(session);
    return session;
}

static void leave_home(struct managed_session *session) {
    frame_stream_close(TAKE(session->journal));
    recording_close(session);
    if (session->info->has_shim)
        session->backend->ops->leave_shim(session->backend, session->info->id);
}

void managed_close(struct managed_session *session, const struct error *why) {
    managed_move(session, MANAGED_CLOSED);
    attachments_cut(session, why);
    leave_home(session);
    inquest_cancel(session);
    tenure_end(session);
    audit_write_cancel(session->end_line);
    timer_stop(&session->deadline);
    timer_stop(&session->state_pause);
    defer_cancel(&session->settle);
    tree_remove(&session->keeper->sessions, session->info->id);
    keeper_review(session->keeper, session->info->id);
    marks_deinit(&session->marks);
    session_info_freep(&session->info);
    free(session->termination);
    free_later(session);
}

void managed_changed(struct managed_session *session) {
    session->is_stored = false;
    reconciler_add(session->keeper->mirror, session->info->id);
}

static enum session_ending ending_of_termination(const struct managed_session *session) {
    const struct error *why = session->termination;
    const struct session_info *stored =
        view_session(session->keeper->server->view, session->info->id);
    if (text_equal(session->info->kill_cause, why->message) ||
        (stored && text_equal(stored->kill_cause, why->message)))
        return ENDING_KILLED;
    return why->code == ERR_DENIED ? ENDING_REVOKED : ENDING_OTHER;
}

void managed_terminate(struct managed_session *session, const struct error *why) {
    if (session->termination || session->state >= MANAGED_ENDED)
        return;
    session->termination = NEW(struct error);
    *session->termination = *why;
    journal_send_termination(session);
    if (session->info->has_shim) /* it may never confirm */
        journal_await(session);
    attachments_end(session, ending_of_termination(session), session->termination);
}

static void on_no_verdict(void *ctx) {
    struct managed_session *session = ctx;
    struct error why;
    session_explain_end(session->info, &why);
    error_wrap(&why, "the last output is withheld, because the token cannot be judged");
    managed_close(session, &why);
}

/* Closing frees the grants, whose verdict the output of a suspended attachment still waits for. */
static void close_once_judged(struct managed_session *session) {
    int64_t patience_ns = session->keeper->server->config->max_staleness_ns;
    if (!attachments_are_suspended(session))
        managed_close(session, NULL);
    else if (!timer_is_running(&session->deadline))
        timer_start(&session->deadline, (uint64_t)(patience_ns / MILLISECOND_NS), on_no_verdict,
                    session);
}

static void on_settle(void *ctx) {
    struct managed_session *session = ctx;
    uint64_t safe = session->recorder ? session->recorded : session->received;
    bool has_ended = session->state == MANAGED_ENDED;
    /* The home holds on to the end until it is in the log, the recording and the store. */
    if (has_ended && (session->end_event || session->end_line || !session->is_stored ||
                      safe < session->received))
        return;
    if (session->journal && session->state != MANAGED_STARTING &&
        frame_stream_queued(session->journal) < MAX_QUEUED_ACK_BYTES)
        frame_stream_send(session->journal, &(struct frame){FRAME_ACK, .offset = safe});
    if (has_ended)
        close_once_judged(session);
}

void managed_settle(struct managed_session *session) {
    defer(&session->settle, on_settle, session);
}

static void on_end_audited(void *ctx, const struct error *err) {
    struct managed_session *session = ctx;
    session->end_line = NULL;
    managed_settle(session);
}

/* Two keepers can each start a session with the same ID. The first in the store holds. */
static bool is_same_session(const struct session_info *a, const struct session_info *b) {
    return a->start_time_ns == b->start_time_ns && text_equal(a->node_id, b->node_id);
}

static const struct session_info *find_stored_end(const struct managed_session *session) {
    const struct session_info *info = session->info;
    const struct session_info *stored = view_session(session->keeper->server->view, info->id);
    return stored && stored->state == SESSION_ENDED && is_same_session(stored, info) ? stored
                                                                                     : NULL;
}

void managed_finish(struct managed_session *session, enum session_state state, const char *event) {
    struct session_info *info = session->info;
    const struct session_info *known = find_stored_end(session);
    managed_move(session, MANAGED_ENDED);
    recording_finish(session);
    info->state = state;
    info->end_time_ns = known ? known->end_time_ns : clock_now_ns();
    info->retained_since_ns = clock_stamp_ns();
    strings_clear(&info->attached);
    audit_write_cancel(TAKE(session->end_line));
    timer_stop(&session->deadline);
    session->end_event = event;
    if (!inquest_is_open(session))
        managed_publish_end(session);
}

void managed_publish_end(struct managed_session *session) {
    struct session_info *info = session->info;
    const char *event = TAKE(session->end_event);
    if (session->termination) {
        info->ending = ending_of_termination(session);
        text_replace(&info->cause, session->termination->message);
    } else if (session->inquest.fate) {
        info->ending = ENDING_TASK;
        text_replace(&info->cause, session->inquest.fate);
    }
    if (info->state == SESSION_LOST) {
        struct error why;
        error_set(&why, ERR_GONE, "%s", info->cause);
        attachments_end(session, session_ending_of(info), &why);
    } else if (!find_stored_end(session)) {
        session->end_line = audit_write(
            session->keeper->server->audit,
            &(struct audit_event){event, info, .cause = *info->cause ? info->cause : NULL},
            on_end_audited, session);
    }
    managed_changed(session);
}

void managed_lose(struct managed_session *session, const struct error *why) {
    if (session->state >= MANAGED_ENDED)
        return;
    text_replace(&session->info->cause, why->message);
    if (session->state == MANAGED_CONNECTED)
        frame_stream_send(session->journal,
                          &(struct frame){FRAME_HANGUP, .data = span_of_text(why->message)});
    managed_finish(session, SESSION_LOST, "end");
    leave_home(session);
}

void managed_miss_shim(struct managed_session *session, const struct error *why) {
    inquest_open(session, ENDING_OTHER, NO_EXIT_CODE);
    managed_lose(session, why);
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

static void terminate_for(struct managed_session *session, enum error_code code,
                          const char *cause) {
    struct error why;
    error_set(&why, code, "%s", cause);
    managed_terminate(session, &why);
}

/* Whether the store shows that a shim which this server is not attached to needs it no more. */
static bool has_left(const struct managed_session *session, const struct session_info *stored) {
    const struct server *server = session->keeper->server;
    bool is_away = session->state == MANAGED_DISCONNECTED || session->info->state == SESSION_LOST;
    return session->info->has_shim && is_away &&
           (!session_is_live(stored) || (!text_equal(stored->keeper_id, server->id) &&
                                         member_is_present(server->view, stored->keeper_id)));
}

/* Several servers may have written the record, and any of them writes a kill. */
static void mirror_managed(struct managed_session *session, const struct session_info *stored,
                           struct txn *txn) {
    const struct server *server = session->keeper->server;
    if (stored && has_left(session, stored)) {
        managed_close(session, &(struct error){ERR_UNKNOWN_OUTCOME, SESSION_MOVED});
        return;
    }
    if (stored && (!is_same_session(stored, session->info) || stored->state == SESSION_ENDED)) {
        if (!is_same_session(stored, session->info))
            terminate_for(session, ERR_CONFLICT, "another session has this ID");
        session->is_stored = true;
        managed_settle(session);
        return;
    }
    if (stored && *stored->kill_cause)
        terminate_for(session, ERR_GONE, stored->kill_cause);
    /* Without its journal, another server may be its keeper by now. */
    bool may_have_moved =
        stored && (session->state == MANAGED_STARTING || session->state == MANAGED_DISCONNECTED);
    /* A gateway that was away may have written before it noticed that it is the keeper no more. */
    bool is_overwritten =
        stored && (stored->state == SESSION_LOST ||
                   (session->info->has_shim && !text_equal(stored->keeper_id, server->id)));
    if (session->state == MANAGED_PREPARING || may_have_moved || session->end_event ||
        (session->is_stored && stored && !is_overwritten))
        return;
    CLEANUP(session_info_freep) struct session_info *wanted = session_info_for_store(session->info);
    strings_clear(&wanted->keepers);
    if (stored) {
        wanted->stamp = stored->stamp;
        if (*stored->kill_cause)
            text_replace(&wanted->kill_cause, stored->kill_cause);
        VEC_EACH (char, name, &stored->keepers)
            strings_add(&wanted->keepers, name);
    }
    if (wanted->records_output && !strings_contain(&wanted->keepers, server->config->name))
        strings_add(&wanted->keepers, server->config->name);
    session->is_stored = stored && record_equal(&session_info_type, wanted, stored);
    if (session->is_stored)
        managed_settle(session);
    else
        txn_put(txn, &session_table, wanted);
}

static uint64_t mirror_session(void *ctx, const char *id, struct txn *txn) {
    const struct keeper *keeper = ctx;
    const struct session_info *stored = view_session(keeper->server->view, id);
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (session) {
        mirror_managed(session, stored, txn);
    } else if (stored && session_is_live(stored)) {
        struct backend *backend = backend_of(keeper->server, stored->region);
        const char *loss = backend ? backend->ops->find_loss(backend, stored) : NULL;
        if (loss)
            session_mark_lost(keeper->server, stored, loss, txn);
    }
    return RECONCILE_NEVER;
}

static void on_stored_changed(void *ctx, const void *before, const void *after) {
    struct keeper *keeper = ctx;
    const struct session_info *old = before, *info = after;
    if (!info)
        return;
    const struct managed_session *session = tree_get(&keeper->sessions, info->id);
    bool has_end_line = session && session->info->state == SESSION_ENDED;
    if (info->state == SESSION_LOST && (!old || session_is_live(old)) && !has_end_line &&
        text_equal(info->keeper_id, keeper->server->id))
        audit_write(keeper->server->audit, &(struct audit_event){"end", info, .cause = info->cause},
                    NULL, NULL);
    if (session || (!old && session_is_live(info)))
        keeper_review(keeper, info->id);
}

void keeper_review(struct keeper *keeper, const char *id) {
    reconciler_add(keeper->mirror, id);
}

void keeper_adopt(struct keeper *keeper, struct backend *backend, struct session_info *info) {
    info->end_time_ns = 0;
    info->ending = ENDING_NONE;
    struct managed_session *session = managed_new(keeper, backend, info, MANAGED_DISCONNECTED);
    session->had_other_keeper = info->has_shim;
    /* No secret is stored, so the owner is known by accessor alone, which Nomad cannot judge. */
    if (!info->has_shim) {
        struct principal owner = nobody;
        owner.accessor_id = info->accessor_id;
        tenure_grant(session, &owner);
        return;
    }
    recording_open(session);
    journal_await(session);
    if (*info->kill_cause)
        terminate_for(session, ERR_GONE, info->kill_cause);
    keeper_review(keeper, info->id);
}

void keeper_terminate(struct keeper *keeper, const char *id, const struct error *why) {
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (session)
        managed_terminate(session, why);
}

bool keeper_is_in_charge(const struct keeper *keeper, const char *id) {
    const struct managed_session *session = tree_get(&keeper->sessions, id);
    return session && (session->state == MANAGED_CONNECTED ||
                       (session->state == MANAGED_ENDED && session->info->state == SESSION_ENDED));
}

void keeper_kill(struct keeper *keeper, const char *id, const char *cause) {
    struct managed_session *session = tree_get(&keeper->sessions, id);
    text_replace(&session->info->kill_cause, cause);
    managed_changed(session);
    terminate_for(session, ERR_GONE, cause);
}

void keeper_release(struct keeper *keeper, const char *id, const struct error *why) {
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (session && session->state < MANAGED_ENDED)
        managed_close(session, why);
}

void keeper_lose(struct keeper *keeper, const char *id, const struct error *why) {
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (session)
        managed_miss_shim(session, why);
}

const struct session_info *keeper_find(const struct keeper *keeper, const char *id) {
    const struct managed_session *session = tree_get(&keeper->sessions, id);
    return session ? session->info : NULL;
}

bool keeper_awaits_cause(const struct keeper *keeper, const char *id) {
    const struct managed_session *session = tree_get(&keeper->sessions, id);
    return session && session->end_event;
}

size_t keeper_live_count(const struct keeper *keeper) {
    size_t count = 0;
    TREE_EACH (each, &keeper->sessions, "")
        count += ((const struct managed_session *)each->value)->state == MANAGED_CONNECTED;
    return count;
}

struct keeper *keeper_new(struct server *server) {
    static const struct reconciler_rules rules = {.look = mirror_session};
    struct keeper *keeper = NEW(struct keeper);
    keeper->server = server;
    keeper->mirror = reconciler_new(server->view, &rules, keeper);
    keeper->stored_sessions = view_watch(server->view, &session_table, on_stored_changed, keeper);
    keeper->hasher = hasher_start(server);
    return keeper;
}

void keeper_free(struct keeper *keeper, const struct error *why) {
    if (!keeper)
        return;
    struct error final = *why;
    final.code = ERR_GONE; /* no other server can take over a session that lives in this one */
    for (struct managed_session *session; (session = tree_any(&keeper->sessions));)
        managed_close(session, session_lives_in_keeper(session->info) ? &final : why);
    hasher_stop(keeper->hasher);
    view_watch_cancel(keeper->stored_sessions);
    reconciler_free(keeper->mirror);
    free(keeper);
}
