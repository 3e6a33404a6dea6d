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

size_t frame_stream_read(struct frame_stream *stream, struct frame_reader *reader,
                         struct span data) {
    struct frame frame;
    struct error err;
    if (data.len < MIN(reader->left, stream->min_piece_bytes))
        return 0;
    ssize_t used = frame_read(reader, data, &frame, &err);
    if (used < 0)
        stream->events->on_end(stream->ctx, &err);
    else if (frame.type)
        stream->events->on_frame(stream->ctx, &frame);
    return (size_t)MAX(used, 0);
}

void frame_stream_write(struct frame_stream *stream, const struct frame *frame) {
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    struct span parts[] = {span_of(head, frame_write_head(frame, head)), frame->data};
    channel_write_parts(stream->channel, parts, frame->data.len ? 2 : 1);
}

void frame_stream_pause_channel(struct frame_stream *stream) {
    channel_pause(stream->channel, stream->paused);
}

struct plain_stream {
    struct frame_stream frames;
    struct frame_reader reader;
};

static size_t on_plain_data(void *ctx, struct span data) {
    struct plain_stream *plain = ctx;
    return frame_stream_read(&plain->frames, &plain->reader, data);
}

static void plain_release(struct frame_stream *stream) {
    free_later(stream);
}

struct frame_stream *frame_stream_on_channel(struct channel *channel) {
    static const struct frame_stream_ops ops = {frame_stream_write, frame_stream_pause_channel,
                                                plain_release};
    static const struct channel_events events = {.on_data = on_plain_data,
                                                 .on_end = frame_stream_on_channel_end,
                                                 .on_drained = frame_stream_on_channel_drained};
    struct plain_stream *plain = NEW(struct plain_stream);
    plain->frames = (struct frame_stream){.ops = &ops, .channel = channel};
    channel_listen(channel, &events, plain);
    return &plain->frames;
}
