/* Reads the journal in which a session's home reports. Nothing in it is trusted beyond that
 * session. */
#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/node_links.h"
#include "gateway/core/metrics.h"
#include "gateway/session/keeper_private.h"
#include "rpc/peer.h"

#define MAX_STATE_BYTES (64 * KIB)
#define JOURNAL_WAIT_MS 30000
#define MAX_JOURNAL_WAITS 10

void journal_send_termination(struct managed_session *session) {
    if (session->journal && session->termination)
        frame_stream_send(
            session->journal,
            &(struct frame){FRAME_HANGUP, .data = span_of_text(session->termination->message)});
}

void journal_drop(struct managed_session *session) {
    frame_stream_close(TAKE(session->journal));
    recorder_close(TAKE(session->recorder));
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

void journal_await(struct managed_session *session) {
    session->journal_waits = 0;
    timer_start(&session->deadline, JOURNAL_WAIT_MS, on_no_journal, session);
}

static void on_end(void *ctx, const struct error *cause) {
    struct managed_session *session = ctx;
    struct error err;
    journal_drop(session);
    managed_settle(session);
    if (session->state == MANAGED_ENDED)
        return;
    managed_move(session, MANAGED_DISCONNECTED);
    error_set(&err, ERR_UNKNOWN_OUTCOME, "lost the connection to the node: %s", cause->message);
    attachments_cut(session, &err);
    journal_await(session);
}

static void on_recorded(void *ctx, uint64_t offset) {
    struct managed_session *session = ctx;
    session->recorded = offset;
    managed_settle(session);
}

static void on_recording_failed(void *ctx, const struct error *err) {
    struct managed_session *session = ctx;
    struct server *server = session->keeper->server;
    struct error why;
    error_set(&why, ERR_FAILED, "the session cannot be recorded: %s", err->message);
    log_error("session %s cannot be recorded: %s", session->info->id, err->message);
    recorder_close(TAKE(session->recorder));
    text_replace(&session->info->recording_error, err->message);
    metrics_count(server->metrics, COUNT_RECORDING_FAILURES);
    audit_write(server->audit,
                &(struct audit_event){"recording-failed", session->info, .cause = err->message},
                NULL, NULL);
    json_auto_t *notice = json_pack("{ss sb}", "Text", why.message, "Recorded", false);
    if (server->config->recording.ends_session_on_failure)
        managed_terminate(session, &why);
    else
        frame_stream_send_fields(session->journal, FRAME_NOTICE, notice);
    managed_changed(session);
    managed_settle(session);
}

static int read_state(struct managed_session *session, const struct frame *entry,
                      struct error *err) {
    if (entry->data.len > MAX_STATE_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a state is over %zu bytes", MAX_STATE_BYTES);
    json_auto_t *fields = frame_fields(entry, err);
    CLEANUP(session_info_freep)
    struct session_info *state = fields ? record_decode(&session_info_type, fields, err) : NULL;
    if (!state)
        return -1;
    struct session_info *info = session->info;
    info->state = state->state;
    info->bytes_in = state->bytes_in;
    info->bytes_out = state->bytes_out;
    info->exit_code = state->exit_code;
    text_replace(&info->cause, state->cause);
    strings_clear(&info->attached);
    info->attached = state->attached;
    state->attached = (struct strings){0};
    managed_changed(session);
    if (session_is_live(info))
        return 0;
    managed_finish(session, "end");
    if (session->recorder)
        recorder_flush(session->recorder);
    return 0;
}

static int read_entry(struct managed_session *session, const struct frame *entry,
                      struct error *err) {
    if (session->received && entry->offset != session->received)
        return error_set(err, ERR_PROTOCOL, "the journal skips an entry");
    session->received = entry->offset + 1;
    if (session->recorder)
        recorder_add(session->recorder, entry);
    else
        managed_settle(session);
    return entry->entry_kind == ENTRY_STATE ? read_state(session, entry, err) : 0;
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct managed_session *session = ctx;
    struct error err;
    if (frame->type == FRAME_ENTRY && session->state == MANAGED_CONNECTED &&
        read_entry(session, frame, &err) < 0)
        on_end(session, &err);
}

bool keeper_take_journal(struct keeper *keeper, const char *id, bool reaches_host,
                         struct frame_stream *journal) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    static const struct recorder_events recorder_events = {on_recorded, on_recording_failed};
    struct managed_session *session = tree_get(&keeper->sessions, id);
    if (!session || session->state == MANAGED_AUDITING)
        return false;
    struct session_info *info = session->info;
    if (session->state != MANAGED_STARTING || reaches_host > info->reaches_host)
        grant_recheck(session->grant);
    info->reaches_host = reaches_host;
    journal_drop(session);
    timer_stop(&session->deadline);
    managed_move(session, MANAGED_CONNECTED);
    session->journal = journal;
    session->received = session->recorded = 0;
    /* If it had ended, the home still has the entry that says so. */
    if (!session_is_live(info))
        info->state = SESSION_RUNNING;
    if (info->records_output)
        session->recorder =
            recorder_open(keeper->server->recordings, info, &recorder_events, session);
    frame_stream_listen(journal, &events, session);
    journal_send_termination(session);
    managed_changed(session);
    return true;
}
