#include "stream/bridge.h"

#include <utlist.h>

#include "base/record.h"
#include "home/frame_queue.h"
#include "home/outbox.h"
#include "mux/yamux.h"
#include "net/budget.h"

/* Only a peer that ignores its window gets this far ahead. */
#define MAX_QUEUED_BYTES (WIDE_WINDOW_BYTES + MIB)
/* A link with a terminal cuts a pipe into as little as 2 KiB, and a browser pays for each message.
 * With much more, a caller behind a very slow link would take the wait for silence. */
#define MIN_PIECE_BYTES (16 * KIB)

struct bridge {
    struct bridges *all;
    struct bridge *prev, *next;
    struct frame_stream *caller, *upstream;
    char *far_end;
    bridge_ended_fn *ended;
    bridge_tap_fn *tap;
    bridge_gate_fn *gate;
    void *ctx;
    struct frame_queue held; /* the last frame, while the gate is shut */
    bool has_upstream_ended; /* meanwhile */
    bool has_started, has_exited, is_suspended;
};

/* `err` may be NULL. */
void bridge_cut(struct bridge *bridge, const struct error *err) {
    if (err && !bridge->has_exited) {
        struct error reported = *err;
        if (reported.code == ERR_UNAVAILABLE) /* the request has left, so it may have been done */
            reported.code = ERR_UNKNOWN_OUTCOME;
        frame_stream_fail(bridge->caller, &reported);
    } else {
        frame_stream_close(bridge->caller);
    }
    frame_stream_close(bridge->upstream);
    DL_DELETE(bridge->all->first, bridge);
    free(bridge->far_end);
    frame_queue_clear(&bridge->held);
    bridge->all->count--;
    free_later(bridge);
    if (bridge->ended)
        bridge->ended(bridge->ctx, NULL);
}

static void relay(struct frame_stream *from, struct frame_stream *to, const struct frame *frame) {
    frame_stream_send(to, frame);
    if (frame_stream_queued(to) > MAX_QUEUED_BYTES)
        frame_stream_pause(from, true);
}

/* What waits on the upstream link is the caller's too. A paused stream fills up to its credit. */
static void charge_caller(const struct bridge *bridge) {
    const struct frame_stream *upstream = bridge->upstream;
    usage_hold(bridge->caller->channel->usage, HELD_BY_RELAY,
               frame_stream_queued(upstream) +
                   (upstream->paused && !bridge->is_suspended ? STREAM_CREDIT_BYTES : 0));
}

static void show(const struct bridge *bridge, const struct frame *frame, bool is_from_caller) {
    if (bridge->tap)
        bridge->tap(bridge->ctx, frame, is_from_caller);
}

static void on_caller_frame(void *ctx, const struct frame *frame) {
    struct bridge *bridge = ctx;
    if (bridge->has_upstream_ended)
        return;
    bridge->all->bytes_in += frame->type == FRAME_DATA ? frame->data.len : 0;
    show(bridge, frame, true);
    relay(bridge->caller, bridge->upstream, frame);
    charge_caller(bridge);
}

static void read_started(const struct bridge *bridge, const struct frame *started) {
    struct error ignored;
    json_auto_t *fields = frame_fields(started, &ignored);
    if (!json_bool_at(fields, "Tty")) {
        bridge->upstream->min_piece_bytes = MAX(bridge->upstream->min_piece_bytes, MIN_PIECE_BYTES);
        return;
    }
    yamux_set_terminal(bridge->caller->channel);
    yamux_set_terminal(bridge->upstream->channel);
}

