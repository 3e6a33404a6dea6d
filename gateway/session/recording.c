/* What a keeper records of a session: its journal, and with a shim what the witness makes of it. */
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/core/metrics.h"
#include "gateway/session/keeper_private.h"
#include "home/outbox.h"

/* A shim's windows, and a caller's, come to less. */
#define MAX_WITNESSED_BYTES (3 * PIPE_WINDOW_BYTES)
/* The count of a limited recording is stored each time that it has grown by this part of the limit.
 */
#define COUNT_STEPS 16

static const char *const direction_names[] = {"input", "output"};

void recording_close(struct managed_session *session) {
    witness_free(TAKE(session->witness));
    usage_release(&session->witnessed);
    defer_cancel(&session->overflow);
    recorder_close(TAKE(session->recorder));
}

static const struct recording_count *stored_count(const struct managed_session *session) {
    const struct session_info *stored =
        view_session(session->keeper->server->view, session->info->id);
    return stored ? stored->counted : NULL;
}

/* Only a count of what is on disk is stored, so that no later keeper cuts too soon. */
static void store_count(struct managed_session *session, uint64_t written) {
    const struct recording_count *count = &session->unwritten, *known = session->info->counted;
    int64_t limit = session->limiter.limit;
    if ((uint64_t)session->limiter.count.entries <= written)
        session->unwritten = session->limiter.count;
    if ((uint64_t)count->entries > written)
        return;
    bool is_due = false;
    for (size_t i = 0; i < DIRECTION_COUNT; i++) {
        int64_t before = known ? known->bytes[i] : 0;
        is_due |= count->bytes[i] - before > limit / COUNT_STEPS ||
                  (count->bytes[i] > limit && before <= limit);
    }
    if (is_due && session->state != MANAGED_ENDED) {
        session->info->counted = session->info->counted ?: NEW(struct recording_count);
        *session->info->counted = *count;
        managed_changed(session);
    }
    session->unwritten = session->limiter.count;
}

/* The home stops journalling a direction only once the store has the cut, or else the next keeper
 * would wait for more. A home that goes on costs speed, but gets no more recorded. */
static void stop_excess(struct managed_session *session) {
    const struct recording_count *stored = stored_count(session);
    for (enum stream_id stream = STREAM_STDIN; stream <= STREAM_STDOUT; stream++) {
        enum direction direction = direction_of(stream);
        if (session->has_excess[direction] && session->state == MANAGED_CONNECTED && stored &&
            stored->bytes[direction] > session->limiter.limit &&
            frame_stream_queued(session->journal) < MAX_QUEUED_ACK_BYTES)
            frame_stream_send(session->journal, &(struct frame){FRAME_END, .stream = stream});
        session->has_excess[direction] = false;
    }
}

static void on_recorded(void *ctx, uint64_t offset) {
    struct managed_session *session = ctx;
    if (session->limiter.limit) {
        store_count(session, offset);
        stop_excess(session);
    }
    session->recorded = MIN(offset, session->received); /* a witness may add entries at the end */
    managed_settle(session);
}

static void on_recording_failed(void *ctx, const struct error *err) {
    struct managed_session *session = ctx;
    struct server *server = session->keeper->server;
    struct error why;
    error_set(&why, ERR_FAILED, "the session cannot be recorded: %s", err->message);
    log_error("session %s cannot be recorded: %s", session->info->id, err->message);
    text_replace(&session->info->recording_error, err->message);
    metrics_count(server->metrics, COUNT_RECORDING_FAILURES);
    audit_write(server->audit,
                &(struct audit_event){"recording-failed", session->info, .cause = err->message},
                NULL, NULL);
    recording_close(session);
    json_auto_t *notice = json_pack("{ss sb}", "Text", why.message, "Recorded", false);
    if (server->config->recording.ends_session_on_failure || session->info->must_record)
        managed_terminate(session, &why);
    else if (session->state == MANAGED_CONNECTED)
        frame_stream_send_fields(session->journal, FRAME_NOTICE, notice);
    managed_changed(session);
    managed_settle(session);
}

static void on_overflow(void *ctx) {
    managed_lose(ctx, &(struct error){ERR_GONE, "the shim's journal does not match its output"});
}

static void on_evicted(struct usage *usage, const struct error *why) {
    managed_lose(CONTAINER_OF(usage, struct managed_session, witnessed), why);
}

static void charge_witness(struct managed_session *session) {
    for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++)
        if (limiter_has_cut(&session->limiter, direction))
            witness_cut(session->witness, direction);
    size_t bytes = witness_held_bytes(session->witness);
    usage_hold(&session->witnessed, HELD_BY_RELAY, bytes);
    if (bytes > MAX_WITNESSED_BYTES || witness_is_deceived(session->witness) ||
        limiter_is_abused(&session->limiter))
        defer(&session->overflow, on_overflow, session);
}

