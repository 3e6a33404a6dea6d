/* One end of an exec stream, in frames, whatever dialect is spoken on its channel. */
#pragma once

#include "home/frame.h"
#include "net/channel.h"

/* Called from the loop, never from inside an operation. Any of them may close the stream. */
struct frame_stream_events {
    void (*on_frame)(void *ctx, const struct frame *frame);
    /* The peer has gone, or broke the rules. The owner closes the stream. */
    void (*on_end)(void *ctx, const struct error *err);
    /* Optional: what was queued has gone out. */
    void (*on_drained)(void *ctx);
};

struct frame_stream {
    const struct frame_stream_ops *ops;
    struct channel *channel;
    const struct frame_stream_events *events;
    void *ctx;
    size_t held_bytes;  /* sent, but not yet written to the channel */
    bool cannot_resume; /* the caller's dialect has no way to resume */
    bool paused, closed;
    size_t min_piece_bytes; /* optional: a part of a data frame waits for so much, or for its end */
};

/* Speaks orch.exec.v1 on the channel, which it takes. */
struct frame_stream *frame_stream_on_channel(struct channel *channel);

/* Directs the stream's events to a new owner, and ends a pause. */
void frame_stream_listen(struct frame_stream *stream, const struct frame_stream_events *events,
                         void *ctx);
void frame_stream_pause(struct frame_stream *stream, bool paused);
/* Queues the frame. Windows, not the stream, bound the queue. */
void frame_stream_send(struct frame_stream *stream, const struct frame *frame);
static inline size_t frame_stream_queued(const struct frame_stream *stream) {
    return stream->held_bytes + channel_queued(stream->channel);
}
void frame_stream_send_fields(struct frame_stream *stream, enum frame_type type,
                              const json_t *fields);
/* Releases the stream; no event follows. What is queued is still sent. Takes NULL. */
void frame_stream_close(struct frame_stream *stream);
/* Tells the peer why, then closes. */
void frame_stream_fail(struct frame_stream *stream, const struct error *err);

/* For dialects. */

struct frame_stream_ops {
    void (*send)(struct frame_stream *stream, const struct frame *frame);
    void (*pause_changed)(struct frame_stream *stream);
    /* Frees the stream with free_later. Its channel is already closed. */
    void (*release)(struct frame_stream *stream);
};

/* Parts of orch.exec.v1 on a channel, for dialects that add to it. The first is an on_data. */
size_t frame_stream_read(struct frame_stream *stream, struct frame_reader *reader,
                         struct span data);
void frame_stream_write(struct frame_stream *stream, const struct frame *frame);
void frame_stream_pause_channel(struct frame_stream *stream);

/* Channel events whose context is a stream. */
void frame_stream_on_channel_end(void *ctx, const struct error *err);
void frame_stream_on_channel_drained(void *ctx);
