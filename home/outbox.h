/* The sending end of one direction: numbers frames, and keeps them until they are acknowledged.
 * Its window follows the path: it grows while frames are acknowledged promptly, and shrinks while
 * they wait, be it for a link or for a reader. */
#pragma once

#include "home/frame_queue.h"
#include "home/frame_stream.h"

/* Small, so that a slow terminal has shown all output in flight within a moment of Ctrl-C. */
#define TERMINAL_WINDOW_BYTES (32 * KIB)
#define PIPE_WINDOW_BYTES (4 * MIB)
/* For a long path, if the receiver offers it. */
#define WIDE_WINDOW_BYTES (14 * MIB)
/* In a home with little memory, every other window starts at this. */
#define SMALL_WINDOW_BYTES (16 * KIB)
/* More than a window can ever hold, so that a resize or a signal never waits for credit. */
#define STREAM_CREDIT_BYTES (WIDE_WINDOW_BYTES + 2 * MIB)

/* Set `max_window`; zero the rest. */
struct outbox {
    size_t max_window;
    struct frame_queue unacknowledged;
    uint64_t end;           /* the next frame's offset */
    size_t growth;          /* of the window, beyond its first size */
    size_t filled_window;   /* the last that was filled */
    uint64_t round_trip_ms; /* with no queue, rounded up; 0 if unknown */
};

/* Sets the frame's offset and stores a copy. The caller sends the frame, and stops adding frames
 * when the window is full. */
void outbox_add(struct outbox *outbox, struct frame *frame);
/* Sends all that is unacknowledged, on a new stream. */
void outbox_resend(const struct outbox *outbox, struct frame_stream *stream);
/* Lets the window grow to what the receiver has offered, up to WIDE_WINDOW_BYTES. */
void outbox_widen(struct outbox *outbox, uint64_t offered);
size_t outbox_window_left(const struct outbox *outbox);
MUST_USE int outbox_acknowledge(struct outbox *outbox, uint64_t offset, struct error *err);
void outbox_deinit(struct outbox *outbox);

static inline bool outbox_is_empty(const struct outbox *outbox) {
    return !outbox->unacknowledged.first;
}
