#include <utlist.h>

#include "base/text.h"
#include "home/session_private.h"
#include "mux/yamux.h"
#include "rpc/pack.h"

#define MAX_GUESTS 64
#define MAX_ACK_SPACING_BYTES (128 * KIB) /* half of a caller's first window */
#define GUEST_WINDOW_BYTES (256 * KIB)
/* More than any window, so only a caller that sends without reading has this much queued. */
#define MAX_QUEUED_BYTES (4 * PIPE_WINDOW_BYTES)

static bool is_owner(const struct attachment *attachment) {
    return attachment == attachment->session->owner;
}

/* Sends the peer `why` first, unless that is NULL. */
static void close_stream(struct attachment *attachment, const struct error *why) {
    if (why)
        frame_stream_fail(TAKE(attachment->stream), why);
    else
        frame_stream_close(TAKE(attachment->stream));
}

static void attachment_free(struct attachment *attachment, const struct error *why) {
    struct session *session = attachment->session;
    if (is_owner(attachment)) {
        session->owner = NULL;
    } else {
        DL_DELETE(session->guests, attachment);
        budget_remove_guest(session);
    }
    close_stream(attachment, why);
    inbox_deinit(&attachment->input);
    sftp_follower_deinit(&attachment->requests);
    participant_freep(&attachment->participant);
    free_later(attachment);
}

void attachments_close(struct session *session, const struct error *why) {
    if (session->owner)
        attachment_free(session->owner, why);
    while (session->guests)
        attachment_free(session->guests, why);
}

static void add_name(json_t *names, const struct attachment *attachment) {
    if (attachment && attachment->stream)
        json_array_append_new(names, json_sprintf("%s (%s)", attachment->participant->name,
                                                  attach_mode_name(attachment->participant->mode)));
}

json_t *attachments_names(const struct session *session) {
    json_t *names = json_array();
    add_name(names, session->owner);
    for (const struct attachment *guest = session->guests; guest; guest = guest->next)
        add_name(names, guest);
    return names;
}

static void send_if_reading(const struct attachment *attachment, const struct frame *frame) {
    if (attachment && attachment->stream && channel_queued(attachment->stream->channel) < MIB)
        frame_stream_send(attachment->stream, frame);
}

static void broadcast(const struct session *session, const struct frame *frame,
                      const struct attachment *except) {
    if (session->owner != except)
        send_if_reading(session->owner, frame);
    for (const struct attachment *guest = session->guests; guest; guest = guest->next)
        if (guest != except)
            send_if_reading(guest, frame);
}

void attachments_broadcast(struct session *session, const struct frame *frame) {
    broadcast(session, frame, frame->type == FRAME_RESIZE ? session->owner : NULL);
}

static void announce(struct session *session, const char *name, const char *event,
                     const struct attachment *newcomer) {
    AUTO_FREE char *text = xasprintf("%s %s", name, event);
    json_auto_t *notice = json_pack("{so}", "Attached", attachments_names(session));
    json_set_text(notice, "Text", text);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, notice);
    broadcast(session, &(struct frame){FRAME_NOTICE, .data = buf_span(&bytes)}, newcomer);
    journal_note_state(session);
}

void attachments_retry_input(struct session *session) {
    if (session->owner)
        inbox_retry(&session->owner->input);
    for (struct attachment *guest = session->guests; guest; guest = guest->next)
        inbox_retry(&guest->input);
}

/* The scrollback from `offset` on, or all of the scrollback if that offset has been dropped. */
static struct frame scrollback_from(const struct session *session, uint64_t offset) {
    struct frame frame = {FRAME_DATA, session->bytes_out - session->scrollback.len, STREAM_STDOUT,
                          .data = buf_span(&session->scrollback)};
    frame_advance(&frame, offset - MIN(offset, frame.offset));
    return frame;
}

/* After the exit, a guest is sent the rest whatever its window, and is disconnected. */
static void send_to_guest(struct attachment *guest) {
    const struct session *session = guest->session;
    size_t behind = MAX(guest->sent_offset - guest->acknowledged_offset,
                        channel_queued(guest->stream->channel));
    size_t window = session->sessions->memory ? TERMINAL_WINDOW_BYTES : GUEST_WINDOW_BYTES;
    if (behind >= window && session->phase != SESSION_PHASE_EXITED)
        return;
    struct frame rest = scrollback_from(session, guest->sent_offset);
    if (rest.offset > guest->sent_offset)
        frame_stream_send(guest->stream, &(struct frame){FRAME_GAP, .offset = rest.offset});
    if (rest.data.len)
        frame_stream_send(guest->stream, &rest);
    guest->sent_offset = session->bytes_out;
    if (session->phase == SESSION_PHASE_EXITED) {
        frame_stream_send(guest->stream, &session->exit);
        attachment_free(guest, NULL);
    }
}

