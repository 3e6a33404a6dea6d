#include "cli/exec/caller.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/exec/connection.h"
#include "home/inbox.h"
#include "home/outbox.h"
#include "home/typeahead.h"
#include "http/url.h"

#define BULK_BYTES (128 * KIB)
#define ACCESS_LOST "access was lost"
/* How long to retry a start that the server has not confirmed. */
#define UNCONFIRMED_START_TIMEOUT_MS 10000
#define MAX_BACKLOG_BYTES (64 * MIB)
/* More input would only wait for the link in a queue that outgrows the processor's cache. */
#define MAX_QUEUED_BYTES (256 * KIB)

struct caller {
    json_t *start;
    const struct caller_events *events;
    void *ctx;
    struct connection connection;
    struct frame_stream *stream;
    struct outbox input;
    struct frame_queue backlog; /* a terminal's input that the window has no room for */
    struct inbox output;
    bool is_attaching; /* the session exists */
    bool takes_input, has_caveat, is_terminal, has_offered_window;
    bool awaits_drain; /* the link has over MAX_QUEUED_BYTES, or had and is not yet empty */
    bool is_flowing;   /* input is sent as it is written */
    enum frame_type pending_leave; /* a hang-up or a detach that was asked for */

    struct frame size; /* the latest resize, if there was one */

    int64_t attempt;
    uint64_t resume_timeout_ms; /* 0 for no resuming */
    struct redial redial;
    struct timer retry, deadline; /* `deadline` runs while reconnecting */
    struct error last_cause;

    struct deferred finish_later;
    bool exit_arrived, has_status;
    int status, exit_signal;
    char *end_cause;      /* from the last notice that had one */
    struct error failure; /* its code is 0 until there is one */
};

static void notify(struct caller *caller, const char *text) {
    AUTO_FREE char *safe = text_printable(text);
    if (caller->events->on_notice)
        caller->events->on_notice(caller->ctx, safe);
}

static void report_finish(void *ctx) {
    struct caller *caller = ctx;
    if (caller->has_status)
        caller->events->on_finished(caller->ctx, caller->status, NULL);
    else if (caller->failure.code && !caller->output.waiting.first)
        caller->events->on_finished(caller->ctx, -1, &caller->failure);
}

static void disconnect(struct caller *caller) {
    connection_cancel(&caller->connection);
    frame_stream_close(TAKE(caller->stream));
    caller->is_flowing = false;
}

static void fail(struct caller *caller, const struct error *err) {
    disconnect(caller);
    timer_stop(&caller->retry);
    timer_stop(&caller->deadline);
    caller->failure = *err;
    defer(&caller->finish_later, report_finish, caller);
}

static void conclude(struct caller *caller, int status) {
    caller->has_status = true;
    caller->status = status;
    defer(&caller->finish_later, report_finish, caller);
}

/* At /v1/exec, a server that knows no actions would start a shell in place of one. */
static char *route_of(const struct caller *caller) {
    if (caller->is_attaching || !*json_text_at(caller->start, "Action"))
        return xstrdup(caller->is_attaching ? "/v1/exec/attach" : "/v1/exec");
    AUTO_FREE char *job = url_escape(json_text_at(caller->start, "JobID"));
    return xasprintf("/v1/job/%s/action", job);
}

static void connect_to_server(void *ctx) {
    struct caller *caller = ctx;
    AUTO_FREE char *route = route_of(caller);
    connection_open(&caller->connection, route, caller->attempt ? &caller->redial : NULL);
}

static void on_deadline(void *ctx) {
    struct caller *caller = ctx;
    AUTO_FREE char *time = duration_format((int64_t)caller->resume_timeout_ms * MILLISECOND_NS);
    error_wrap(&caller->last_cause, "lost the connection, and could not resume within %s", time);
    fail(caller, &caller->last_cause);
}

/* Whether retrying may help, as with a server that has not yet heard of the session, or a proxy
 * that has no server behind it. */
static bool is_transient(const struct caller *caller, enum error_code code) {
    if (timer_is_running(&caller->deadline))
        return code >= ERR_PROTOCOL || code == ERR_FULL ||
               (code == ERR_NOT_FOUND && caller->is_attaching);
    return code == ERR_UNKNOWN_OUTCOME ||
           (code == ERR_UNAVAILABLE && json_bool_at(caller->start, "Resume"));
}

