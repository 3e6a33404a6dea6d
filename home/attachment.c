#include <utlist.h>

#include "base/text.h"
#include "home/session_private.h"
#include "mux/yamux.h"
#include "rpc/pack.h"

#define MAX_GUESTS 64
#define GUEST_WINDOW_BYTES (256 * KIB)
/* More than any window, so only one who sends without reading has this much queued. */
#define MAX_QUEUED_BYTES (4 * PIPE_WINDOW_BYTES)

static bool is_owner(const struct attachment *attachment) {
    return attachment == attachment->session->owner;
}

/* `why` may be NULL. */
static void let_go(struct attachment *attachment, const struct error *why) {
    if (why)
        frame_stream_fail(TAKE(attachment->frames), why);
    else
        frame_stream_close(TAKE(attachment->frames));
}

static void attachment_free(struct attachment *attachment, const struct error *why) {
    struct session *session = attachment->session;
    if (is_owner(attachment))
        session->owner = NULL;
    else
        DL_DELETE(session->guests, attachment);
    let_go(attachment, why);
    inbox_deinit(&attachment->input);
    participant_freep(&attachment->who);
    free_later(attachment);
}

void attachments_close(struct session *session, const struct error *why) {
    if (session->owner)
        attachment_free(session->owner, why);
    while (session->guests)
        attachment_free(session->guests, why);
}

static void add_name(json_t *names, const struct attachment *attachment) {
    if (attachment && attachment->frames)
        json_array_append_new(names, json_sprintf("%s (%s)", attachment->who->name,
                                                  attach_mode_name(attachment->who->mode)));
}

json_t *attachments_names(const struct session *session) {
    json_t *names = json_array();
    add_name(names, session->owner);
    for (const struct attachment *guest = session->guests; guest; guest = guest->next)
        add_name(names, guest);
    return names;
}

static void tell(const struct attachment *attachment, const struct frame *frame) {
    if (attachment && attachment->frames && channel_queued(attachment->frames->channel) < MIB)
        frame_stream_send(attachment->frames, frame);
}

static void tell_all(const struct session *session, const struct frame *frame,
                     const struct attachment *except) {
    if (session->owner != except)
        tell(session->owner, frame);
    for (const struct attachment *guest = session->guests; guest; guest = guest->next)
        if (guest != except)
            tell(guest, frame);
}

void attachments_tell(struct session *session, const struct frame *frame) {
    tell_all(session, frame, frame->type == FRAME_RESIZE ? session->owner : NULL);
}

static void announce(struct session *session, const char *name, const char *deed,
                     const struct attachment *newcomer) {
    AUTO_FREE char *text = xasprintf("%s %s", name, deed);
    json_auto_t *notice = json_pack("{so}", "Attached", attachments_names(session));
    json_set_text(notice, "Text", text);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, notice);
    tell_all(session, &(struct frame){FRAME_NOTICE, .data = buf_span(&bytes)}, newcomer);
    journal_note_state(session);
}

void attachments_retry_input(struct session *session) {
    if (session->owner)
        inbox_retry(&session->owner->input);
    for (struct attachment *guest = session->guests; guest; guest = guest->next)
        inbox_retry(&guest->input);
}

/* The scrollback from `offset` on, or all of it if that is gone. */
static struct frame scrollback_from(const struct session *session, uint64_t offset) {
    struct frame frame = {FRAME_DATA, session->bytes_out - session->scrollback.len, STREAM_STDOUT,
                          .data = buf_span(&session->scrollback)};
    frame_advance(&frame, offset - MIN(offset, frame.offset));
    return frame;
}

/* After the exit, a guest gets the rest whatever its window, and is let go. */
static void feed(struct attachment *guest) {
    const struct session *session = guest->session;
    size_t behind = MAX(guest->sent - guest->acknowledged, channel_queued(guest->frames->channel));
    if (behind >= GUEST_WINDOW_BYTES && session->phase != SESSION_PHASE_EXITED)
        return;
    struct frame rest = scrollback_from(session, guest->sent);
    if (rest.offset > guest->sent)
        frame_stream_send(guest->frames, &(struct frame){FRAME_GAP, .offset = rest.offset});
    if (rest.data.len)
        frame_stream_send(guest->frames, &rest);
    guest->sent = session->bytes_out;
    if (session->phase == SESSION_PHASE_EXITED) {
        frame_stream_send(guest->frames, &session->exit);
        attachment_free(guest, NULL);
    }
}

