#include "node/sessions/home_server.h"

#include "base/text.h"
#include "mux/yamux.h"
#include "node/sessions/protocol.h"
#include "stream/native.h"

#define MAX_WIDE_PIPES 16 /* each can hold 20 MiB more than another pipe */

static void disconnect(struct home_server *server) {
    frame_stream_close(TAKE(server->control));
    if (server->agent)
        yamux_close(TAKE(server->agent));
}

void home_server_close(struct home_server *server, const char *cause) {
    struct error why;
    error_set(&why, ERR_FAILED, "%s", cause);
    home_abort(&server->home, &why);
    if (server->control)
        control_send(server->control, CONTROL_GOODBYE, NULL);
    disconnect(server);
}

static void on_control(void *ctx, const struct frame *frame) {
    struct home_server *server = ctx;
    struct sessions *sessions = &server->home.sessions;
    json_auto_t *notice = control_read(frame);
    const char *kind = json_text_at(notice, "Kind");
    if (text_equal(kind, CONTROL_LIST)) {
        control_send(server->control, CONTROL_SESSIONS,
                     json_pack("{so}", "IDs", sessions_ids(sessions)));
    } else if (text_equal(kind, CONTROL_ALLOC_ENDED) && server->events) {
        server->events->on_alloc_ended(server->ctx, json_text_at(notice, "AllocID"));
    } else if (text_equal(kind, CONTROL_TASK_ENDED) && server->events) {
        server->events->on_task_ended(server->ctx, json_text_at(notice, "AllocID"),
                                      json_text_at(notice, "Task"));
    } else if (text_equal(kind, CONTROL_ABORT)) {
        home_server_close(server, json_text_at(notice, "Cause"));
        if (server->events)
            server->events->on_aborted(server->ctx);
    }
}

static void on_agent_gone(void *ctx, const struct error *err) {
    struct home_server *server = ctx;
    disconnect(server);
    if (server->events)
        server->events->on_disconnected(server->ctx);
}

static void on_stream(void *ctx, struct channel *channel) {
    static const struct frame_stream_events control_events = {.on_frame = on_control,
                                                              .on_end = on_agent_gone};
    struct home_server *server = ctx;
    struct frame_stream *stream = frame_stream_on_rpc_stream(channel);
    if (server->control)
        home_serve(&server->home, stream);
    else
        frame_stream_listen(server->control = stream, &control_events, server);
}

void home_server_connect(struct home_server *server, struct channel *transport) {
    static const struct yamux_events events = {on_stream, on_agent_gone};
    server->home.sessions.wide_pipes_left = MAX_WIDE_PIPES;
    server->agent = yamux_new(transport, false, &events, server);
}