static void on_lost(struct caller *caller, const struct error *err) {
    bool was_admitted =
        timer_is_running(&caller->deadline) && json_bool_at(caller->start, "Resume");
    if (caller->has_status || caller->exit_arrived || !caller->resume_timeout_ms ||
        !is_transient(caller, err->code)) {
        fail(caller, err);
        if (was_admitted && err->code == ERR_DENIED && !text_after(err->message, ACCESS_LOST))
            error_wrap(&caller->failure, ACCESS_LOST " while reconnecting");
        return;
    }
    disconnect(caller);
    caller->last_cause = *err;
    if (!timer_is_running(&caller->deadline)) {
        notify(caller, "connection lost; reconnecting");
        timer_start(&caller->deadline, caller->resume_timeout_ms, on_deadline, caller);
        caller->redial = (struct redial){0};
    }
    caller->attempt++;
    timer_start(&caller->retry,
                redial_pause_ms(&caller->redial, caller->connection.others.count + 1),
                connect_to_server, caller);
}

static size_t consume_output(void *ctx, const struct frame *frame) {
    struct caller *caller = ctx;
    if (frame->type != FRAME_EXIT)
        return caller->events->on_output(caller->ctx, frame);
    caller->exit_signal = frame->signal;
    conclude(caller, MIN(frame->code, 255));
    return 1;
}

static void send_frame(void *ctx, const struct frame *frame) {
    struct caller *caller = ctx;
    if (caller->stream)
        frame_stream_send(caller->stream, frame);
}

/* A detach would lose the backlog, so it waits. */
static void send_leave(struct caller *caller) {
    if (caller->pending_leave == FRAME_HANGUP || (caller->pending_leave && !caller->backlog.first))
        send_frame(caller, &(struct frame){.type = caller->pending_leave});
}

static void send_input(struct caller *caller, struct frame frame) {
    outbox_add(&caller->input, &frame);
    if (!caller->is_flowing)
        return;
    send_frame(caller, &frame);
    inbox_piggyback(&caller->output);
    if (caller->stream && !caller->is_terminal &&
        frame_stream_queued(caller->stream) > MAX_QUEUED_BYTES)
        caller->awaits_drain = true;
}

static void send_backlog(struct caller *caller) {
    while (caller->backlog.first && outbox_window_left(&caller->input)) {
        AUTO_FREE struct queued_frame *next = frame_queue_pop(&caller->backlog);
        send_input(caller, next->frame);
        if (!caller->backlog.first && caller->is_flowing)
            send_leave(caller);
    }
}

static int read_started(struct caller *caller, const struct frame *frame, struct error *err) {
    json_auto_t *fields = frame_fields(frame, err);
    if (!fields)
        return -1;
    const char *mode = json_text_at(fields, "Mode");
    bool is_owner = text_equal(mode, "own");
    if (timer_is_running(&caller->deadline))
        notify(caller, "reconnected");
    timer_stop(&caller->deadline);
    if (caller->resume_timeout_ms)
        caller->resume_timeout_ms =
            (uint64_t)MAX(json_int_at(fields, "ResumeGrace") / MILLISECOND_NS, 0);
    if (text_after(json_text_at(fields, "SessionID"), caller_session_id(caller)))
        json_object_set(caller->start, "SessionID", json_object_get(fields, "SessionID"));
    json_set_text(caller->start, "Mode", mode);
    json_object_set_new(caller->start, "Resume", json_boolean(is_owner));
    json_object_del(caller->start, "Cmd");
    json_object_del(caller->start, "Env");
    if (!is_owner) { /* a guest's input starts anew with each connection */
        outbox_deinit(&caller->input);
        frame_queue_clear(&caller->backlog);
        caller->input.end = 0;
    }
    if (!caller->is_flowing && caller->size.type) /* the keys may start a program that asks */
        send_frame(caller, &caller->size);
    if (!caller->is_flowing)
        outbox_resend(&caller->input, caller->stream);
    for (const struct queued_frame *each = caller->backlog.first; each; each = each->next)
        typeahead_preview(caller->stream, &each->frame);
    send_leave(caller);
    caller->is_terminal = json_bool_at(fields, "Tty");
    send_frame(caller, &(struct frame){FRAME_ACK, .offset = caller->output.consumed});
    caller->has_offered_window = false;
    caller->is_attaching = caller->takes_input = caller->is_flowing = true;
    caller->events->on_started(caller->ctx, fields);
    return 0;
}

/* The server repeats it after each resume. */
static void report_caveat(struct caller *caller, const char *text) {
    if (caller->has_caveat)
        return;
    caller->has_caveat = true;
    AUTO_FREE char *safe = text_printable(text);
    if (caller->events->on_caveat)
        caller->events->on_caveat(caller->ctx, safe);
    else
        print_problem("warning: %s", safe);
}

