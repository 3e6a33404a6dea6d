#include "cli/forward/tunnel.h"

#include "base/loop.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/exec/caller.h"

#define DRAIN_TIMEOUT_MS 60000

struct tunnel {
    struct caller *caller;
    struct source *multiplexer;
    const struct tunnel_events *events;
    void *ctx;
    bool has_started;
    callback_fn *on_drained; /* set while it drains */
    struct timer deadline;
};

void tunnel_close(struct tunnel *tunnel) {
    caller_control(tunnel->caller, &(struct frame){.type = FRAME_HANGUP});
    caller_free(tunnel->caller);
    tunnel->multiplexer->ops->close(tunnel->multiplexer);
    timer_stop(&tunnel->deadline);
    free_later(tunnel);
}

static void finish(void *ctx, const struct error *cause) {
    struct tunnel *tunnel = ctx;
    struct error err = *cause;
    tunnel_close(tunnel);
    if (tunnel->on_drained)
        tunnel->on_drained(tunnel->ctx);
    else
        tunnel->events->on_ended(tunnel->ctx, tunnel->has_started, &err);
}

static void on_not_drained(void *ctx) {
    struct error err = {ERR_UNKNOWN_OUTCOME,
                        "the task may not have taken a connection's last bytes"};
    print_problem("%s", err.message);
    finish(ctx, &err);
}

static void on_local_exit(void *ctx, struct exit_status status) {
    caller_end_input(((struct tunnel *)ctx)->caller);
}

void tunnel_drain(struct tunnel *tunnel, callback_fn *done, void *ctx) {
    tunnel->on_drained = done;
    tunnel->ctx = ctx;
    timer_start(&tunnel->deadline, DRAIN_TIMEOUT_MS, on_not_drained, tunnel);
    tunnel->multiplexer->ops->end_input(tunnel->multiplexer);
}

bool tunnel_is_idle(const struct tunnel *tunnel) {
    return multiplexer_is_idle(tunnel->multiplexer);
}

static void update_backpressure(void *ctx) {
    struct tunnel *tunnel = ctx;
    tunnel->multiplexer->ops->pause(tunnel->multiplexer, !caller_input_window(tunnel->caller));
}

static void on_started(void *ctx, const json_t *fields) {
    struct tunnel *tunnel = ctx;
    tunnel->has_started = true;
    if (!tunnel->on_drained)
        tunnel->events->on_started(tunnel->ctx, fields);
    update_backpressure(tunnel);
}

static size_t on_remote_output(void *ctx, const struct frame *frame) {
    struct source *multiplexer = ((struct tunnel *)ctx)->multiplexer;
    return frame->type == FRAME_DATA ? multiplexer->ops->write(multiplexer, frame->data)
                                     : frame_units(frame);
}

static void on_remote_finished(void *ctx, int status, const struct error *err) {
    struct error ended;
    error_set(&ended, ERR_FAILED, "the session was ended on the task's side");
    finish(ctx, err ? err : &ended);
}

static void on_local_output(void *ctx, enum stream_id stream, struct span data) {
    caller_write(((struct tunnel *)ctx)->caller, data);
    update_backpressure(ctx);
}

static void on_problem(const char *port, const char *cause) {
    AUTO_FREE char *safe = text_printable(cause);
    print_problem("port %s: %s", port, safe);
}

struct tunnel *tunnel_open(const struct api *api, const json_t *start,
                           const struct tunnel_events *events, void *ctx) {
    static const struct caller_events remote_events = {
        update_backpressure, on_started, on_remote_output, .on_finished = on_remote_finished};
    /* A multiplexer takes all its input, and exits only when it is told to. */
    static const struct source_events local_events = {on_local_output, .on_exit = on_local_exit,
                                                      .on_failure = finish};
    struct tunnel *tunnel = NEW(struct tunnel);
    *tunnel = (struct tunnel){caller_start(api, start, true, &remote_events, tunnel),
                              events->acceptor.accept
                                  ? multiplexer_accept(&events->acceptor, ctx, on_problem)
                                  : multiplexer_new(on_problem),
                              events, .ctx = ctx};
    tunnel->multiplexer->events = &local_events;
    tunnel->multiplexer->ctx = tunnel;
    update_backpressure(tunnel);
    return tunnel;
}

void tunnel_connect(struct tunnel *tunnel, const char *port, struct source *local) {
    multiplexer_connect(tunnel->multiplexer, port, local);
}