void attachments_feed_guests(struct session *session) {
    for (struct attachment *guest = session->guests, *next; guest; guest = next) {
        next = guest->next;
        feed(guest);
    }
}

static void leave(struct attachment *attachment, const char *deed, const struct error *why) {
    struct session *session = attachment->session;
    AUTO_FREE char *name = xstrdup(attachment->who->name);
    attachment_free(attachment, why);
    announce(session, name, deed, NULL);
}

static void on_end(void *ctx, const struct error *err) {
    struct attachment *attachment = ctx;
    struct session *session = attachment->session;
    struct error why;
    if (!is_owner(attachment)) {
        leave(attachment, "left", err);
    } else if (err->code < ERR_UNAVAILABLE) {
        session_end(session, err);
    } else if (session->is_hung_up || !*attachment->who->secret_hash ||
               !session->terms.resume_grace_ns) {
        error_set(&why, ERR_GONE, "the caller %s", session->is_hung_up ? "hung up" : "went away");
        session_end(session, &why);
    } else {
        let_go(attachment, NULL);
        session_await_owner(session, session->terms.resume_grace_ns);
        announce(session, attachment->who->name, "lost the connection", NULL);
    }
}

static void detach(struct session *session) {
    frame_stream_send(session->owner->frames, &(struct frame){.type = FRAME_DETACH});
    leave(session->owner, "detached", NULL);
    outbox_deinit(&session->output);
    session_await_owner(session, session->terms.detach_grace_ns);
    session_flow(session);
}

static int read_owners_frame(struct session *session, const struct frame *frame,
                             struct error *err) {
    if (frame->type == FRAME_DETACH && session->tty) {
        detach(session);
        return 0;
    }
    if (frame->type != FRAME_ACK)
        return session_control(session, frame, err);
    if (outbox_acknowledge(&session->output, frame->offset, err) < 0)
        return -1;
    session_flow(session);
    return 0;
}

static int read_frame(struct attachment *attachment, const struct frame *frame, struct error *err) {
    if (channel_queued(attachment->frames->channel) > MAX_QUEUED_BYTES)
        return error_set(err, ERR_INVALID, "the caller sends but does not read");
    if (frame->type == FRAME_DATA || frame->type == FRAME_END)
        return attachment->who->mode == ATTACH_WATCH
                   ? error_set(err, ERR_DENIED, "a watcher cannot type")
                   : inbox_receive(&attachment->input, frame, err);
    if (frame->type == FRAME_PING) {
        tell(attachment, frame);
    } else if (is_owner(attachment)) {
        return read_owners_frame(attachment->session, frame, err);
    } else if (frame->type == FRAME_ACK) {
        attachment->acknowledged = MIN(frame->offset, attachment->sent);
        feed(attachment);
    }
    return 0;
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct error err;
    if (read_frame(ctx, frame, &err) < 0)
        on_end(ctx, &err);
}

static size_t consume_input(void *ctx, const struct frame *frame) {
    const struct attachment *attachment = ctx;
    if (attachment->session->tty && attachment->frames)
        yamux_note_typing(attachment->frames->channel);
    return session_take_input(attachment->session, frame);
}

static void send_ack(void *ctx, const struct frame *ack) {
    struct attachment *attachment = ctx;
    if (attachment->frames)
        frame_stream_send(attachment->frames, ack);
}

static struct attachment *attachment_new(struct session *session, const struct participant *who) {
    static const struct inbox_events events = {consume_input, send_ack};
    struct attachment *attachment = NEW(struct attachment);
    *attachment = (struct attachment){.session = session,
                                      .who = record_copy(&participant_type, who),
                                      .input = {.events = &events, .ctx = attachment}};
    return attachment;
}

static void greet(struct attachment *attachment, struct frame_stream *frames) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    const struct session *session = attachment->session;
    attachment->frames = frames;
    frame_stream_listen(frames, &events, attachment);
    json_auto_t *started = json_pack(
        "{ss ss ss ss sb si si sb sb sI sI so}", "SessionID", session->id, "AllocID",
        session->alloc_id, "Task", session->task, "Mode", attach_mode_name(attachment->who->mode),
        "Tty", session->tty, "Rows", session->rows, "Columns", session->columns, "Recorded",
        session->records_output, "InputRecorded", session->records_input, "ResumeGrace",
        (json_int_t)session->terms.resume_grace_ns, "DetachGrace",
        (json_int_t)session->terms.detach_grace_ns, "Attached", attachments_names(session));
    frame_stream_send_fields(frames, FRAME_STARTED, started);
}

