/* Ports that speak orch.exec.v1. */
#include "http/websocket.h"
#include "mux/pair.h"
#include "rpc/call.h"
#include "stream/outbox.h"
#include "stream/port.h"

struct native_port {
    struct port port;
    struct frame_reader reader;
    bool awaits_rpc_ack;
    bool is_stranger; /* on a WebSocket, and not let in yet */
};

static size_t on_data(void *ctx, struct span data) {
    struct native_port *native = ctx;
    struct port *port = &native->port;
    struct frame frame = {0};
    struct error err;
    ssize_t used;
    if (native->awaits_rpc_ack) {
        used = rpc_read_stream_ack(data, &err);
        native->awaits_rpc_ack = !used;
        if (used < 0)
            frame =
                (struct frame){FRAME_ERROR, .code = err.code, .data = span_of_text(err.message)};
    } else {
        used = frame_read(&native->reader, data, &frame, &err);
    }
    if (frame.type)
        port->events->on_frame(port->ctx, &frame);
    if (used < 0 && !port->closed)
        port->events->on_end(port->ctx, &err);
    return (size_t)MAX(used, 0);
}

static void native_send(struct port *port, const struct frame *frame) {
    struct native_port *native = CONTAINER_OF(port, struct native_port, port);
    /* After a normal close, it could hold the connection for as long as a slow reader may. */
    if (native->is_stranger && frame->type == FRAME_ERROR)
        websocket_set_close_reason(port->channel, WEBSOCKET_POLICY, "");
    native->is_stranger &= frame->type != FRAME_STARTED;
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    struct span parts[] = {span_of(head, frame_write_head(frame, head)), frame->data};
    channel_write_parts(port->channel, parts, frame->data.len ? 2 : 1);
}

static void native_pause_changed(struct port *port) {
    channel_pause(port->channel, port->paused);
}

static void native_release(struct port *port) {
    free_later(port);
}

static struct native_port *native_new(struct channel *channel) {
    static const struct port_ops ops = {native_send, native_pause_changed, native_release};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = port_on_channel_end, .on_drained = port_on_channel_drained};
    struct native_port *native = NEW(struct native_port);
    native->port = (struct port){.ops = &ops, .channel = channel};
    channel_listen(channel, &events, native);
    return native;
}

struct port *port_on_websocket(struct channel *websocket) {
    struct native_port *native = native_new(websocket);
    native->is_stranger = true;
    return &native->port;
}

struct port *port_on_rpc_stream(struct channel *stream) {
    yamux_widen(stream, STREAM_CREDIT_BYTES);
    return &native_new(stream)->port;
}

void port_pair(struct port *ends[2]) {
    struct channel *channels[2];
    channel_pair(channels);
    for (size_t i = 0; i < 2; i++)
        ends[i] = &native_new(channels[i])->port;
}

struct port *port_call(struct rpc_peer *peer, const char *method, const json_t *args) {
    struct port *port = port_on_rpc_stream(rpc_open_stream(peer, method, args));
    CONTAINER_OF(port, struct native_port, port)->awaits_rpc_ack = true;
    return port;
}
