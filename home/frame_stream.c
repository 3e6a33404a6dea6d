#include "home/frame_stream.h"

#include "net/budget.h"
#include "rpc/pack.h"

void frame_stream_listen(struct frame_stream *frames, const struct frame_stream_events *events,
                         void *ctx) {
    frames->events = events;
    frames->ctx = ctx;
    frame_stream_pause(frames, false);
}

void frame_stream_pause(struct frame_stream *frames, bool paused) {
    if (frames->paused == paused || frames->closed)
        return;
    frames->paused = paused;
    frames->ops->pause_changed(frames);
}

void frame_stream_send(struct frame_stream *frames, const struct frame *frame) {
    if (frames->closed)
        return;
    if (frame->type == FRAME_STARTED)
        usage_promote(frames->channel->usage);
    frames->ops->send(frames, frame);
}

void frame_stream_send_fields(struct frame_stream *frames, enum frame_type type,
                              const json_t *fields) {
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, fields);
    frame_stream_send(frames, &(struct frame){type, .data = buf_span(&bytes)});
}

void frame_stream_close(struct frame_stream *frames) {
    if (!frames || frames->closed)
        return;
    frames->closed = true;
    channel_close(frames->channel);
    frames->ops->release(frames);
}

void frame_stream_fail(struct frame_stream *frames, const struct error *err) {
    if (!frames)
        return;
    frame_stream_send(frames, &(struct frame){FRAME_ERROR, .code = err->code,
                                              .data = span_of_text(err->message)});
    frame_stream_close(frames);
}

void frame_stream_on_channel_end(void *ctx, const struct error *err) {
    struct frame_stream *frames = ctx;
    struct error closed;
    error_set(&closed, ERR_UNKNOWN_OUTCOME, "the peer closed the stream");
    frames->events->on_end(frames->ctx, err ? err : &closed);
}

void frame_stream_on_channel_drained(void *ctx) {
    struct frame_stream *frames = ctx;
    if (frames->events->on_drained)
        frames->events->on_drained(frames->ctx);
}
