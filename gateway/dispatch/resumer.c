#include "gateway/dispatch/resumer.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/dispatch/pending_stream.h"
#include "home/outbox.h"
#include "net/budget.h"
#include "net/dial.h"
#include "net/link.h"
#include "net/pair.h"
#include "stream/native.h"

/* For a start that may or may not have arrived. */
#define UNCONFIRMED_PATIENCE_MS 10000
#define MAX_QUEUED_LOG_BYTES MIB

struct resumer {
    struct resumer *prev, *next;
    struct incoming_call request; /* what each attempt is made from */
    struct frame_stream *caller;
    struct frame_stream *upstream;  /* of the present attempt, or NULL */
    struct pending_stream *pending; /* while that is being dispatched */
    bool is_log;                    /* or a file */
    bool has_started, has_exited;
    bool is_flowing; /* the caller's frames are passed on as they come */

    struct outbox input;
    struct frame size; /* the latest resize, if there was one */
    uint64_t output_end, output_acknowledged;
    uint64_t log_base; /* `output_end` when this attempt began: a log's offsets start anew */

    int64_t attempt;
    uint64_t patience_ms; /* 0 for no resuming */
    struct redial redial;
    struct timer retry, deadline; /* the deadline runs while it reconnects */
    struct error last_cause;
};

/* `err` is for the caller, and may be NULL. */
static void finish(struct resumer *resumer, const struct error *err) {
    pending_stream_cancel(resumer->pending,
                          &(struct error){ERR_UNKNOWN_OUTCOME, "the caller went away"});
    if (err && !resumer->has_exited)
        frame_stream_fail(resumer->caller, err);
    else
        frame_stream_close(resumer->caller);
    frame_stream_close(resumer->upstream);
    timer_stop(&resumer->retry);
    timer_stop(&resumer->deadline);
    outbox_deinit(&resumer->input);
    json_decref(resumer->request.args);
    DL_DELETE(resumer->request.server->resumers, resumer);
    free_later(resumer);
}

/* Nobody will come back, so the command must not get the grace of a lost connection. A call that
 * is still being dispatched is cancelled. */
static void abandon(void *ctx, const struct error *err) {
    static const struct error left = {ERR_UNKNOWN_OUTCOME, "the caller went away"};
    struct resumer *resumer = ctx;
    struct frame_stream *upstream = resumer->upstream;
    if (upstream) {
        if (!resumer->is_log)
            frame_stream_send(upstream, &(struct frame){.type = FRAME_HANGUP});
        channel_pair_break(upstream->channel, &left);
    }
    finish(resumer, err);
}

static void acknowledge_output(struct resumer *resumer) {
    uint64_t offset =
        resumer->output_acknowledged - MIN(resumer->log_base, resumer->output_acknowledged);
    frame_stream_send(resumer->upstream, &(struct frame){FRAME_ACK, .offset = offset});
}

static void on_caller_frame(void *ctx, const struct frame *frame) {
    struct resumer *resumer = ctx;
    struct frame copy = *frame;
    if (frame->type == FRAME_ACK)
        resumer->output_acknowledged = frame->offset;
    else if (frame->type == FRAME_RESIZE)
        resumer->size = *frame;
    else if (frame_units(frame))
        outbox_add(&resumer->input, &copy);
    /* Input that is not acknowledged is kept here, and may be queued for the node too. */
    usage_hold(resumer->request.caller.usage, HELD_BY_RELAY,
               2 * resumer->input.unacknowledged.weight);
    if (resumer->is_flowing && frame->type == FRAME_ACK)
        acknowledge_output(resumer);
    else if (resumer->is_flowing)
        frame_stream_send(resumer->upstream, &copy);
}

static void on_deadline(void *ctx) {
    struct resumer *resumer = ctx;
    struct error err = resumer->last_cause;
    AUTO_FREE char *time = duration_format((int64_t)resumer->patience_ms * MILLISECOND_NS);
    error_wrap(&err, "could not resume within %s", time);
    err.code = ERR_UNKNOWN_OUTCOME;
    abandon(resumer, &err);
}

/* While reconnecting, a server that is full or has not yet heard of the session will get over it.
 */
static bool is_transient(const struct resumer *resumer, enum error_code code) {
    if (!timer_is_running(&resumer->deadline))
        return code == ERR_UNKNOWN_OUTCOME;
    return code >= ERR_PROTOCOL || code == ERR_FULL ||
           (code == ERR_NOT_FOUND && resumer->has_started && !resumer->is_log);
}

static void dispatch(void *ctx);

static void retry_later(struct resumer *resumer) {
    timer_start(&resumer->retry, redial_pause_ms(&resumer->redial, 1), dispatch, resumer);
}

static void on_lost(void *ctx, const struct error *err) {
    struct resumer *resumer = ctx;
    if (resumer->has_exited || !resumer->patience_ms || !is_transient(resumer, err->code)) {
        finish(resumer, err);
        return;
    }
    frame_stream_close(TAKE(resumer->upstream));
    resumer->is_flowing = false;
    resumer->last_cause = *err;
    resumer->attempt++;
    if (!timer_is_running(&resumer->deadline)) {
        timer_start(&resumer->deadline, resumer->patience_ms, on_deadline, resumer);
        resumer->redial = (struct redial){0};
    }
    retry_later(resumer);
}

