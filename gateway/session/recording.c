/* What a keeper records of a session: its journal, and with a shim what the witness makes of it. */
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/core/metrics.h"
#include "gateway/session/keeper_private.h"
#include "home/outbox.h"

/* A shim's windows, and a caller's, come to less. */
#define MAX_WITNESSED_BYTES (3 * PIPE_WINDOW_BYTES)

void recording_close(struct managed_session *session) {
    witness_free(TAKE(session->witness));
    usage_release(&session->witnessed);
    defer_cancel(&session->overflow);
    recorder_close(TAKE(session->recorder));
}

static void on_recorded(void *ctx, uint64_t offset) {
    struct managed_session *session = ctx;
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
    if (server->config->recording.ends_session_on_failure)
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
    size_t bytes = witness_held_bytes(session->witness);
    usage_hold(&session->witnessed, HELD_BY_RELAY, bytes);
    if (bytes > MAX_WITNESSED_BYTES || witness_is_deceived(session->witness))
        defer(&session->overflow, on_overflow, session);
}

static void record_witnessed(void *ctx, const struct frame *entry) {
    recorder_add(((struct managed_session *)ctx)->recorder, entry);
}

static void open_recorder(struct managed_session *session) {
    static const struct recorder_events events = {on_recorded, on_recording_failed};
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
    session->witness = witness_new(info, record_witnessed, session);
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

void recording_add(struct managed_session *session, const struct frame *entry) {
    if (session->witness) {
        witness_take_entry(session->witness, entry);
        charge_witness(session);
    } else if (session->recorder) {
        recorder_add(session->recorder, entry);
    } else {
        managed_settle(session);
    }
}

void recording_see(struct managed_session *session, const struct frame *frame, bool is_from_caller,
                   bool is_owners) {
    if (!session->witness || session->state == MANAGED_ENDED)
        return;
    witness_see(session->witness, frame, is_from_caller, is_owners);
    charge_witness(session);
}
