/* Relays frames between a caller and the next agent on the way to its session. */
#pragma once

#include "home/frame_stream.h"

/* Starts zeroed. */
struct bridges {
    struct bridge *first;
    uint64_t count, bytes_in, bytes_out;
};

/* `refusal` is the error that came in place of a started frame, or NULL. */
typedef void bridge_ended_fn(void *ctx, const struct error *refusal);
/* Must not end the bridge. */
typedef void bridge_tap_fn(void *ctx, const struct frame *frame, bool is_from_caller);

/* Gets the exit or the error that ends a started stream, and may change it. With false, the frame
 * waits for bridge_release. Must not end the bridge. */
typedef bool bridge_gate_fn(void *ctx, struct frame *last);

/* Takes both streams. `far_end` names the other agent in errors. The bridge ends by itself, so keep
 * the result only with bridge_watch. */
struct bridge *bridge_start(struct bridges *all, struct frame_stream *caller,
                            struct frame_stream *upstream, const char *far_end);
/* `ended` is called however the bridge ends, also from inside the two functions below. */
void bridge_watch(struct bridge *bridge, bridge_ended_fn *ended, void *ctx);
/* Shows each relayed frame to the watcher, until that changes. */
void bridge_tap(struct bridge *bridge, bridge_tap_fn *tap);
/* Likewise, lets it judge the last frame. */
void bridge_gate(struct bridge *bridge, bridge_gate_fn *gate);
/* Shows the gate a waiting frame again, which may end the bridge. */
void bridge_release(struct bridge *bridge);
/* Sends the caller a notice, and takes its map. */
void bridge_notify(struct bridge *bridge, json_t *notice);
/* Both tell the callers why. */
void bridge_cut(struct bridge *bridge, const struct error *err);
void bridges_abort(struct bridges *all, const struct error *err);
/* A suspended bridge passes nothing in either direction. */
void bridge_suspend(struct bridge *bridge, bool is_suspended);
