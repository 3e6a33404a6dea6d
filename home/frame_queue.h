/* Copies of frames, in order. Starts zeroed, and holds memory only while it holds frames. */
#pragma once

#include "home/frame.h"

struct queued_frame {
    struct queued_frame *prev, *next;
    struct frame frame;
    uint64_t added_at_ms; /* only in an outbox */
    uint8_t bytes[];
};

struct frame_queue {
    struct queued_frame *first;
    size_t weight; /* for its owner to bound */
};

/* What a frame counts against a window. Tiny frames must not be free. */
static inline size_t frame_weight(const struct frame *frame) {
    return frame->data.len + 64;
}

void frame_queue_push(struct frame_queue *queue, const struct frame *frame);
/* Takes the first frame off the queue, to free; NULL if it is empty. */
struct queued_frame *frame_queue_pop(struct frame_queue *queue);
/* Drops everything before `offset`. */
void frame_queue_trim(struct frame_queue *queue, uint64_t offset);
void frame_queue_clear(struct frame_queue *queue);
