/* Reads the journal in which a session's home reports. Nothing in it is trusted beyond that
 * session. */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/node_links.h"
#include "gateway/session/keeper_private.h"
#include "rpc/peer.h"
#include "shim/protocol.h"

#define MAX_STATE_BYTES (64 * KIB)
#define JOURNAL_WAIT_MS 30000
#define MAX_JOURNAL_WAITS 10
#define SHIM_STATE_PAUSE_MS 500

uint64_t shim_patience_ms(const struct server *server) {
    return (uint64_t)(server->config->session_terms.resume_grace_ns / MILLISECOND_NS) +
           SHIM_SILENCE_MS;
}

void journal_send_termination(struct managed_session *session) {
    if (session->state == MANAGED_CONNECTED && session->termination)
        frame_stream_send(
            session->journal,
            &(struct frame){FRAME_HANGUP, .data = span_of_text(session->termination->message)});
}

/* On a slow link, a long command takes a while to reach the node, and its journal to come back. */
static void on_no_journal(void *ctx) {
    struct managed_session *session = ctx;
    const struct rpc_peer *node =
        node_links_peer(session->keeper->server->node_links, session->info->node_id);
    if (node && yamux_was_congested(node->session, JOURNAL_WAIT_MS) &&
        ++session->journal_waits < MAX_JOURNAL_WAITS)
        timer_start(&session->deadline, JOURNAL_WAIT_MS, on_no_journal, session);
    else
        managed_close(
            session, &(struct error){ERR_UNKNOWN_OUTCOME, "the node has not reported the session"});
}

static void on_no_shim(void *ctx) {
    managed_miss_shim(ctx, &(struct error){ERR_GONE, "the shim has not answered in time"});
}

void journal_await(struct managed_session *session) {
    session->journal_waits = 0;
    if (!session->info->has_shim)
        timer_start(&session->deadline, JOURNAL_WAIT_MS, on_no_journal, session);
    else if (!timer_is_running(&session->deadline))
        timer_start(&session->deadline, shim_patience_ms(session->keeper->server), on_no_shim,
                    session);
}

static void disconnect(struct managed_session *session, const struct error *cause) {
    struct error err;
    frame_stream_close(TAKE(session->journal));
    if (!session->info->has_shim || session->state == MANAGED_ENDED)
        recording_close(session);
    managed_settle(session);
    if (session->state == MANAGED_CONNECTED) {
        managed_move(session, MANAGED_DISCONNECTED);
        marks_assume_typist(&session->marks, NULL); /* another keeper may let a guest in */
        error_set(&err, ERR_UNKNOWN_OUTCOME, "lost the connection to %s: %s",
                  home_name(session->info), cause->message);
        attachments_cut(session, &err);
        journal_await(session);
    }
    if (session->info->has_shim)
        keeper_review(session->keeper, session->info->id);
}

static void on_end(void *ctx, const struct error *cause) {
    struct managed_session *session = ctx;
    disconnect(session, cause);
    if (session->info->has_shim && session->state != MANAGED_ENDED)
        session->backend->ops->reach_shim(session->backend, session->info, NULL, false);
}

/* A shim could say that to be rid of its keeper, so the session stays until the store agrees. */
static void yield_to_other_keeper(struct managed_session *session) {
    disconnect(session, &(struct error){ERR_UNKNOWN_OUTCOME, SESSION_MOVED});
    session->backend->ops->leave_shim(session->backend, session->info->id);
}

static struct session_info *decode_state(const struct frame *entry, struct error *err) {
    if (entry->data.len > MAX_STATE_BYTES) {
        error_set(err, ERR_TOO_LARGE, "a state is over %zu bytes", MAX_STATE_BYTES);
        return NULL;
    }
    json_auto_t *fields = frame_fields(entry, err);
    return fields ? record_decode(&session_info_type, fields, err) : NULL;
}

static void store_state(struct managed_session *session);

static void on_state_pause_over(void *ctx) {
    struct managed_session *session = ctx;
    if (session->is_state_due)
        store_state(session);
}

/* Whoever may exec can replace a shim, and must not be able to write to the store at will. */
static void store_state(struct managed_session *session) {
    if ((session->is_state_due = timer_is_running(&session->state_pause)))
        return;
    managed_changed(session);
    if (session->info->has_shim)
        timer_start(&session->state_pause, SHIM_STATE_PAUSE_MS, on_state_pause_over, session);
}