static int read_notice(struct caller *caller, const struct frame *frame, struct error *err) {
    json_auto_t *fields = frame_fields(frame, err);
    bool is_own_doing = text_equal(json_text_at(fields, "Ending"), "left") &&
                        text_equal(json_text_at(caller->start, "Mode"), "own");
    if (*json_text_at(fields, "Cause") && !is_own_doing) {
        AUTO_FREE char *cause = text_cut(json_text_at(fields, "Cause"), MAX_REASON_BYTES);
        free(caller->end_cause);
        caller->end_cause = text_printable(cause);
    }
    if (json_bool_at(fields, "Caveat"))
        report_caveat(caller, json_text_at(fields, "Text"));
    else if (*json_text_at(fields, "Text"))
        notify(caller, json_text_at(fields, "Text"));
    return fields ? 0 : -1;
}

static void confirm_detach(struct caller *caller) {
    if (caller->pending_leave == FRAME_DETACH && !caller->exit_arrived)
        conclude(caller, CALLER_DETACHED);
}

/* A node has wide windows for few pipes, so only one that carries bulk asks. */
static void offer_window(struct caller *caller) {
    if (caller->is_terminal || caller->has_offered_window ||
        MAX(caller->input.end, caller->output.received) < BULK_BYTES)
        return;
    caller->has_offered_window = true;
    send_frame(caller, &(struct frame){FRAME_WINDOW, .offset = WIDE_WINDOW_BYTES});
}

static int read_frame(struct caller *caller, const struct frame *frame, struct error *err) {
    bool was_full = !caller_input_window(caller);
    if (frame->type == FRAME_DATA || frame->type == FRAME_ACK)
        offer_window(caller);
    switch (frame->type) {
    case FRAME_STARTED:
        return read_started(caller, frame, err);
    case FRAME_DATA:
    case FRAME_END:
    case FRAME_EXIT:
        if (inbox_receive(&caller->output, frame, err) < 0)
            return -1;
        caller->exit_arrived |= frame->type == FRAME_EXIT;
        return 0;
    case FRAME_ACK:
        if (outbox_acknowledge(&caller->input, frame->offset, err) < 0)
            return -1;
        send_backlog(caller);
        if (was_full && caller_typing_window(caller))
            caller->events->on_writable(caller->ctx);
        return 0;
    case FRAME_WINDOW:
        outbox_widen(&caller->input, frame->offset);
        return 0;
    case FRAME_GAP: /* once an owner has received output, a gap means lost bytes */
        if (caller->output.received && json_bool_at(caller->start, "Resume"))
            return error_set(err, ERR_INVALID, "the session skipped output");
        if (caller->output.received && frame->offset > caller->output.received)
            notify(caller, "some output was skipped");
        inbox_skip(&caller->output, frame->offset);
        return 0;
    case FRAME_NOTICE:
        return read_notice(caller, frame, err);
    case FRAME_DETACH:
        confirm_detach(caller);
        return 0;
    case FRAME_ERROR:
        /* the reply to a resume if a detach's confirmation was lost */
        if (frame->code == ERR_CONFLICT)
            confirm_detach(caller);
        return frame_error(frame, err);
    default:
        return 0;
    }
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct error err;
    if (read_frame(ctx, frame, &err) < 0)
        on_lost(ctx, &err);
}

static void on_end(void *ctx, const struct error *cause) {
    struct error err = *cause;
    error_wrap(&err, "lost the connection to the server");
    if (err.code >= ERR_PROTOCOL)
        err.code = ERR_UNKNOWN_OUTCOME;
    on_lost(ctx, &err);
}

static void on_drained(void *ctx) {
    struct caller *caller = ctx;
    if (!caller->awaits_drain)
        return;
    caller->awaits_drain = false;
    if (caller_input_window(caller))
        caller->events->on_writable(caller->ctx);
}

static void on_connected(void *ctx, struct frame_stream *stream, const struct error *err) {
    static const struct frame_stream_events events = {on_frame, on_end, on_drained};
    struct caller *caller = ctx;
    if (err) {
        /* One server's refusal of the upgrade says nothing of the others, or of the session. */
        struct error transient = *err;
        transient.code = ERR_UNAVAILABLE;
        if (caller->attempt)
            on_lost(caller, &transient);
        else
            fail(caller, err);
        return;
    }
    caller->stream = stream;
    frame_stream_listen(stream, &events, caller);
    json_object_set_new(caller->start, "Attempt", json_integer(caller->attempt));
    json_object_set_new(caller->start, "Offset", json_integer((json_int_t)caller->output.consumed));
    frame_stream_send_fields(stream, FRAME_START, caller->start);
    if (caller->attempt || caller->is_attaching)
        return;
    caller->takes_input = caller->is_flowing = true;
    caller->events->on_writable(caller->ctx);
}