void attachments_feed_guests(struct session *session) {
    for (struct attachment *guest = session->guests, *next; guest; guest = next) {
        next = guest->next;
        send_to_guest(guest);
    }
}

static void remove_and_announce(struct attachment *attachment, const char *event,
                                const struct error *why) {
    struct session *session = attachment->session;
    AUTO_FREE char *name = xstrdup(attachment->participant->name);
    attachment_free(attachment, why);
    announce(session, name, event, NULL);
}

static void on_end(void *ctx, const struct error *err) {
    struct attachment *attachment = ctx;
    struct session *session = attachment->session;
    if (!is_owner(attachment)) {
        remove_and_announce(attachment, "left", err);
    } else if (err->code < ERR_UNAVAILABLE) {
        session_end(session, err);
    } else if (session->is_hung_up || !*attachment->participant->secret_hash ||
               !session->terms.resume_grace_ns) {
        session_note_ending(session, ENDING_LEFT, OWNER_LEFT);
        session_end(session, &(struct error){ERR_GONE, OWNER_LEFT});
    } else {
        close_stream(attachment, NULL);
        session_await_owner(session, session->terms.resume_grace_ns);
        announce(session, attachment->participant->name, "lost the connection", NULL);
    }
}

static void detach(struct session *session) {
    frame_stream_send(session->owner->stream, &(struct frame){.type = FRAME_DETACH});
    remove_and_announce(session->owner, "detached", NULL);
    outbox_deinit(&session->output);
    session_await_owner(session, session->terms.detach_grace_ns);
    session_update_flow(session);
}

/* The owner can take a wider window of output, and is told the same of its input. The keeper of
 * SFTP holds input for the audit log, so that keeps the usual one. */
static void widen_windows(struct session *session, uint64_t offered) {
    size_t *left = &session->sessions->wide_pipes_left;
    if (session->tty || session->is_sftp || (!session->is_wide && !*left))
        return;
    *left -= !session->is_wide;
    session->is_wide = true;
    outbox_widen(&session->output, offered);
    session->owner->input.is_wide = true;
    send_if_reading(session->owner, &(struct frame){FRAME_WINDOW, .offset = WIDE_WINDOW_BYTES});
}

static int read_owner_frame(struct session *session, const struct frame *frame, struct error *err) {
    if (frame->type == FRAME_DETACH && session->tty) {
        detach(session);
        return 0;
    }
    if (frame->type == FRAME_WINDOW) {
        widen_windows(session, frame->offset);
        return 0;
    }
    if (frame->type != FRAME_ACK)
        return session_control(session, frame, err);
    budget_widen_outbox(session, &session->output);
    if (outbox_acknowledge(&session->output, frame->offset, err) < 0)
        return -1;
    session_update_flow(session);
    return 0;
}

static void press_signal_keys(struct attachment *typist, const struct frame *frame) {
    struct session *session = typist->session;
    if (!session->tty || !session->source ||
        !typeahead_judge(&typist->typeahead, session->source, frame))
        return;
    if (session->owner && !is_owner(typist))
        typeahead_discard(&session->owner->typeahead);
    for (struct attachment *guest = session->guests; guest; guest = guest->next)
        if (guest != typist)
            typeahead_discard(&guest->typeahead);
    attachments_retry_input(session);
}

static int receive_input(struct attachment *attachment, const struct frame *frame,
                         struct error *err) {
    uint64_t known = attachment->input.received;
    if (frame->type == FRAME_PREVIEW || (frame->type == FRAME_DATA && frame->offset <= known))
        press_signal_keys(attachment, frame);
    if (frame->type == FRAME_PREVIEW)
        return 0;
    if (inbox_receive(&attachment->input, frame, err) < 0)
        return -1;
    if (!attachment->session->is_sftp || frame->type != FRAME_DATA)
        return 0;
    struct span fresh = frame->data, packet;
    span_take(&fresh, known - frame->offset);
    while (fresh.len)
        if (sftp_follow(&attachment->requests, &fresh, &packet, err) < 0)
            return -1;
    return 0;
}

