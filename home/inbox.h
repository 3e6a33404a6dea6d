/* The receiving end of one direction: drops duplicates, queues what the consumer cannot take yet,
 * and acknowledges what was consumed. */
#pragma once

#include "base/loop.h"
#include "home/frame_queue.h"

/* Called from inside the functions below. Neither may release the inbox. */
struct inbox_events {
    /* Returns how many of the frame's units it took. */
    size_t (*consume)(void *ctx, const struct frame *frame);
    void (*send)(void *ctx, const struct frame *ack);
};

/* Set `events` and `ctx`; zero the rest. */
struct inbox {
    const struct inbox_events *events;
    void *ctx;
    struct frame_queue waiting;
    uint64_t received, consumed;
    size_t unacknowledged_weight;
    size_t ack_spacing; /* optional: more bytes between acknowledgements, if the window is large */
    bool is_wide;       /* optional: the peer was offered WIDE_WINDOW_BYTES */
    struct timer ack_delay;
    uint64_t delayed_since_ms;
};

/* For data, end and exit frames. Fails if the peer left a gap or ignored the window. */
MUST_USE int inbox_receive(struct inbox *inbox, const struct frame *frame, struct error *err);
/* For a gap frame: gives up all before `offset`. */
void inbox_skip(struct inbox *inbox, uint64_t offset);
/* The consumer can take more. */
void inbox_retry(struct inbox *inbox);
/* A frame is leaving for the peer: an acknowledgement that is half due goes in the same write, so
 * that it wakes nobody on the way by itself. */
void inbox_piggyback(struct inbox *inbox);
void inbox_deinit(struct inbox *inbox);