void caller_read_toolbox_flag(const struct invocation *invocation, json_t *start) {
    if (!flag_bool(invocation, "toolbox", false))
        return;
    json_object_set_new(start, "Toolbox", json_true());
    json_set_text(start, "Kind", "toolbox"); /* for a server that would skip the field to refuse */
}

void caller_read_flags(const struct invocation *invocation, json_t *start) {
    json_set_text(start, "Reason", flag_string(invocation, "reason", ""));
    if (flag_bool(invocation, "allow-restart", false))
        json_object_set_new(start, "AllowRestart", json_true());
}

struct caller *caller_start(const struct api *api, const json_t *start, bool may_resume,
                            const struct caller_events *events, void *ctx) {
    static const struct inbox_events inbox_events = {consume_output, send_frame};
    struct caller *caller = NEW(struct caller);
    *caller = (struct caller){.start = json_deep_copy(start),
                              .events = events,
                              .ctx = ctx,
                              .connection = {api, on_connected, .ctx = caller},
                              .input.max_window = PIPE_WINDOW_BYTES,
                              .output = {.events = &inbox_events, .ctx = caller, .is_wide = true},
                              .is_attaching = json_object_get(start, "SessionID"),
                              .resume_timeout_ms = may_resume ? UNCONFIRMED_START_TIMEOUT_MS : 0};
    AUTO_FREE char *id = id_new();
    AUTO_FREE char *secret = id_new();
    if (!caller->is_attaching)
        json_set_text(caller->start, "SessionID", id);
    if (may_resume)
        json_set_text(caller->start, "ResumeSecret", secret);
    connect_to_server(caller);
    return caller;
}

void caller_free(struct caller *caller) {
    disconnect(caller);
    connection_deinit(&caller->connection);
    timer_stop(&caller->retry);
    timer_stop(&caller->deadline);
    outbox_deinit(&caller->input);
    frame_queue_clear(&caller->backlog);
    inbox_deinit(&caller->output);
    defer_cancel(&caller->finish_later);
    json_decref(caller->start);
    free(caller->end_cause);
    free_later(caller);
}

const char *caller_session_id(const struct caller *caller) {
    return json_text_at(caller->start, "SessionID");
}

int caller_exit_signal(const struct caller *caller) {
    return caller->exit_signal;
}

const char *caller_exit_cause(const struct caller *caller) {
    return caller->has_status ? caller->end_cause : NULL;
}

static bool is_input_open(const struct caller *caller) {
    return caller->takes_input && !caller->exit_arrived && !caller->failure.code;
}

size_t caller_input_window(const struct caller *caller) {
    return is_input_open(caller) && !caller->awaits_drain ? outbox_window_left(&caller->input) : 0;
}

size_t caller_typing_window(const struct caller *caller) {
    if (!caller->is_terminal || !is_input_open(caller))
        return caller_input_window(caller);
    return MAX_BACKLOG_BYTES - MIN(caller->backlog.weight, MAX_BACKLOG_BYTES);
}

static void add_input(struct caller *caller, struct frame frame) {
    if (!caller->is_terminal || outbox_window_left(&caller->input)) {
        send_input(caller, frame);
        return;
    }
    const struct frame *last = caller->backlog.first ? &caller->backlog.first->prev->frame : NULL;
    frame.offset = last ? last->offset + frame_units(last) : caller->input.end;
    frame_queue_push(&caller->backlog, &frame);
    if (caller->is_flowing)
        typeahead_preview(caller->stream, &frame);
}

void caller_write(struct caller *caller, struct span data) {
    while (data.len)
        add_input(caller, (struct frame){FRAME_DATA, .data = span_take(&data, FRAME_DATA_BYTES)});
}

void caller_end_input(struct caller *caller) {
    add_input(caller, (struct frame){.type = FRAME_END});
}

bool caller_control(struct caller *caller, const struct frame *frame) {
    if (frame->type == FRAME_RESIZE)
        caller->size = *frame;
    if (frame->type == FRAME_HANGUP || frame->type == FRAME_DETACH) {
        caller->pending_leave = frame->type;
        send_leave(caller);
    } else {
        send_frame(caller, frame);
    }
    return caller->is_flowing && !caller->exit_arrived;
}

void caller_retry(struct caller *caller) {
    inbox_retry(&caller->output);
    defer(&caller->finish_later, report_finish, caller);
}