static int read_frame(struct attachment *attachment, const struct frame *frame, struct error *err) {
    if (channel_queued(attachment->stream->channel) > MAX_QUEUED_BYTES)
        return error_set(err, ERR_INVALID, "the caller sends but does not read");
    if (frame->type == FRAME_DATA || frame->type == FRAME_END || frame->type == FRAME_PREVIEW)
        return attachment->participant->mode == ATTACH_WATCH
                   ? error_set(err, ERR_DENIED, "a watcher cannot type")
                   : receive_input(attachment, frame, err);
    if (frame->type == FRAME_PING) {
        send_if_reading(attachment, frame);
    } else if (is_owner(attachment)) {
        return read_owner_frame(attachment->session, frame, err);
    } else if (frame->type == FRAME_ACK) {
        attachment->acknowledged_offset = MIN(frame->offset, attachment->sent_offset);
        send_to_guest(attachment);
    }
    return 0;
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct error err;
    if (read_frame(ctx, frame, &err) < 0)
        on_end(ctx, &err);
}

static size_t consume_input(void *ctx, const struct frame *frame) {
    struct attachment *attachment = ctx;
    if (frame->type != FRAME_DATA)
        return session_take_input(attachment->session, frame, false);
    struct frame rest = *frame;
    for (bool is_whole = true; is_whole && rest.data.len;) {
        struct frame part = rest;
        bool is_dropped = typeahead_cut(&attachment->typeahead, &part);
        size_t taken = session_take_input(attachment->session, &part, is_dropped);
        is_whole = taken == part.data.len;
        frame_advance(&rest, taken);
    }
    return frame->data.len - rest.data.len;
}

/* Each acknowledgement is a message through Nomad, which costs it as much as one of data. */
static void send_input_window(struct attachment *owner) {
    owner->input.ack_spacing = MIN(owner->session->input_window / 4, MAX_ACK_SPACING_BYTES);
    frame_stream_send(owner->stream,
                      &(struct frame){FRAME_WINDOW, .offset = owner->session->input_window});
}

static void send_ack(void *ctx, const struct frame *ack) {
    struct attachment *attachment = ctx;
    if (!attachment->stream)
        return;
    frame_stream_send(attachment->stream, ack);
    if (budget_widen_input(attachment->session))
        send_input_window(attachment);
}

static struct attachment *attachment_new(struct session *session,
                                         const struct participant *participant) {
    static const struct inbox_events events = {consume_input, send_ack};
    struct attachment *attachment = NEW(struct attachment);
    *attachment = (struct attachment){.session = session,
                                      .participant = record_copy(&participant_type, participant),
                                      .input = {.events = &events, .ctx = attachment}};
    return attachment;
}

static void send_started(struct attachment *attachment, struct frame_stream *stream) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    const struct session *session = attachment->session;
    attachment->stream = stream;
    if (session->tty)
        yamux_set_terminal(stream->channel);
    frame_stream_listen(stream, &events, attachment);
    json_auto_t *started = json_pack(
        "{ss ss ss ss sb si si sb sb sI sI so sI}", "SessionID", session->id, "AllocID",
        session->alloc_id, "Task", session->task, "Mode",
        attach_mode_name(attachment->participant->mode), "Tty", session->tty, "Rows", session->rows,
        "Columns", session->columns, "Recorded", session->records_output, "InputRecorded",
        session->records_input, "ResumeGrace", (json_int_t)session->terms.resume_grace_ns,
        "DetachGrace", (json_int_t)session->terms.detach_grace_ns, "Attached",
        attachments_names(session), "Written", (json_int_t)session->bytes_out);
    frame_stream_send_fields(stream, FRAME_STARTED, started);
}

void attachment_add_owner(struct session *session, const struct participant *participant,
                          struct frame_stream *stream) {
    send_started(session->owner = attachment_new(session, participant), stream);
}

static bool has_owner_secret(const struct session *session, const struct participant *participant) {
    return session->owner && *participant->secret_hash &&
           text_equal(participant->secret_hash, session->owner->participant->secret_hash);
}

/* The keeper reads SFTP requests for the audit log, and may join in the middle of one. */
static void send_place(const struct attachment *owner) {
    AUTO_BUF struct buf place = {0};
    sftp_follower_place(&owner->requests, &place);
    frame_stream_send(owner->stream, &(struct frame){FRAME_PLACE, owner->input.received,
                                                     .data = buf_span(&place)});
}

