#include <signal.h>

#include "base/id.h"
#include "base/text.h"
#include "home/session_private.h"
#include "rpc/pack.h"

/* How long an ended session waits for a keeper to acknowledge the end of its journal. */
#define LINGER_MS (24 * 3600 * 1000)

static const struct field order_fields[] = {
    FIELD(session_order, info, "Session", FIELD_RECORD, .type = &session_info_type),
    FIELD(session_order, terms, "Terms", FIELD_RECORD, .type = &session_terms_type),
    FIELD(session_order, owner, "Visitor", FIELD_RECORD, .type = &participant_type),
};
const struct record_type session_order_type = RECORD_TYPE(session_order, order_fields);

static const struct field attach_order_fields[] = {
    FIELD(attach_order, session_id, "SessionID", FIELD_STRING),
    FIELD(attach_order, home_secret, "HomeSecret", FIELD_STRING),
    FIELD(attach_order, participant, "Visitor", FIELD_RECORD, .type = &participant_type),
};
const struct record_type attach_order_type = RECORD_TYPE(attach_order, attach_order_fields);

static void close_source(struct session *session) {
    struct source *source = TAKE(session->source);
    if (source)
        source->ops->close(source);
}

void session_free(void *ctx) {
    struct session *session = ctx;
    timer_stop(&session->grace);
    journal_deinit(session);
    budget_remove_session(session);
    struct sessions *sessions = session->sessions;
    sessions->wide_pipes_left += session->is_wide;
    tree_remove(&sessions->by_id, session->id);
    free(session->id);
    free(session->home_secret);
    free(session->alloc_id);
    free(session->task);
    free_later(session->cause);
    free_later(session);
    if (!sessions->by_id.count && sessions->on_emptied)
        sessions->on_emptied(sessions->ctx);
}

struct session *sessions_find(const struct sessions *sessions, const char *id,
                              const char *home_secret, struct error *err) {
    struct session *session = tree_get(&sessions->by_id, id);
    if (!session)
        error_set(err, ERR_GONE, "the session is gone: its home no longer has it");
    else if (!text_equal(session->home_secret, home_secret))
        error_set(err, ERR_DENIED, "the session's secret is wrong");
    else
        return session;
    return NULL;
}

void session_note_ending(struct session *session, enum session_ending ending, const char *cause) {
    if (session->ending)
        return;
    session->ending = ending;
    session->cause = xstrdup(cause);
    json_auto_t *notice = ending_notice(ending, cause);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, notice);
    attachments_broadcast(session, &(struct frame){FRAME_NOTICE, .data = buf_span(&bytes)});
}

void session_end(struct session *session, const struct error *why) {
    if (session->phase == SESSION_PHASE_ENDED)
        return;
    session->phase = SESSION_PHASE_ENDED;
    if (!session->ending) {
        session->ending = why ? ENDING_OTHER : ENDING_EXITED;
        session->cause = xstrdup(why ? why->message : "");
    }
    struct error final = why ? *why : (struct error){0};
    if (final.code >= ERR_PROTOCOL) /* these codes would make the caller try to resume */
        final.code = ERR_FAILED;
    attachments_close(session, why ? &final : NULL);
    close_source(session);
    outbox_deinit(&session->output);
    buf_clear(&session->scrollback);
    timer_stop(&session->limit);
    timer_start(&session->grace, LINGER_MS, session_free, session);
    journal_note_state(session);
}

static void end_after(struct session *session, enum session_ending ending, const char *what,
                      int64_t duration_ns) {
    struct error err;
    AUTO_FREE char *duration = duration_format(duration_ns);
    error_set(&err, ERR_GONE, "%s %s", what, duration);
    session_note_ending(session, ending, err.message);
    session_end(session, &err);
}

static void on_grace_over(void *ctx) {
    struct session *session = ctx;
    if (session->owner)
        end_after(session, ENDING_LEFT, OWNER_LEFT ", and did not come back within",
                  session->terms.resume_grace_ns);
    else
        end_after(session, ENDING_LEFT, OWNER_LEFT " the terminal detached for",
                  session->terms.detach_grace_ns);
}

void session_await_owner(struct session *session, int64_t grace_ns) {
    timer_start(&session->grace, to_ms(grace_ns), on_grace_over, session);
}

static uint64_t deadline_ms(uint64_t since_ms, int64_t limit_ns) {
    return limit_ns ? since_ms + to_ms(limit_ns) : UINT64_MAX;
}