static void report_cuts(struct managed_session *session) {
    struct session_info *info = session->info;
    for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++) {
        const char *name = direction_names[direction];
        if (!limiter_has_cut(&session->limiter, direction) ||
            strings_contain(&info->recording_cuts, name))
            continue;
        AUTO_FREE char *cause =
            xasprintf("%s after %jd bytes is not recorded", name, (intmax_t)info->record_limit);
        audit_write(session->keeper->server->audit,
                    &(struct audit_event){"recording-cut", info, .cause = cause}, NULL, NULL);
        strings_add(&info->recording_cuts, name);
        managed_changed(session);
    }
}

static void record(void *ctx, const struct frame *entry) {
    struct managed_session *session = ctx;
    struct frame kept = limiter_pass(&session->limiter, entry);
    kept.entry_kind &= (uint16_t)~ENTRY_MARKED; /* no home may make marks */
    AUTO_BUF struct buf marked = {0};
    if (session->marks.waiting.count) {
        bool is_last = session->state == MANAGED_ENDED || entry_ends_session(entry);
        marks_load(&session->marks,
                   (struct mark_moment){loop_now_ms(), is_last ? UINT64_MAX : entry->offset}, &kept,
                   &marked);
    }
    recorder_add(session->recorder, &kept);
    if (kept.entry_kind & ENTRY_CUT)
        report_cuts(session);
}

static void open_recorder(struct managed_session *session) {
    static const struct recorder_events events = {on_recorded, on_recording_failed};
    session->limiter.limit = session->info->record_limit;
    if (session->limiter.limit)
        limiter_resume(&session->limiter, stored_count(session));
    session->recorder =
        recorder_open(session->keeper->server->recordings, session->info, &events, session);
}

void recording_open(struct managed_session *session) {
    struct server *server = session->keeper->server;
    const struct session_info *info = session->info;
    session->received = session->recorded = 0;
    if (!info->records_output)
        return;
    open_recorder(session);
    if (!info->has_shim)
        return;
    session->witness = witness_new(info, record, session);
    session->witnessed = (struct usage){.disconnect = on_evicted};
    usage_assign(&session->witnessed, &server->accounts->callers, session_account(info));
}

void recording_join(struct managed_session *session, uint64_t first_entry) {
    session->received = session->recorded = first_entry;
    if (!session->witness)
        return;
    recorder_close(session->recorder); /* a recorder's entries have no gap */
    open_recorder(session);
    witness_join(session->witness, first_entry, session->place);
}

/* Such an entry is recorded empty, so nothing would hurry the write for which the home waits. */
static void note_excess(struct managed_session *session, const struct frame *entry) {
    enum direction direction = direction_of((enum stream_id)entry->entry_kind);
    if (entry->entry_kind > ENTRY_STDERR || !limiter_has_cut(&session->limiter, direction))
        return;
    session->has_excess[direction] = true;
    recorder_flush(session->recorder);
}

void recording_add(struct managed_session *session, const struct frame *entry) {
    if (session->witness) {
        witness_take_entry(session->witness, entry);
        charge_witness(session);
    } else if (session->recorder) {
        record(session, entry);
    } else {
        managed_settle(session);
        return;
    }
    note_excess(session, entry);
}

static bool takes_marks(const struct managed_session *session) {
    return session->info->tty && session->info->records_output && session->state < MANAGED_ENDED;
}

/* Entries that a shim had made before this keeper came may be on another's disk, which counts. */
static struct mark_moment present_moment(const struct managed_session *session) {
    return (struct mark_moment){loop_now_ms(), MAX(session->received, session->place.end)};
}

void recording_note_guest(struct managed_session *session, const struct participant *who,
                          bool has_joined) {
    if (takes_marks(session))
        (has_joined ? marks_note_joined : marks_note_left)(&session->marks, who,
                                                           present_moment(session));
}

void recording_see(struct managed_session *session, const struct participant *who,
                   const struct frame *frame, bool is_from_caller) {
    /* A watcher's too: only the home refuses that, and a shim may not. */
    if (is_from_caller && (frame->type == FRAME_DATA || frame->type == FRAME_PREVIEW) &&
        takes_marks(session))
        marks_note_typing(&session->marks, who, present_moment(session));
    if (!session->witness || session->state == MANAGED_ENDED || who->mode == ATTACH_WATCH)
        return;
    witness_see(session->witness, frame, is_from_caller, who->mode == ATTACH_OWN);
    charge_witness(session);
}

void recording_finish(struct managed_session *session) {
    if (!session->witness)
        return;
    witness_flush(session->witness);
    if (session->marks.waiting.count)
        witness_add_empty_entry(session->witness);
}