static void read_started(struct resumer *resumer, const struct frame *frame) {
    struct error ignored;
    json_auto_t *fields = frame_fields(frame, &ignored);
    int64_t grace_ms = json_int_at(fields, "ResumeGrace") / MILLISECOND_NS;
    timer_stop(&resumer->deadline);
    if (!resumer->has_started)
        frame_stream_send(resumer->caller, frame);
    resumer->has_started = true;
    if (!resumer->is_log) {
        resumer->patience_ms = (uint64_t)MAX(grace_ms, 0);
        json_object_del(resumer->request.args, "Cmd");
    }
    if (resumer->is_flowing)
        return;
    resumer->is_flowing = true;
    if (resumer->size.type) /* first, since the keys may start a program that asks for it */
        frame_stream_send(resumer->upstream, &resumer->size);
    outbox_resend(&resumer->input, resumer->upstream);
    acknowledge_output(resumer);
}

/* Keeps the arguments of a log's call at the place of its next byte. */
static void follow_log(struct resumer *resumer, const struct frame *frame) {
    json_t *args = resumer->request.args;
    struct error ignored;
    json_auto_t *place = frame->type == FRAME_NOTICE ? frame_fields(frame, &ignored) : NULL;
    const json_t *number = json_object_get(place, "FileNumber");
    if (json_is_integer(number)) {
        resumer->patience_ms = LINK_PATIENCE_MS;
        json_set_text(args, "Origin", "file");
        json_object_set_new(args, "FileNumber", json_integer(json_integer_value(number)));
        json_object_set_new(args, "End", json_integer(json_int_at(place, "End")));
    }
    int64_t offset = MIN(json_int_at(place ? place : args, "Offset"), INT64_MAX / 2);
    if (place || frame->type == FRAME_DATA)
        json_object_set_new(args, "Offset", json_integer(offset + (json_int_t)frame_units(frame)));
}

/* A session sends again all that was not acknowledged, some of which the caller has. */
static void pass_on(struct resumer *resumer, struct frame frame) {
    if (frame_units(&frame)) {
        frame.offset += resumer->log_base;
        uint64_t end = frame.offset + frame_units(&frame);
        if (end <= resumer->output_end)
            return;
        frame_advance(&frame, resumer->output_end - MIN(frame.offset, resumer->output_end));
        resumer->output_end = end;
    }
    resumer->has_exited |= frame.type == FRAME_EXIT;
    if (resumer->is_log)
        follow_log(resumer, &frame);
    frame_stream_send(resumer->caller, &frame);
    /* Only a node that ignores its window gets this far ahead. */
    if (channel_queued(resumer->caller->channel) > 2 * PIPE_WINDOW_BYTES)
        frame_stream_pause(resumer->upstream, true);
}

static void on_upstream_frame(void *ctx, const struct frame *frame) {
    struct resumer *resumer = ctx;
    struct error err;
    if (frame->type == FRAME_STARTED) {
        read_started(resumer, frame);
    } else if (frame->type == FRAME_ERROR) {
        frame_error(frame, &err);
        on_lost(resumer, &err);
    } else if (frame->type == FRAME_ACK &&
               outbox_acknowledge(&resumer->input, frame->offset, &err) < 0) {
        abandon(resumer, &err);
    } else {
        pass_on(resumer, *frame);
    }
}

/* The first drain shows that the call was let in. A stranger's input is not read before that. */
static void on_upstream_drained(void *ctx) {
    frame_stream_pause(((struct resumer *)ctx)->caller, false);
}

static void on_caller_drained(void *ctx) {
    struct resumer *resumer = ctx;
    if (resumer->upstream)
        frame_stream_pause(resumer->upstream, false);
}

static void dispatch(void *ctx) {
    static const struct frame_stream_events events = {on_upstream_frame, on_lost,
                                                      on_upstream_drained};
    struct resumer *resumer = ctx;
    /* Each attempt has a new window, which a stalled reader's queue would grow by. */
    if (resumer->is_log && channel_queued(resumer->caller->channel) > MAX_QUEUED_LOG_BYTES) {
        retry_later(resumer);
        return;
    }
    json_auto_t *args = json_copy(resumer->request.args); /* routing changes them */
    struct incoming_call request = resumer->request;
    /* The connection has its account. A new call would make it a stranger's again, for good if
     * another region judges the token. */
    if (resumer->has_started)
        request.caller.usage = NULL;
    if (resumer->is_log) {
        resumer->log_base = resumer->output_end;
    } else {
        if (resumer->has_started)
            request.endpoint = endpoint_named(request.server, ATTACH_METHOD);
        json_object_set_new(args, "Resume", json_boolean(resumer->has_started));
        json_object_set_new(args, "Attempt", json_integer(resumer->attempt));
        json_object_set_new(args, "Offset", json_integer((json_int_t)resumer->output_acknowledged));
    }
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    frame_stream_listen(resumer->upstream = ends[0], &events, resumer);
    request.args = args;
    request.frames = ends[1];
    pending_stream_start(&request, false, &resumer->pending);
}

void resumer_start(const struct incoming_call *request) {
    static const struct frame_stream_events events = {on_caller_frame, abandon, on_caller_drained};
    struct resumer *resumer = NEW(struct resumer);
    *resumer = (struct resumer){.request = *request,
                                .caller = request->frames,
                                .is_log = request->endpoint->is_download,
                                .is_flowing = true};
    resumer->request.caller.peer = NULL;
    json_incref(request->args);
    if (!resumer->is_log) {
        AUTO_FREE char *id = id_new();
        AUTO_FREE char *secret = id_new();
        json_set_text(request->args, "SessionID", id);
        json_set_text(request->args, "ResumeSecret", secret);
        resumer->patience_ms = UNCONFIRMED_PATIENCE_MS;
    }
    DL_APPEND(request->server->resumers, resumer);
    frame_stream_listen(resumer->caller, &events, resumer);
    frame_stream_pause(resumer->caller, true);
    dispatch(resumer);
}

void resumers_abort(struct server *server, const struct error *err) {
    while (server->resumers)
        abandon(server->resumers, err);
}
