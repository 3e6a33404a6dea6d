#include "home/session_private.h"
#include "rpc/pack.h"

#define MIN_KEEPER_GRACE_MS                                                                        \
    2000 /* a new session's keeper needs a moment to ask for its journal                           \
          */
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
    bool has_ended = session->phase == SESSION_PHASE_ENDED;
    if ((session->journal.is_state_pending = !has_ended && journal_is_full(session)))
        return;
    json_auto_t *state =
        json_pack("{ss so sI sI si ss ss}", "State", session_state_name(state_of(session)),
                  "Attached", attachments_names(session), "BytesIn", (json_int_t)session->bytes_in,
                  "BytesOut", (json_int_t)session->bytes_out, "ExitCode",
                  session->exit.type ? session->exit.code : NO_EXIT_CODE, "Cause",
                  has_ended ? session->cause : "", "Ending",
                  session_ending_name(has_ended ? session->ending : ENDING_NONE));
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
    if (journal_takes(session, direction_of(stream)))
        add_entry(session, (enum entry_kind)stream, data);
    if (!timer_is_running(&session->journal.progress))
        timer_start(&session->journal.progress, PROGRESS_MS, on_progress, session);
}

static void on_keeper_grace_over(void *ctx) {
    session_end(ctx, &(struct error){ERR_GONE, "no server has kept the session"});
    session_free(ctx);
}

static void await_keeper(struct session *session) {
    if (session->sessions->needs_keeper)
        timer_start(&session->journal.keeper_grace,
                    MAX(to_ms(session->terms.resume_grace_ns), MIN_KEEPER_GRACE_MS),
                    on_keeper_grace_over, session);
}

static void on_keeper_lost(void *ctx, const struct error *err) {
    struct session *session = ctx;
    frame_stream_close(TAKE(session->journal.stream));
    if (err->code >= ERR_UNAVAILABLE) {
        await_keeper(session);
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
    budget_widen_outbox(session, &journal->entries);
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
    } else if (frame->type == FRAME_END) { /* an acknowledgement follows, and restarts the flow */
        session->journal.is_cut[direction_of(frame->stream)] = true;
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

static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_keeper_lost};

static json_t *describe_journal(const struct session *session) {
    const struct journal *journal = &session->journal;
    uint64_t output_offset = session->output_offset, input_offset = session->bytes_in;
    for (const struct queued_frame *each = journal->entries.unacknowledged.first; each;
         each = each->next) {
        output_offset -= entry_output_units(&each->frame);
        input_offset -= each->frame.entry_kind == ENTRY_STDIN ? each->frame.data.len : 0;
    }
    struct error err;
    return json_pack("{so* sI sI sI}", "Session",
                     unpack_whole(buf_span(&journal->info), 16 * MAX_COMMAND_BYTES, &err), "Output",
                     (json_int_t)output_offset, "Input", (json_int_t)input_offset, "End",
                     (json_int_t)journal->entries.end);
}

void sessions_give_journal(struct sessions *sessions, const char *id, const char *home_secret,
                           struct frame_stream *stream) {
    struct error err;
    struct session *session = sessions_find(sessions, id, home_secret, &err);
    if (!session) {
        frame_stream_fail(stream, &err);
        return;
    }
    struct journal *journal = &session->journal;
    frame_stream_fail(journal->stream,
                      &(struct error){ERR_CONFLICT, "another server keeps the session now"});
    timer_stop(&journal->keeper_grace);
    journal->stream = stream;
    frame_stream_listen(stream, &events, session);
    json_auto_t *started = describe_journal(session);
    frame_stream_send_fields(stream, FRAME_STARTED, started);
    outbox_resend(&journal->entries, stream);
    /* The last state may have been acknowledged by a keeper that never stored it. */
    if (session->phase != SESSION_PHASE_ENDED && journal->has_had_keeper)
        journal_note_state(session);
    journal->has_had_keeper = true;
}

void journal_init(struct session *session, const struct session_info *info) {
    json_auto_t *encoded = record_encode(&session_info_type, info);
    pack_value(&session->journal.info, encoded);
    await_keeper(session);
}

void journal_deinit(struct session *session) {
    struct journal *journal = &session->journal;
    frame_stream_close(TAKE(journal->stream));
    outbox_deinit(&journal->entries);
    timer_stop(&journal->progress);
    timer_stop(&journal->keeper_grace);
    buf_clear(&journal->info);
}
