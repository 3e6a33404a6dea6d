#include "home/outbox.h"

#define FIRST_WINDOW_BYTES (256 * KIB)
#define GROWTH_FACTOR 4 /* in one round trip */
/* A frame is prompt within two round trips and this time, for which a busy peer may not run. */
#define SLACK_MS 4
#define MAX_ROUND_TRIP_MS 1000 /* a longer wait is not the path's */

static size_t window(const struct outbox *outbox) {
    return MIN(FIRST_WINDOW_BYTES + outbox->growth, outbox->max_window);
}

void outbox_add(struct outbox *outbox, struct frame *frame) {
    frame->offset = outbox->end;
    outbox->end += frame_units(frame);
    frame_queue_push(&outbox->unacknowledged, frame);
    outbox->unacknowledged.first->prev->added_at_ms = loop_now_ms();
    if (!outbox_window_left(outbox))
        outbox->filled_window = window(outbox);
}

void outbox_widen(struct outbox *outbox, uint64_t offered) {
    outbox->max_window = MAX(outbox->max_window, MIN(offered, WIDE_WINDOW_BYTES));
}

/* Takes the bytes that were just acknowledged, and how long the first of them took. */
static void follow_path(struct outbox *outbox, size_t bytes, uint64_t took_ms) {
    /* Where even the first window is late, the path may have become longer. */
    if (took_ms < outbox->round_trip_ms || (!outbox->growth && took_ms <= MAX_ROUND_TRIP_MS))
        outbox->round_trip_ms = took_ms;
    size_t most = MIN(GROWTH_FACTOR * outbox->filled_window, outbox->max_window);
    if (took_ms > 2 * outbox->round_trip_ms + SLACK_MS)
        outbox->growth -= MIN(outbox->growth, bytes / 2);
    else if (window(outbox) < most)
        outbox->growth += MIN((GROWTH_FACTOR - 1) * bytes, most - window(outbox));
}

void outbox_resend(const struct outbox *outbox, struct frame_stream *stream) {
    for (const struct queued_frame *each = outbox->unacknowledged.first; each; each = each->next)
        frame_stream_send(stream, &each->frame);
}

size_t outbox_window_left(const struct outbox *outbox) {
    return window(outbox) - MIN(window(outbox), outbox->unacknowledged.weight);
}

int outbox_acknowledge(struct outbox *outbox, uint64_t offset, struct error *err) {
    if (offset > outbox->end)
        return error_set(err, ERR_INVALID, "the peer acknowledged what was never sent");
    struct frame_queue *queue = &outbox->unacknowledged;
    if (!queue->first || offset <= queue->first->frame.offset)
        return 0;
    size_t before = queue->weight;
    uint64_t took_ms = loop_now_ms() - queue->first->added_at_ms + 1;
    frame_queue_trim(queue, offset);
    follow_path(outbox, before - queue->weight, took_ms);
    return 0;
}

void outbox_deinit(struct outbox *outbox) {
    frame_queue_clear(&outbox->unacknowledged);
}
