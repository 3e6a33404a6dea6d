#include "gateway/dispatch/pending_stream.h"

#include <utlist.h>

#include "base/record.h"
#include "gateway/access/accounts.h"
#include "gateway/dispatch/resumer.h"
#include "home/frame_stream.h"

#define START_TIMEOUT_MS 10000

struct pending_stream {
    struct pending_stream *prev, *next;
    struct incoming_call request;
    struct call *call; /* once it is dispatched */
    struct timer timeout;
    struct pending_stream **handle; /* or NULL */
    struct turn turn;
    struct buf start_frame;
};

/* The charge stays with the stream, because its session or resumer keeps the arguments. */
static void charge_arguments(const struct pending_stream *pending) {
    usage_hold(pending->request.caller.usage, HELD_BY_CALL,
               json_held_size(pending->request.args) + pending->start_frame.len);
}

/* Without an error, the stream has been taken. */
static void finish(void *ctx, const struct error *err) {
    struct pending_stream *pending = ctx;
    if (pending->call)
        call_cancel(pending->call);
    if (pending->request.caller.usage) {
        pending->request.caller.usage->on_evicted = NULL;
        charge_arguments(pending);
    }
    if (err)
        frame_stream_fail(pending->request.frames, err);
    timer_stop(&pending->timeout);
    turn_cancel(&pending->turn);
    if (pending->handle)
        *pending->handle = NULL;
    buf_clear(&pending->start_frame);
    json_decref(pending->request.args);
    DL_DELETE(pending->request.server->pending_streams, pending);
    free_later(pending);
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct pending_stream *pending = ctx;
    pending->call = NULL;
    finish(pending, answer->err);
}

static void run(struct pending_stream *pending) {
    frame_stream_pause(pending->request.frames, true);
    if (pending->request.frames->cannot_resume) {
        struct incoming_call request = pending->request;
        json_incref(request.args);
        finish(pending, NULL);
        resumer_start(&request);
        json_decref(request.args);
        return;
    }
    pending->call = call_new(&pending->request, on_answer, pending);
    call_run(pending->call);
}

static void read_start(void *ctx) {
    struct pending_stream *pending = ctx;
    struct error err;
    json_auto_t *fields =
        frame_fields(&(struct frame){FRAME_START, .data = buf_span(&pending->start_frame)}, &err);
    buf_clear(&pending->start_frame);
    if (!fields) {
        finish(pending, &err);
        return;
    }
    json_object_update(pending->request.args, fields);
    run(pending);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct pending_stream *pending = ctx;
    const struct incoming_call *request = &pending->request;
    struct error err;
    if (frame->type != FRAME_START) {
        error_set(&err, ERR_INVALID, "the first frame must be a start frame");
        finish(pending, &err);
        return;
    }
    timer_stop(&pending->timeout);
    frame_stream_pause(request->frames, true);
    buf_append(&pending->start_frame, frame->data);
    charge_arguments(pending);
    struct account account = account_of_stranger(request->caller.source);
    turn_take(&pending->turn, request->server->accounts, &account, read_start, pending);
}

static void on_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the first message did not come within %d s",
              START_TIMEOUT_MS / 1000);
    finish(ctx, &err);
}

void pending_stream_start(const struct incoming_call *request, bool awaits_start,
                          struct pending_stream **handle) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = finish};
    struct pending_stream *pending = NEW(struct pending_stream);
    pending->request = *request;
    pending->handle = handle;
    if (handle)
        *handle = pending;
    if (awaits_start) /* the peer may be gone when the start frame comes */
        pending->request.caller.peer = NULL;
    json_incref(request->args);
    DL_APPEND(request->server->pending_streams, pending);
    frame_stream_listen(request->frames, &events, pending);
    if (request->caller.usage) {
        request->caller.usage->on_evicted = finish;
        request->caller.usage->ctx = pending;
        charge_arguments(pending);
    }
    if (awaits_start)
        timer_start(&pending->timeout, START_TIMEOUT_MS, on_timeout, pending);
    else
        run(pending);
}

void pending_stream_cancel(struct pending_stream *pending, const struct error *err) {
    if (pending)
        finish(pending, err);
}

void pending_streams_abort(struct server *server, const struct error *err) {
    while (server->pending_streams)
        finish(server->pending_streams, err);
    resumers_abort(server, err);
}