static void check_limits(void *ctx) {
    struct session *session = ctx;
    const struct session_terms *terms = &session->terms;
    uint64_t now_ms = loop_now_ms();
    uint64_t idle_ms = deadline_ms(session->active_ms, terms->idle_timeout_ns);
    uint64_t over_ms = deadline_ms(session->began_ms, terms->max_duration_ns);
    if (now_ms >= over_ms)
        end_after(session, ENDING_LIMIT, "the session reached its longest duration of",
                  terms->max_duration_ns);
    else if (now_ms >= idle_ms)
        end_after(session, ENDING_LIMIT, "the session was idle for", terms->idle_timeout_ns);
    else
        timer_start(&session->limit, MIN(idle_ms, over_ms) - now_ms, check_limits, session);
}

void session_update_flow(struct session *session) {
    bool must_pause = (session->owner && !outbox_window_left(&session->output)) ||
                      (journal_takes(session, DIRECTION_OUT) && journal_is_full(session));
    if (session->source && must_pause != session->is_paused)
        session->source->ops->pause(session->source, session->is_paused = must_pause);
    if (session->phase == SESSION_PHASE_EXITED && outbox_is_empty(&session->output))
        session_end(session, NULL);
}

static void emit(struct session *session, struct frame *frame) {
    if (!session->owner) {
        frame->offset = session->output.end;
        session->output.end += frame_units(frame);
        return;
    }
    outbox_add(&session->output, frame);
    if (!session->owner->stream)
        return;
    frame_stream_send(session->owner->stream, frame);
    if (frame->type == FRAME_DATA)
        inbox_piggyback(&session->owner->input);
}

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    struct session *session = ctx;
    while (data.len) {
        struct frame frame = {
            FRAME_DATA, .stream = stream,
            .data = span_take(&data, session->tty ? SCROLLBACK_BYTES : FRAME_DATA_BYTES)};
        emit(session, &frame);
        session->bytes_out += frame.data.len;
        session->output_offset += frame.data.len;
        journal_note_data(session, stream, frame.data);
        if (!session->tty)
            continue;
        size_t total = session->scrollback.len + frame.data.len;
        buf_consume(&session->scrollback, total - MIN(total, SCROLLBACK_BYTES));
        buf_append(&session->scrollback, frame.data);
        attachments_feed_guests(session);
    }
    session_update_flow(session);
}

/* A terminal sends no end frame: its offsets count only bytes, so that a guest can join at any
 * offset. */
static void on_output_end(void *ctx, enum stream_id stream) {
    struct session *session = ctx;
    if (session->tty)
        return;
    emit(session, &(struct frame){FRAME_END, .stream = stream});
    session->output_offset++;
    journal_note_data(session, stream, span_of_text(""));
}

static void on_writable(void *ctx) {
    attachments_retry_input(ctx);
}

static void on_source_exit(void *ctx, struct exit_status status) {
    struct session *session = ctx;
    close_source(session);
    attachments_retry_input(session);
    session->phase = SESSION_PHASE_EXITED;
    if (session->was_sent_sighup && (session->tty || status.code == 128 + SIGHUP))
        session_note_ending(session, ENDING_LEFT, OWNER_LEFT);
    if (status.follows_task)
        session_note_ending(session, ENDING_TASK, "the task has ended");
    session->exit = (struct frame){FRAME_EXIT, .code = (uint16_t)status.code,
                                   .signal = (uint16_t)status.signal};
    emit(session, &session->exit);
    attachments_feed_guests(session);
    session_update_flow(session);
}

static void on_failure(void *ctx, const struct error *err) {
    session_end(ctx, err);
}

size_t session_take_input(struct session *session, const struct frame *frame, bool is_dropped) {
    struct source *source = session->source;
    if (!source || frame->type != FRAME_DATA) {
        if (source && !session->tty)
            source->ops->end_input(source);
        return frame_units(frame);
    }
    if (journal_takes(session, DIRECTION_IN) && journal_is_full(session))
        return 0;
    size_t taken = is_dropped ? frame->data.len : source->ops->write(source, frame->data);
    session->bytes_in += taken;
    for (struct span data = span_of(frame->data.data, taken); data.len;)
        journal_note_data(session, STREAM_STDIN, span_take(&data, FRAME_DATA_BYTES));
    return taken;
}

static void resize(struct session *session, const struct frame *frame) {
    session->source->ops->resize(session->source, frame->rows, frame->columns);
    if (!session->tty || (session->rows == frame->rows && session->columns == frame->columns))
        return;
    session->rows = frame->rows;
    session->columns = frame->columns;
    attachments_broadcast(session, frame);
    journal_note_size(session);
}