static void pass_to_caller(struct bridge *bridge, const struct frame *frame) {
    if (frame->type == FRAME_STARTED && !bridge->has_started)
        read_started(bridge, frame);
    bridge->all->bytes_out += frame->type == FRAME_DATA ? frame->data.len : 0;
    bridge->has_started |= frame->type == FRAME_STARTED;
    bridge->has_exited |= frame->type == FRAME_EXIT;
    show(bridge, frame, false);
    relay(bridge->upstream, bridge->caller, frame);
    charge_caller(bridge);
    if (frame->type != FRAME_ERROR && !bridge->has_upstream_ended)
        return;
    struct error refusal;
    frame_error(frame, &refusal);
    bridge_ended_fn *refused = bridge->has_started ? NULL : TAKE(bridge->ended);
    bridge_cut(bridge, NULL);
    if (refused)
        refused(bridge->ctx, &refusal);
}

static void on_upstream_frame(void *ctx, const struct frame *frame) {
    struct bridge *bridge = ctx;
    if (bridge->held.first)
        return;
    struct frame passed = *frame;
    bool is_last = bridge->has_started && (frame->type == FRAME_EXIT || frame->type == FRAME_ERROR);
    if (is_last && bridge->gate && !bridge->gate(bridge->ctx, &passed))
        frame_queue_push(&bridge->held, frame);
    else
        pass_to_caller(bridge, &passed);
}

void bridge_release(struct bridge *bridge) {
    AUTO_FREE struct queued_frame *last = frame_queue_pop(&bridge->held);
    if (last)
        on_upstream_frame(bridge, &last->frame);
}

void bridge_notify(struct bridge *bridge, json_t *notice) {
    json_auto_t *fields = notice;
    frame_stream_send_fields(bridge->caller, FRAME_NOTICE, fields);
}

static void on_caller_end(void *ctx, const struct error *err) {
    bridge_cut(ctx, err);
}

static void on_upstream_end(void *ctx, const struct error *cause) {
    struct bridge *bridge = ctx;
    if ((bridge->has_upstream_ended = bridge->held.first))
        return;
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "lost the connection to %s: %s", bridge->far_end,
              cause->message);
    bridge_cut(bridge, &err);
}

static void on_caller_drained(void *ctx) {
    struct bridge *bridge = ctx;
    frame_stream_pause(bridge->upstream, bridge->is_suspended);
    charge_caller(ctx);
}

static void on_upstream_drained(void *ctx) {
    struct bridge *bridge = ctx;
    frame_stream_pause(bridge->caller, bridge->is_suspended);
    charge_caller(ctx);
}

struct bridge *bridge_start(struct bridges *all, struct frame_stream *caller,
                            struct frame_stream *upstream, const char *far_end) {
    static const struct frame_stream_events caller_events = {on_caller_frame, on_caller_end,
                                                             on_caller_drained};
    static const struct frame_stream_events upstream_events = {on_upstream_frame, on_upstream_end,
                                                               on_upstream_drained};
    struct bridge *bridge = NEW(struct bridge);
    *bridge = (struct bridge){
        .all = all, .caller = caller, .upstream = upstream, .far_end = xstrdup(far_end)};
    DL_APPEND(all->first, bridge);
    frame_stream_listen(caller, &caller_events, bridge);
    frame_stream_listen(upstream, &upstream_events, bridge);
    all->count++;
    return bridge;
}

void bridge_suspend(struct bridge *bridge, bool is_suspended) {
    if (bridge->is_suspended == is_suspended)
        return;
    bridge->is_suspended = is_suspended;
    frame_stream_pause(bridge->caller, is_suspended);
    frame_stream_pause(bridge->upstream, is_suspended);
}

void bridge_watch(struct bridge *bridge, bridge_ended_fn *ended, void *ctx) {
    bridge->ended = ended;
    bridge->tap = NULL;
    bridge->gate = NULL;
    bridge->ctx = ctx;
}

void bridge_tap(struct bridge *bridge, bridge_tap_fn *tap) {
    bridge->tap = tap;
}

void bridge_gate(struct bridge *bridge, bridge_gate_fn *gate) {
    bridge->gate = gate;
}

void bridges_abort(struct bridges *all, const struct error *err) {
    while (all->first)
        bridge_cut(all->first, err);
}