static int resume(struct session *session, const struct participant *participant,
                  struct frame_stream *stream, struct error *err) {
    struct attachment *owner = session->owner;
    if (!owner)
        return error_set(err, ERR_CONFLICT, "the terminal is detached");
    if (!has_owner_secret(session, participant))
        return error_set(err, ERR_CONFLICT, "the session was attached from somewhere else");
    if (outbox_acknowledge(&session->output, (uint64_t)participant->offset, err) < 0)
        return -1;
    struct error fenced;
    error_set(&fenced, ERR_CONFLICT, "a later connection has resumed the session");
    close_stream(owner, &fenced);
    owner->participant->attempt = participant->attempt;
    send_started(owner, stream);
    frame_stream_send(stream, &(struct frame){FRAME_ACK, .offset = owner->input.consumed});
    if (session->input_window)
        send_input_window(owner);
    if (session->is_sftp)
        send_place(owner);
    return 0;
}

static void take_over(struct session *session, const struct participant *participant,
                      struct frame_stream *stream) {
    struct error fenced;
    error_set(&fenced, ERR_CONFLICT, "the session was attached from somewhere else");
    if (session->owner)
        attachment_free(session->owner, &fenced);
    /* The gap goes before the started frame, after which the caller may resume from its own offset.
     */
    struct frame recent = scrollback_from(session, (uint64_t)participant->offset);
    frame_stream_send(stream, &(struct frame){FRAME_GAP, .offset = recent.offset});
    attachment_add_owner(session, participant, stream);
    outbox_deinit(&session->output);
    session->output.end = recent.offset;
    if (recent.data.len)
        outbox_add(&session->output, &recent);
    if (session->phase == SESSION_PHASE_EXITED)
        outbox_add(&session->output, &session->exit);
}

static int add_guest(struct session *session, const struct participant *participant,
                     struct frame_stream *stream, struct error *err) {
    struct attachment *guest;
    size_t count;
    DL_COUNT(session->guests, guest, count);
    if (count >= MAX_GUESTS)
        return error_set(err, ERR_FULL, "the session has %d guests, which is the most", MAX_GUESTS);
    if (budget_add_guest(session, err) < 0)
        return -1;
    guest = attachment_new(session, participant);
    guest->sent_offset = guest->acknowledged_offset =
        MIN((uint64_t)participant->offset, session->bytes_out);
    DL_APPEND(session->guests, guest);
    send_started(guest, stream);
    announce(session, participant->name,
             participant->mode == ATTACH_WRITE ? "joined, and can type" : "is watching", guest);
    send_to_guest(guest);
    return 0;
}

static int attach(struct session *session, const struct participant *participant,
                  struct frame_stream *stream, struct error *err) {
    if (session->phase == SESSION_PHASE_ENDED)
        return error_set(err, ERR_GONE, "the session has ended%s%s", *session->cause ? ": " : "",
                         session->cause);
    if (!session->tty && !(participant->resumes && participant->mode == ATTACH_OWN))
        return error_set(err, ERR_INVALID, "only a session with a terminal can be attached to");
    if (participant->mode != ATTACH_OWN)
        return add_guest(session, participant, stream, err);
    if (has_owner_secret(session, participant) &&
        participant->attempt < session->owner->participant->attempt)
        return error_set(err, ERR_CONFLICT, "a later connection has resumed the session");
    if (!participant->resumes)
        take_over(session, participant, stream);
    else if (resume(session, participant, stream, err) < 0)
        return -1;
    timer_stop(&session->grace);
    outbox_resend(&session->output, stream);
    announce(session, participant->name, "is back", session->owner);
    session_update_flow(session);
    return 0;
}

static void attach_as_ordered(struct sessions *sessions, const struct attach_order *order,
                              struct frame_stream *stream) {
    struct error err;
    struct session *session = sessions_find(sessions, order->session_id, order->home_secret, &err);
    if (!order->participant)
        error_set(&err, ERR_INVALID, "the request lacks its participant");
    else if (session && attach(session, order->participant, stream, &err) == 0)
        return;
    frame_stream_fail(stream, &err);
}

void sessions_attach(struct sessions *sessions, const json_t *request,
                     struct frame_stream *stream) {
    struct error err;
    CLEANUP(attach_order_freep)
    struct attach_order *order = record_decode(&attach_order_type, request, &err);
    if (order)
        attach_as_ordered(sessions, order, stream);
    else
        frame_stream_fail(stream, &err);
}