int session_control(struct session *session, const struct frame *frame, struct error *err) {
    struct source *source = session->source;
    session->is_hung_up |= frame->type == FRAME_HANGUP;
    if (!source)
        return 0;
    if (frame->type == FRAME_RESIZE) {
        resize(session, frame);
    } else if (frame->type == FRAME_HANGUP) {
        session_note_ending(session, ENDING_LEFT, OWNER_LEFT);
        source->ops->hang_up(source);
    } else if (frame->type == FRAME_SIGNAL) {
        AUTO_FREE char *name = xstrndup((const char *)frame->data.data, frame->data.len);
        int number = signal_from_name(name);
        if (!number)
            return error_set(err, ERR_INVALID, "there is no signal \"%s\"", name);
        if (!source->ops->signal)
            return error_set(err, ERR_UNSUPPORTED, "this task's execs cannot be sent %s", name);
        session->was_sent_sighup |= number == SIGHUP;
        source->ops->signal(source, number);
    }
    return 0;
}

json_t *session_start_request(const struct session_info *info, const struct exec_spec *spec,
                              const struct session_terms *terms, const struct participant *owner) {
    json_t *request = record_encode(&exec_spec_type, spec);
    json_object_set_new(request, "Session", record_encode(&session_info_type, info));
    json_object_set_new(request, "Terms", record_encode(&session_terms_type, terms));
    json_object_set_new(request, "Visitor", record_encode(&participant_type, owner));
    return request;
}

json_t *session_attach_request(const struct session_info *info,
                               const struct participant *participant) {
    return json_pack("{ss ss so}", "SessionID", info->id, "HomeSecret", info->home_secret,
                     "Visitor", record_encode(&participant_type, participant));
}

static int check_order(const struct sessions *sessions, const struct session_order *order,
                       struct error *err) {
    if (!order->info || !order->terms || !order->owner || !id_is_valid(order->info->id))
        return error_set(err, ERR_INVALID, "the request lacks its session, terms or participant");
    if (tree_get(&sessions->by_id, order->info->id))
        return error_set(err, ERR_CONFLICT, "session %s exists", order->info->id);
    return budget_check_session(sessions, order->info, err);
}

struct session_order *sessions_decode_order(const struct sessions *sessions, const json_t *request,
                                            struct error *err) {
    CLEANUP(session_order_freep)
    struct session_order *order = record_decode(&session_order_type, request, err);
    return order && check_order(sessions, order, err) == 0 ? TAKE(order) : NULL;
}

void session_start(struct sessions *sessions, const struct session_order *order,
                   struct source *source, struct frame_stream *owner) {
    static const struct source_events events = {on_output, on_output_end, on_writable,
                                                on_source_exit, on_failure};
    const struct session_info *info = order->info;
    struct session *session = NEW(struct session);
    *session = (struct session){
        .sessions = sessions,
        .id = xstrdup(info->id),
        .alloc_id = xstrdup(info->alloc_id),
        .task = xstrdup(info->task),
        .home_secret = xstrdup(info->home_secret),
        .terms = *order->terms,
        .tty = info->tty,
        .is_sftp = info->kind == EXEC_SFTP,
        .records_output = info->records_output,
        .records_input = info->records_input,
        .rows = (uint16_t)info->rows,
        .columns = (uint16_t)info->columns,
        .source = source,
        .output.max_window = info->tty ? TERMINAL_WINDOW_BYTES : PIPE_WINDOW_BYTES,
        .journal.entries.max_window = PIPE_WINDOW_BYTES,
        .began_ms = loop_now_ms(),
        .active_ms = loop_now_ms(),
    };
    tree_put(&sessions->by_id, session->id, session);
    source->events = &events;
    source->ctx = session;
    budget_add_session(session, info);
    attachment_add_owner(session, order->owner, owner);
    journal_init(session, info);
    if (session->terms.idle_timeout_ns || session->terms.max_duration_ns)
        timer_start(&session->limit, 0, check_limits, session);
}

json_t *sessions_ids(const struct sessions *sessions) {
    json_t *ids = json_array();
    TREE_EACH (each, &sessions->by_id, "")
        json_array_append_new(ids, json_string(each->key));
    return ids;
}

bool sessions_any_live(const struct sessions *sessions) {
    TREE_EACH (each, &sessions->by_id, "")
        if (((const struct session *)each->value)->phase != SESSION_PHASE_ENDED)
            return true;
    return false;
}

size_t sessions_held_bytes(const struct sessions *sessions, const char *id,
                           size_t read_ahead_bytes) {
    const struct session *session = tree_get(&sessions->by_id, id);
    if (!session)
        return 0;
    return session->output.unacknowledged.weight + session->journal.entries.unacknowledged.weight +
           session->scrollback.len + (session->owner ? session->owner->input.waiting.weight : 0) +
           (session->is_paused && !session->tty ? read_ahead_bytes : 0);
}

void sessions_abort(struct sessions *sessions, const struct error *err) {
    for (struct session *session; (session = tree_any(&sessions->by_id));) {
        session_end(session, err);
        session_free(session);
    }
}
