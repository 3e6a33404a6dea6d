#include "gateway/dispatch/pending_stream.h"

#include <utlist.h>

#include "base/json_text.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/dispatch/resumer.h"
#include "home/frame_stream.h"

#define START_TIMEOUT_MS 10000

struct arrival {
    struct arrival *prev, *next;
    struct call request;
    struct call *call; /* once it is dispatched */
    char *source;
    struct timer timeout;
    struct arrival **handle; /* or NULL */
    struct turn turn;
    struct buf start_frame;
};

/* The charge stays with the stream, because its session or resumer keeps the arguments. */
static void charge_arguments(const struct arrival *arrival) {
    usage_hold(arrival->request.usage, HELD_BY_CALL,
               json_held_size(arrival->request.args) + arrival->start_frame.len);
}

/* Without an error, the stream has been taken. */
static void finish(void *ctx, const struct error *err) {
    struct arrival *arrival = ctx;
    if (arrival->call)
        call_cancel(arrival->call);
    if (arrival->request.usage) {
        arrival->request.usage->on_evicted = NULL;
        charge_arguments(arrival);
    }
    if (err)
        frame_stream_fail(arrival->request.frames, err);
    timer_stop(&arrival->timeout);
    turn_cancel(&arrival->turn);
    if (arrival->handle)
        *arrival->handle = NULL;
    buf_clear(&arrival->start_frame);
    json_decref(arrival->request.args);
    free(arrival->source);
    DL_DELETE(arrival->request.server->arrivals, arrival);
    free_later(arrival);
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct arrival *arrival = ctx;
    arrival->call = NULL;
    finish(arrival, answer->err);
}

static void run(struct arrival *arrival) {
    frame_stream_pause(arrival->request.frames, true);
    if (arrival->request.frames->cannot_resume) {
        struct call request = arrival->request;
        char *source = TAKE(arrival->source);
        json_incref(request.args);
        finish(arrival, NULL);
        resumer_start(&request);
        json_decref(request.args);
        free(source);
        return;
    }
    arrival->call = call_new(&arrival->request, on_answer, arrival);
    call_run(arrival->call);
}

static void read_start(void *ctx) {
    struct arrival *arrival = ctx;
    struct error err;
    json_auto_t *fields =
        frame_fields(&(struct frame){FRAME_START, .data = buf_span(&arrival->start_frame)}, &err);
    buf_clear(&arrival->start_frame);
    if (!fields) {
        finish(arrival, &err);
        return;
    }
    json_object_update(arrival->request.args, fields);
    run(arrival);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct arrival *arrival = ctx;
    struct call *request = &arrival->request;
    struct error err;
    if (frame->type != FRAME_START) {
        error_set(&err, ERR_INVALID, "the first frame must be a start frame");
        finish(arrival, &err);
        return;
    }
    timer_stop(&arrival->timeout);
    frame_stream_pause(request->frames, true);
    buf_append(&arrival->start_frame, frame->data);
    charge_arguments(arrival);
    turn_take(&arrival->turn, &request->server->accounts, &request->account, read_start, arrival);
}

static void on_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the first message did not come within %d s",
              START_TIMEOUT_MS / 1000);
    finish(ctx, &err);
}

void arrival_start(const struct call *request, bool awaits_start, struct arrival **handle) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = finish};
    struct arrival *arrival = NEW(struct arrival);
    arrival->request = *request;
    arrival->handle = handle;
    if (handle)
        *handle = arrival;
    if (awaits_start) /* the stream may outlive it */
        arrival->request.peer = NULL;
    arrival->request.source = arrival->source = xstrdup(request->source);
    json_incref(request->args);
    DL_APPEND(request->server->arrivals, arrival);
    frame_stream_listen(request->frames, &events, arrival);
    if (request->usage) {
        request->usage->on_evicted = finish;
        request->usage->ctx = arrival;
        charge_arguments(arrival);
    }
    if (awaits_start)
        timer_start(&arrival->timeout, START_TIMEOUT_MS, on_timeout, arrival);
    else
        run(arrival);
}

void arrival_cancel(struct arrival *arrival, const struct error *err) {
    if (arrival)
        finish(arrival, err);
}

void arrivals_abort(struct server *server, const struct error *err) {
    while (server->arrivals)
        finish(server->arrivals, err);
    resumers_abort(server, err);
}
