/* Streams that speak orch.exec.v1. */
#include "stream/native.h"
#include "home/frame_stream.h"
#include "home/outbox.h"
#include "http/websocket.h"
#include "net/pair.h"
#include "rpc/call.h"

struct native_stream {
    struct frame_stream frames;
    struct frame_reader reader;
    bool awaits_rpc_ack;
    bool awaits_admission; /* on a WebSocket, and not let in yet */
};

static size_t on_data(void *ctx, struct span data) {
    struct native_stream *native = ctx;
    struct frame_stream *frames = &native->frames;
    if (!native->awaits_rpc_ack)
        return frame_stream_read(frames, &native->reader, data);
    struct error err;
    ssize_t used = rpc_read_stream_ack(data, &err);
    native->awaits_rpc_ack = !used;
    if (used >= 0)
        return (size_t)used;
    frames->events->on_frame(frames->ctx, &(struct frame){FRAME_ERROR, .code = err.code,
                                                          .data = span_of_text(err.message)});
    if (!frames->closed)
        frames->events->on_end(frames->ctx, &err);
    return 0;
}

static void native_send(struct frame_stream *frames, const struct frame *frame) {
    struct native_stream *native = CONTAINER_OF(frames, struct native_stream, frames);
    /* After a normal close, a refused caller could hold the connection as long as a slow reader
     * may. */
    if (native->awaits_admission && frame->type == FRAME_ERROR)
        websocket_set_close_reason(frames->channel, WEBSOCKET_POLICY, "");
    native->awaits_admission &= frame->type != FRAME_STARTED;
    frame_stream_write(frames, frame);
}

static void native_release(struct frame_stream *frames) {
    free_later(frames);
}

static struct native_stream *native_new(struct channel *channel) {
    static const struct frame_stream_ops ops = {native_send, frame_stream_pause_channel,
                                                native_release};
    static const struct channel_events events = {.on_data = on_data,
                                                 .on_end = frame_stream_on_channel_end,
                                                 .on_drained = frame_stream_on_channel_drained};
    struct native_stream *native = NEW(struct native_stream);
    native->frames = (struct frame_stream){.ops = &ops, .channel = channel};
    channel_listen(channel, &events, native);
    return native;
}

struct frame_stream *frame_stream_on_websocket(struct channel *websocket) {
    struct native_stream *native = native_new(websocket);
    native->awaits_admission = true;
    return &native->frames;
}

struct frame_stream *frame_stream_on_rpc_stream(struct channel *stream) {
    yamux_widen(stream, STREAM_CREDIT_BYTES);
    return &native_new(stream)->frames;
}

void frame_stream_pair(struct frame_stream *ends[2]) {
    struct channel *channels[2];
    channel_pair(channels);
    for (size_t i = 0; i < 2; i++)
        ends[i] = frame_stream_on_channel(channels[i]);
}

struct frame_stream *frame_stream_call(struct rpc_peer *peer, const char *method,
                                       const json_t *args) {
    struct frame_stream *frames = frame_stream_on_rpc_stream(rpc_open_stream(peer, method, args));
    CONTAINER_OF(frames, struct native_stream, frames)->awaits_rpc_ack = true;
    return frames;
}
