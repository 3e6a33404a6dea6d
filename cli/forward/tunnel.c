#include "cli/forward/tunnel.h"

#include "base/loop.h"
#include "cli/exec/caller.h"

struct tunnel {
    struct caller *caller;
    struct source *local; /* NULL once both its directions have ended */
    const struct tunnel_events *events;
    void *ctx;
    bool has_started;
};

static void close_local(struct tunnel *tunnel) {
    struct source *local = TAKE(tunnel->local);
    if (local)
        local->ops->close(local);
}

void tunnel_close(struct tunnel *tunnel) {
    caller_control(tunnel->caller, &(struct frame){.type = FRAME_HANGUP});
    caller_free(tunnel->caller);
    close_local(tunnel);
    free_later(tunnel);
}

static void finish(struct tunnel *tunnel, const struct error *cause) {
    struct error err = cause ? *cause : (struct error){0};
    tunnel_close(tunnel);
    tunnel->events->on_ended(tunnel->ctx, tunnel, tunnel->has_started, cause ? &err : NULL);
}

static void follow_room(void *ctx) {
    struct tunnel *tunnel = ctx;
    if (tunnel->local)
        tunnel->local->ops->pause(tunnel->local, !caller_room(tunnel->caller));
}

static void on_started(void *ctx, const json_t *fields) {
    struct tunnel *tunnel = ctx;
    tunnel->has_started = true;
    tunnel->events->on_started(tunnel->ctx, fields);
    follow_room(tunnel);
}

static size_t on_remote_output(void *ctx, const struct frame *frame) {
    struct source *local = ((struct tunnel *)ctx)->local;
    if (local && frame->type == FRAME_DATA)
        return local->ops->write(local, frame->data);
    if (local)
        local->ops->end_input(local);
    return frame_units(frame);
}

static void on_remote_finished(void *ctx, int status, const struct error *err) {
    finish(ctx, err);
}

static void on_local_output(void *ctx, enum stream_id stream, struct span data) {
    caller_write(((struct tunnel *)ctx)->caller, data);
    follow_room(ctx);
}

static void on_local_end(void *ctx, enum stream_id stream) {
    caller_end_input(((struct tunnel *)ctx)->caller);
}

static void on_local_writable(void *ctx) {
    caller_retry(((struct tunnel *)ctx)->caller);
}

static void on_local_exit(void *ctx, struct exit_status status) {
    close_local(ctx);
}

static void on_local_failure(void *ctx, const struct error *err) {
    finish(ctx, NULL);
}

struct tunnel *tunnel_open(const struct api *api, const json_t *start, struct source *local,
                           const struct tunnel_events *events, void *ctx) {
    static const struct caller_events remote_events = {follow_room, on_started, on_remote_output,
                                                       .on_finished = on_remote_finished};
    static const struct source_events local_events = {
        on_local_output, on_local_end, on_local_writable, on_local_exit, on_local_failure};
    struct tunnel *tunnel = NEW(struct tunnel);
    *tunnel = (struct tunnel){caller_start(api, start, true, &remote_events, tunnel), local, events,
                              .ctx = ctx};
    if (local) {
        local->events = &local_events;
        local->ctx = tunnel;
    }
    follow_room(tunnel);
    return tunnel;
}
