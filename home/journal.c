#include "home/session_private.h"
#include "rpc/pack.h"

#define RETRY_MS 1000
/* Each report of the byte counts is a write to the store. */
#define PROGRESS_MS 60000

static void add_entry(struct session *session, enum entry_kind kind, struct span data) {
    struct frame entry = {FRAME_ENTRY, .time_ms = loop_now_ms() - session->began_ms,
                          .entry_kind = kind, .data = data};
    outbox_add(&session->journal.entries, &entry);
    if (session->journal.stream)
        frame_stream_send(session->journal.stream, &entry);
}

static enum session_state state_of(const struct session *session) {
    if (session->phase == SESSION_PHASE_ENDED)
        return SESSION_ENDED;
    if (!session->owner)
        return SESSION_DETACHED;
    return session->owner->stream ? SESSION_RUNNING : SESSION_RECONNECTING;
}

void journal_note_state(struct session *session) {
    timer_stop(&session->journal.progress);
    if ((session->journal.is_state_pending =
             session->phase != SESSION_PHASE_ENDED && journal_is_full(session)))
        return;
    json_auto_t *state =
        json_pack("{ss so sI sI si ss}", "State", session_state_name(state_of(session)), "Attached",
                  attachments_names(session), "BytesIn", (json_int_t)session->bytes_in, "BytesOut",
                  (json_int_t)session->bytes_out, "ExitCode",
                  session->exit.type ? session->exit.code : NO_EXIT_CODE, "Cause",
                  session->cause ? session->cause : "");
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, state);
    add_entry(session, ENTRY_STATE, buf_span(&bytes));
}

void journal_note_size(struct session *session) {
    if (!session->records_output || (session->journal.is_size_pending = journal_is_full(session)))
        return;
    AUTO_FREE char *size = xasprintf("%dx%d", session->columns, session->rows);
    add_entry(session, ENTRY_RESIZE, span_of_text(size));
}

static void on_progress(void *ctx) {
    journal_note_state(ctx);
}

void journal_note_data(struct session *session, enum stream_id stream, struct span data) {
    session->active_ms = loop_now_ms();
    if (stream == STREAM_STDIN ? session->records_input : session->records_output)
        add_entry(session, (enum entry_kind)stream, data);
    if (!timer_is_running(&session->journal.progress))
        timer_start(&session->journal.progress, PROGRESS_MS, on_progress, session);
}

static void on_keeper_lost(void *ctx, const struct error *err) {
    struct session *session = ctx;
    frame_stream_close(TAKE(session->journal.stream));
    if (err->code >= ERR_UNAVAILABLE) {
        timer_start(&session->journal.retry, RETRY_MS, journal_reopen, session);
        return;
    }
    /* A session must not run unless a keeper audits it and can revoke it. */
    struct error why = *err;
    error_wrap(&why, "no server will keep the session");
    session_end(session, &why);
    session_free(session);
}

static void on_acknowledged(struct session *session, uint64_t offset) {
    struct journal *journal = &session->journal;
    struct error err;
    if (outbox_acknowledge(&journal->entries, offset, &err) < 0) {
        on_keeper_lost(session, &err);
    } else if (session->phase == SESSION_PHASE_ENDED) {
        if (outbox_is_empty(&journal->entries))
            session_free(session);
    } else {
        if (journal->is_size_pending)
            journal_note_size(session);
        if (journal->is_state_pending)
            journal_note_state(session);
        attachments_retry_input(session);
        session_update_flow(session);
    }
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct session *session = ctx;
    struct error err;
    if (frame->type == FRAME_ACK) {
        on_acknowledged(session, frame->offset);
    } else if (frame->type == FRAME_NOTICE) {
        attachments_broadcast(session, frame);
    } else if (frame->type == FRAME_HANGUP) {
        frame_error(frame, &err);
        err.code = ERR_GONE;
        session_end(session, &err);
    } else if (frame->type == FRAME_ERROR) {
        frame_error(frame, &err);
        on_keeper_lost(session, &err);
    }
}

static void open_journal_stream(struct session *session, json_t *info) {
    static const struct frame_stream_events events = {.on_frame = on_frame,
                                                      .on_end = on_keeper_lost};
    struct journal *journal = &session->journal;
    journal->stream = session->sessions->call_keeper(session->sessions->ctx, info);
    if (!journal->stream)
        return;
    frame_stream_listen(journal->stream, &events, session);
    outbox_resend(&journal->entries, journal->stream);
}

void journal_reopen(void *ctx) {
    struct session *session = ctx;
    struct error err;
    json_auto_t *info =
        unpack_whole(buf_span(&session->journal.info), 16 * MAX_COMMAND_BYTES, &err);
    timer_stop(&session->journal.retry);
    frame_stream_close(TAKE(session->journal.stream));
    open_journal_stream(session, info);
    if (session->phase != SESSION_PHASE_ENDED && session->journal.stream)
        journal_note_state(session);
}

void journal_init(struct session *session, const struct session_info *info) {
    json_auto_t *encoded = record_encode(&session_info_type, info);
    session->journal.entries.max_window = PIPE_WINDOW_BYTES;
    pack_value(&session->journal.info, encoded);
    open_journal_stream(session, encoded);
}

void journal_deinit(struct session *session) {
    struct journal *journal = &session->journal;
    frame_stream_close(TAKE(journal->stream));
    outbox_deinit(&journal->entries);
    timer_stop(&journal->retry);
    timer_stop(&journal->progress);
    buf_clear(&journal->info);
}
