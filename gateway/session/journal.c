/* Takes sessions' journals from their nodes. Nothing in them is trusted beyond that session. */
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/session/keeper_private.h"

#define MAX_STATE_BYTES (64 * KIB)

void kept_send_verdict(struct kept *kept) {
    if (kept->journal && kept->verdict)
        frame_stream_send(
            kept->journal,
            &(struct frame){FRAME_HANGUP, .data = span_of_text(kept->verdict->message)});
}

void kept_drop_journal(struct kept *kept) {
    frame_stream_close(TAKE(kept->journal));
    recorder_close(TAKE(kept->recorder));
}

static void on_end(void *ctx, const struct error *cause) {
    struct kept *kept = ctx;
    struct error err;
    kept_drop_journal(kept);
    kept_settle(kept);
    if (!session_is_live(kept->info))
        return;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "lost the connection to the node: %s", cause->message);
    kept_cut_visits(kept, &err);
    kept_await_journal(kept);
}

static void on_recorded(void *ctx, uint64_t offset) {
    struct kept *kept = ctx;
    kept->recorded = offset;
    kept_settle(kept);
}

static void on_recording_failed(void *ctx, const struct error *err) {
    struct kept *kept = ctx;
    struct server *server = kept->keeper->server;
    AUTO_FREE char *cause = xasprintf("the session cannot be recorded: %s", err->message);
    log_error("session %s cannot be recorded: %s", kept->info->id, err->message);
    recorder_close(TAKE(kept->recorder));
    text_replace(&kept->info->recording_error, err->message);
    metrics_count(server->metrics, COUNT_RECORDING_FAILURES);
    audit_write(server->audit,
                &(struct audit_event){"recording-failed", kept->info, .cause = err->message}, NULL,
                NULL);
    json_auto_t *notice = json_pack("{ss sb}", "Text", cause, "Recorded", false);
    if (server->config->recording.ends_session_on_failure)
        kept_condemn(kept, ERR_FAILED, cause);
    else
        frame_stream_send_fields(kept->journal, FRAME_NOTICE, notice);
    kept_changed(kept);
    kept_settle(kept);
}

static int read_state(struct kept *kept, const struct frame *entry, struct error *err) {
    if (entry->data.len > MAX_STATE_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a state is over %zu bytes", MAX_STATE_BYTES);
    json_auto_t *fields = frame_fields(entry, err);
    CLEANUP(session_info_freep)
    struct session_info *state = fields ? record_decode(&session_info_type, fields, err) : NULL;
    if (!state)
        return -1;
    struct session_info *info = kept->info;
    info->state = state->state;
    info->bytes_in = state->bytes_in;
    info->bytes_out = state->bytes_out;
    info->exit_code = state->exit_code;
    text_replace(&info->cause, state->cause);
    strings_clear(&info->attached);
    info->attached = state->attached;
    state->attached = (struct strings){0};
    kept_changed(kept);
    if (session_is_live(info))
        return 0;
    kept_finish(kept, "end");
    if (kept->recorder)
        recorder_flush(kept->recorder);
    return 0;
}

static int read_entry(struct kept *kept, const struct frame *entry, struct error *err) {
    if (kept->has_entries && entry->offset != kept->received)
        return error_set(err, ERR_PROTOCOL, "the journal skips an entry");
    kept->has_entries = true;
    kept->received = entry->offset + 1;
    if (kept->recorder)
        recorder_add(kept->recorder, entry);
    else
        kept_settle(kept);
    return entry->entry_kind == ENTRY_STATE ? read_state(kept, entry, err) : 0;
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct kept *kept = ctx;
    struct error err;
    if (frame->type == FRAME_ENTRY && session_is_live(kept->info) &&
        read_entry(kept, frame, &err) < 0)
        on_end(kept, &err);
}

void kept_take_journal(struct kept *kept, struct frame_stream *journal) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    static const struct recorder_events recorder_events = {on_recorded, on_recording_failed};
    struct session_info *info = kept->info;
    kept_drop_journal(kept);
    timer_stop(&kept->journal_wait);
    kept->journal = journal;
    kept->was_begun = true;
    kept->has_entries = false;
    kept->received = kept->recorded = 0;
    /* If it had ended, the node still has the entry that says so. */
    if (!session_is_live(info))
        info->state = SESSION_RUNNING;
    kept_count(kept, true);
    if (info->records_output)
        kept->recorder =
            recorder_open(kept->keeper->server->recordings, info, &recorder_events, kept);
    frame_stream_listen(journal, &events, kept);
    kept_send_verdict(kept);
    kept_changed(kept);
}

/* What the store has outweighs what the node says, which may only complete a command that was cut.
 */
static struct session_info *believe(const struct call *call, struct session_info *told,
                                    struct error *err) {
    struct view *view = call->server->view;
    const struct session_info *stored = view_session(view, told->id);
    const struct alloc *alloc = view_alloc(view, told->alloc_id);
    const struct node *node = view_node(view, call->node_id);
    struct session_info info = stored ? *stored : *told;
    CLEANUP(session_info_freep) struct session_info *as_stored = session_info_for_store(told);
    json_auto_t *told_command = json_from_strings(&as_stored->command);
    json_auto_t *known_command = json_from_strings(&info.command);
    if (json_equal(told_command, known_command))
        info.command = told->command;
    if (!stored && alloc && node) {
        info.is_unverified = true;
        info.in_nomad = false;
        info.region = (char *)call->server->config->region;
        info.namespace = alloc->namespace;
        info.job_id = alloc->job_id;
        info.node_id = alloc->node_id;
        info.node_name = node->name;
    }
    if ((stored || (alloc && node)) && !info.in_nomad && text_equal(info.node_id, call->node_id))
        return record_copy(&session_info_type, &info);
    /* A refusal ends the session, and the store may only have lost its state for now. */
    if (!stored && !alloc)
        error_set(err, ERR_UNAVAILABLE, "the servers do not know the session's allocation");
    else
        error_denied(err);
    return NULL;
}

static int adopt(struct call *call, struct error *err) {
    struct keeper *keeper = call->server->keeper;
    CLEANUP(session_info_freep)
    struct session_info *told =
        record_decode(&session_info_type, json_object_get(call->args, "Session"), err);
    if (!told)
        return -1;
    struct kept *kept = tree_get(&keeper->kept, told->id);
    if (!id_is_valid(told->id) || (kept && (kept->starting || kept->info->in_nomad ||
                                            !text_equal(kept->info->node_id, call->node_id))))
        return error_denied(err);
    json_object_del(tree_get(&keeper->expected, call->node_id), told->id);
    if (!kept) {
        struct session_info *info = believe(call, told, err);
        if (!info)
            return -1;
        info->end_time_ns = 0;
        kept = kept_new(keeper, info);
    }
    kept->info->reaches_host = told->reaches_host;
    kept_take_journal(kept, call->frames);
    revoke_check(kept);
    return 0;
}

void keeper_take_journal(struct call *call) {
    struct error err;
    call_answer(call, (struct answer){.err = adopt(call, &err) < 0 ? &err : NULL});
}
