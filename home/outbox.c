#include "home/outbox.h"

#define FIRST_WINDOW_BYTES (256 * KIB)

static size_t window(const struct outbox *outbox) {
    return MIN(FIRST_WINDOW_BYTES << outbox->doublings, outbox->max_window);
}

void outbox_add(struct outbox *outbox, struct frame *frame) {
    frame->offset = outbox->end;
    outbox->end += frame_units(frame);
    frame_queue_push(&outbox->unacknowledged, frame);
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
    if (!outbox_window_left(outbox) && window(outbox) < outbox->max_window)
        outbox->doublings++;
    frame_queue_trim(&outbox->unacknowledged, offset);
    return 0;
}

void outbox_deinit(struct outbox *outbox) {
    frame_queue_clear(&outbox->unacknowledged);
}
