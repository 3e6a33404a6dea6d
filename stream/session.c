#include "stream/session.h"

#include "base/id.h"
#include "stream/inbox.h"
#include "stream/outbox.h"

struct session {
    struct sessions *all;
    char *id;
    struct source *source; /* NULL once it has exited */
    struct port *caller;
    struct inbox input;
    struct outbox output;
};

static void close_source(struct session *session) {
    struct source *source = TAKE(session->source);
    if (source)
        source->ops->close(source);
}

/* `err` may be NULL. */
static void finish(struct session *session, const struct error *err) {
    if (err)
        port_fail(session->caller, err);
    else
        port_close(session->caller);
    close_source(session);
    inbox_deinit(&session->input);
    outbox_deinit(&session->output);
    tree_remove(&session->all->by_id, session->id);
    free(session->id);
    free_later(session);
}

static void emit(struct session *session, struct frame frame) {
    outbox_add(&session->output, &frame);
    port_send(session->caller, &frame);
    if (session->source && !outbox_room(&session->output))
        session->source->ops->pause(session->source, true);
}

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    while (data.len)
        emit(ctx, (struct frame){FRAME_DATA, .stream = stream,
                                 .data = span_take(&data, FRAME_DATA_BYTES)});
}

static void on_output_end(void *ctx, enum stream_id stream) {
    emit(ctx, (struct frame){FRAME_END, .stream = stream});
}

static void on_writable(void *ctx) {
    inbox_retry(&((struct session *)ctx)->input);
}

static void on_source_exit(void *ctx, struct exit_status status) {
    struct session *session = ctx;
    close_source(session);
    inbox_retry(&session->input);
    emit(session, (struct frame){FRAME_EXIT, .code = (uint16_t)status.code,
                                 .signal = (uint16_t)status.signal});
}

static void on_failure(void *ctx, const struct error *err) {
    finish(ctx, err);
}

static size_t consume_input(void *ctx, const struct frame *frame) {
    struct source *source = ((struct session *)ctx)->source;
    if (source && frame->type == FRAME_DATA)
        return source->ops->write(source, frame->data);
    if (source)
        source->ops->end_input(source);
    return frame_units(frame);
}

static void send_ack(void *ctx, const struct frame *ack) {
    port_send(((struct session *)ctx)->caller, ack);
}

static int acknowledge_output(struct session *session, uint64_t offset, struct error *err) {
    bool was_full = !outbox_room(&session->output);
    if (outbox_acknowledge(&session->output, offset, err) < 0)
        return -1;
    if (session->source && was_full && outbox_room(&session->output))
        session->source->ops->pause(session->source, false);
    if (!session->source && outbox_is_empty(&session->output))
        finish(session, NULL);
    return 0;
}

static int control(struct source *source, const struct frame *frame, struct error *err) {
    if (frame->type == FRAME_RESIZE) {
        source->ops->resize(source, frame->rows, frame->columns);
    } else if (frame->type == FRAME_HANGUP) {
        source->ops->hang_up(source);
    } else if (frame->type == FRAME_SIGNAL) {
        AUTO_FREE char *name = xstrndup((const char *)frame->data.data, frame->data.len);
        int number = signal_from_name(name);
        if (!number)
            return error_set(err, ERR_INVALID, "there is no signal \"%s\"", name);
        if (!source->ops->signal)
            return error_set(err, ERR_UNSUPPORTED, "this task's execs cannot be sent %s", name);
        source->ops->signal(source, number);
    }
    return 0;
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct session *session = ctx;
    struct error err;
    int result = 0;
    if (channel_queued(session->caller->channel) > 4 * PIPE_WINDOW_BYTES)
        result = error_set(&err, ERR_INVALID, "the caller sends but does not read");
    else if (frame->type == FRAME_DATA || frame->type == FRAME_END)
        result = inbox_receive(&session->input, frame, &err);
    else if (frame->type == FRAME_ACK)
        result = acknowledge_output(session, frame->offset, &err);
    else if (session->source)
        result = control(session->source, frame, &err);
    if (result < 0)
        finish(session, &err);
}

int sessions_admit(const struct sessions *all, const char *id, struct error *err) {
    if (!id_is_valid(id))
        return error_set(err, ERR_INVALID, "SessionID must be a UUID");
    if (tree_get(&all->by_id, id))
        return error_set(err, ERR_CONFLICT, "session %s exists", id);
    return 0;
}

void session_start(struct sessions *all, const char *id, bool tty, struct source *source,
                   struct port *caller) {
    static const struct source_events source_events = {on_output, on_output_end, on_writable,
                                                       on_source_exit, on_failure};
    static const struct port_events port_events = {.on_frame = on_frame, .on_end = on_failure};
    static const struct inbox_events inbox_events = {consume_input, send_ack};
    struct session *session = NEW(struct session);
    *session = (struct session){
        .all = all,
        .id = xstrdup(id),
        .source = source,
        .caller = caller,
        .input = {.events = &inbox_events, .ctx = session},
        .output.max_window = tty ? TERMINAL_WINDOW_BYTES : PIPE_WINDOW_BYTES,
    };
    tree_put(&all->by_id, id, session);
    source->events = &source_events;
    source->ctx = session;
    port_listen(caller, &port_events, session);
    json_auto_t *started = json_pack("{ss}", "SessionID", id);
    port_send_fields(caller, FRAME_STARTED, started);
}

void sessions_abort(struct sessions *all, const struct error *err) {
    while (all->by_id.count)
        finish(tree_any(&all->by_id), err);
}