void attachment_add_owner(struct session *session, const struct participant *who,
                          struct frame_stream *frames) {
    greet(session->owner = attachment_new(session, who), frames);
}

static bool has_owners_secret(const struct session *session, const struct participant *who) {
    return session->owner && *who->secret_hash &&
           text_equal(who->secret_hash, session->owner->who->secret_hash);
}

static int resume(struct session *session, const struct participant *who,
                  struct frame_stream *frames, struct error *err) {
    struct attachment *owner = session->owner;
    if (!owner)
        return error_set(err, ERR_CONFLICT, "the terminal is detached");
    if (!has_owners_secret(session, who))
        return error_set(err, ERR_CONFLICT, "the session was attached from somewhere else");
    if (outbox_acknowledge(&session->output, (uint64_t)who->offset, err) < 0)
        return -1;
    struct error fenced;
    error_set(&fenced, ERR_CONFLICT, "a later connection has resumed the session");
    let_go(owner, &fenced);
    owner->who->attempt = who->attempt;
    greet(owner, frames);
    frame_stream_send(frames, &(struct frame){FRAME_ACK, .offset = owner->input.consumed});
    return 0;
}

static void take_over(struct session *session, const struct participant *who,
                      struct frame_stream *frames) {
    struct error fenced;
    error_set(&fenced, ERR_CONFLICT, "the session was attached from somewhere else");
    if (session->owner)
        attachment_free(session->owner, &fenced);
    /* Ahead of the started frame, after which the caller would resume from where it is. */
    struct frame recent = scrollback_from(session, (uint64_t)who->offset);
    frame_stream_send(frames, &(struct frame){FRAME_GAP, .offset = recent.offset});
    attachment_add_owner(session, who, frames);
    outbox_deinit(&session->output);
    session->output.end = recent.offset;
    if (recent.data.len)
        outbox_add(&session->output, &recent);
    if (session->phase == SESSION_PHASE_EXITED)
        outbox_add(&session->output, &session->exit);
}

static int add_guest(struct session *session, const struct participant *who,
                     struct frame_stream *frames, struct error *err) {
    struct attachment *guest;
    size_t count;
    DL_COUNT(session->guests, guest, count);
    if (count >= MAX_GUESTS)
        return error_set(err, ERR_FULL, "the session has %d guests, which is the most", MAX_GUESTS);
    guest = attachment_new(session, who);
    guest->sent = guest->acknowledged = MIN((uint64_t)who->offset, session->bytes_out);
    DL_APPEND(session->guests, guest);
    greet(guest, frames);
    announce(session, who->name, who->mode == ATTACH_WRITE ? "joined, and can type" : "is watching",
             guest);
    feed(guest);
    return 0;
}

static int attach(struct session *session, const struct participant *who,
                  struct frame_stream *frames, struct error *err) {
    if (!session)
        return error_set(err, ERR_GONE, "the session is gone: its agent no longer has it");
    if (session->phase == SESSION_PHASE_ENDED)
        return error_set(err, ERR_GONE, "the session has ended%s%s", *session->cause ? ": " : "",
                         session->cause);
    if (!who->resumes && !session->tty)
        return error_set(err, ERR_INVALID, "only a session with a terminal can be attached to");
    if (who->mode != ATTACH_OWN)
        return add_guest(session, who, frames, err);
    if (has_owners_secret(session, who) && who->attempt < session->owner->who->attempt)
        return error_set(err, ERR_CONFLICT, "a later connection has resumed the session");
    if (!who->resumes)
        take_over(session, who, frames);
    else if (resume(session, who, frames, err) < 0)
        return -1;
    timer_stop(&session->grace);
    outbox_resend(&session->output, frames);
    announce(session, who->name, "is back", session->owner);
    session_flow(session);
    return 0;
}

void sessions_attach_order(struct sessions *all, const struct attach_order *order,
                           struct frame_stream *frames) {
    struct error err;
    if (!order->who)
        error_set(&err, ERR_INVALID, "the request lacks its participant");
    else if (attach(tree_get(&all->by_id, order->session_id), order->who, frames, &err) == 0)
        return;
    frame_stream_fail(frames, &err);
}

void sessions_attach(struct sessions *all, const json_t *request, struct frame_stream *frames) {
    struct error err;
    CLEANUP(attach_order_freep)
    struct attach_order *order = record_decode(&attach_order_type, request, &err);
    if (order)
        sessions_attach_order(all, order, frames);
    else
        frame_stream_fail(frames, &err);
}