static void take_state(struct managed_session *session, struct session_info *state) {
    struct session_info *info = session->info;
    info->state = state->state;
    info->bytes_in = state->bytes_in;
    info->bytes_out = state->bytes_out;
    info->exit_code = state->exit_code;
    text_replace(&info->cause, state->cause);
    strings_clear(&info->attached);
    info->attached = state->attached;
    state->attached = (struct strings){0};
    if (session_is_live(info)) {
        store_state(session);
        return;
    }
    info->state = SESSION_ENDED;
    info->ending = MIN(state->ending, ENDING_OTHER);
    inquest_open(session, session_ending_of(info), info->exit_code);
    managed_finish(session, SESSION_ENDED, "end");
    if (session->recorder)
        recorder_flush(session->recorder);
}

static int read_entry(struct managed_session *session, const struct frame *entry,
                      struct error *err) {
    if (session->info->has_shim && entry->entry_kind > ENTRY_STATE)
        return error_set(err, ERR_PROTOCOL, "the journal has an entry of an unknown kind");
    if (session->had_other_keeper && (!session->received || entry->offset > session->received))
        recording_join(session, entry->offset);
    session->had_other_keeper = false;
    /* A shim that is reached again sends what was received but not acknowledged. */
    if (session->info->has_shim && entry->offset < session->received)
        return 0;
    /* A witness counts from 0. With any other first entry, the end would never count as recorded,
     * and the session would stay open with nothing recording it. */
    if ((session->received || session->witness) && entry->offset != session->received)
        return error_set(err, ERR_PROTOCOL, "the journal skips an entry");
    CLEANUP(session_info_freep) struct session_info *state = NULL;
    if (entry->entry_kind == ENTRY_STATE && !(state = decode_state(entry, err)))
        return -1;
    session->received = entry->offset + 1;
    if (state && session->witness)
        witness_note_state(session->witness, state->state);
    recording_add(session, entry);
    if (state)
        take_state(session, state);
    return 0;
}

static void connect_home(struct managed_session *session) {
    if (!session->termination || !session->info->has_shim)
        timer_stop(&session->deadline);
    managed_move(session, MANAGED_CONNECTED);
    session->end_event = NULL;
    /* If it had ended, the home still has the entry that says so. */
    if (!session_is_live(session->info))
        session->info->state = SESSION_RUNNING;
    journal_send_termination(session);
    managed_changed(session);
    attachments_proceed(session);
}

static void read_shims_answer(struct managed_session *session, const struct frame *frame) {
    struct error err;
    if (frame->type == FRAME_ERROR) {
        frame_error(frame, &err);
        if (err.code == ERR_CONFLICT)
            yield_to_other_keeper(session);
        else
            managed_miss_shim(session, &err);
    } else if (frame->type == FRAME_STARTED && session->state != MANAGED_CONNECTED) {
        json_auto_t *fields = frame_fields(frame, &err);
        session->place = (struct journal_place){(uint64_t)MAX(json_int_at(fields, "Output"), 0),
                                                (uint64_t)MAX(json_int_at(fields, "End"), 0),
                                                (uint64_t)MAX(json_int_at(fields, "Input"), 0)};
        const struct server *server = session->keeper->server;
        const struct session_info *stored = view_session(server->view, session->info->id);
        session->had_other_keeper |= stored && !text_equal(stored->keeper_id, server->id);
        connect_home(session);
    }
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct managed_session *session = ctx;
    bool has_shim = session->info->has_shim;
    struct error err;
    if (frame->type != FRAME_ENTRY) {
        if (has_shim && session->state != MANAGED_ENDED)
            read_shims_answer(session, frame);
    } else if (session->state == MANAGED_CONNECTED && read_entry(session, frame, &err) < 0) {
        if (has_shim)
            managed_lose(session, &err);
        else
            on_end(session, &err);
    }
}

bool keeper_may_change_way(const struct keeper *keeper, const char *id) {
    const struct managed_session *session = tree_get(&keeper->sessions, id);
    return session && session->state == MANAGED_CONNECTED && attachments_can_resume(session);
}

void keeper_change_way(struct keeper *keeper, const char *id, bool has_companion) {
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (!session)
        return;
    session->info->has_companion = has_companion;
    if (session->state == MANAGED_CONNECTED)
        disconnect(session,
                   &(struct error){ERR_UNKNOWN_OUTCOME, "it is moving to the node's companion"});
}

bool keeper_take_journal(struct keeper *keeper, const char *id, bool reaches_host,
                         struct frame_stream *journal) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (!session || session->state == MANAGED_PREPARING)
        return false;
    struct session_info *info = session->info;
    frame_stream_close(session->journal);
    session->journal = journal;
    frame_stream_listen(journal, &events, session);
    if (info->has_shim) /* it has only been asked, and its recording goes on */
        return true;
    if (session->state != MANAGED_STARTING || reaches_host > info->reaches_host)
        grant_recheck(session->grant);
    info->reaches_host = reaches_host;
    recording_close(session);
    recording_open(session);
    connect_home(session);
    return true;
}
