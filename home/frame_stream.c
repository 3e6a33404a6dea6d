#include "home/frame_stream.h"

#include "net/budget.h"
#include "rpc/pack.h"

void frame_stream_listen(struct frame_stream *stream, const struct frame_stream_events *events,
                         void *ctx) {
    stream->events = events;
    stream->ctx = ctx;
    frame_stream_pause(stream, false);
}

void frame_stream_pause(struct frame_stream *stream, bool paused) {
    if (stream->paused == paused || stream->closed)
        return;
    stream->paused = paused;
    stream->ops->pause_changed(stream);
}

void frame_stream_send(struct frame_stream *stream, const struct frame *frame) {
    if (stream->closed)
        return;
    if (frame->type == FRAME_STARTED)
        usage_promote(stream->channel->usage);
    stream->ops->send(stream, frame);
}

void frame_stream_send_fields(struct frame_stream *stream, enum frame_type type,
                              const json_t *fields) {
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, fields);
    frame_stream_send(stream, &(struct frame){type, .data = buf_span(&bytes)});
}

void frame_stream_close(struct frame_stream *stream) {
    if (!stream || stream->closed)
        return;
    stream->closed = true;
    channel_close(stream->channel);
    stream->ops->release(stream);
}

void frame_stream_fail(struct frame_stream *stream, const struct error *err) {
    if (!stream)
        return;
    frame_stream_send(stream, &(struct frame){FRAME_ERROR, .code = err->code,
                                              .data = span_of_text(err->message)});
    frame_stream_close(stream);
}

void frame_stream_on_channel_end(void *ctx, const struct error *err) {
    struct frame_stream *stream = ctx;
    struct error closed;
    error_set(&closed, ERR_UNKNOWN_OUTCOME, "the peer closed the stream");
    stream->events->on_end(stream->ctx, err ? err : &closed);
}

void frame_stream_on_channel_drained(void *ctx) {
    struct frame_stream *stream = ctx;
    if (stream->events->on_drained)
        stream->events->on_drained(stream->ctx);
}
