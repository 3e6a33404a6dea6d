#include "stream/bridge.h"

#include <utlist.h>

#include "stream/outbox.h"

/* Only a peer that ignores its window gets this far ahead. */
#define MAX_QUEUED_BYTES (2 * PIPE_WINDOW_BYTES)

struct bridge {
    struct bridges *all;
    struct bridge *prev, *next;
    struct port *caller, *upstream;
    char *far_end;
    bool has_exited;
};

/* `err` may be NULL. */
static void finish(struct bridge *bridge, const struct error *err) {
    if (err)
        port_fail(bridge->caller, err);
    else
        port_close(bridge->caller);
    port_close(bridge->upstream);
    DL_DELETE(bridge->all->first, bridge);
    free(bridge->far_end);
    free_later(bridge);
}

static void relay(struct port *from, struct port *to, const struct frame *frame) {
    port_send(to, frame);
    if (channel_queued(to->channel) > MAX_QUEUED_BYTES)
        port_pause(from, true);
}

static void on_caller_frame(void *ctx, const struct frame *frame) {
    struct bridge *bridge = ctx;
    relay(bridge->caller, bridge->upstream, frame);
}

static void on_upstream_frame(void *ctx, const struct frame *frame) {
    struct bridge *bridge = ctx;
    bridge->has_exited |= frame->type == FRAME_EXIT;
    relay(bridge->upstream, bridge->caller, frame);
    if (frame->type == FRAME_ERROR)
        finish(bridge, NULL);
}

static void on_caller_end(void *ctx, const struct error *err) {
    finish(ctx, err);
}

static void on_upstream_end(void *ctx, const struct error *cause) {
    struct bridge *bridge = ctx;
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "lost the connection to %s: %s", bridge->far_end,
              cause->message);
    finish(bridge, bridge->has_exited ? NULL : &err);
}

static void on_caller_drained(void *ctx) {
    port_pause(((struct bridge *)ctx)->upstream, false);
}

static void on_upstream_drained(void *ctx) {
    port_pause(((struct bridge *)ctx)->caller, false);
}

void bridge_start(struct bridges *all, struct port *caller, struct port *upstream,
                  const char *far_end) {
    static const struct port_events caller_events = {on_caller_frame, on_caller_end,
                                                     on_caller_drained};
    static const struct port_events upstream_events = {on_upstream_frame, on_upstream_end,
                                                       on_upstream_drained};
    struct bridge *bridge = NEW(struct bridge);
    *bridge = (struct bridge){
        .all = all, .caller = caller, .upstream = upstream, .far_end = xstrdup(far_end)};
    DL_APPEND(all->first, bridge);
    port_listen(caller, &caller_events, bridge);
    port_listen(upstream, &upstream_events, bridge);
}

void bridges_abort(struct bridges *all, const struct error *err) {
    while (all->first)
        finish(all->first, all->first->has_exited ? NULL : err);
}
