#include "home/frame_queue.h"

#include <utlist.h>

void frame_queue_push(struct frame_queue *queue, const struct frame *frame) {
    struct queued_frame *copy = xmalloc(sizeof(*copy) + frame->data.len);
    copy->frame = *frame;
    copy->frame.data.data = copy->bytes;
    if (frame->data.len)
        memcpy(copy->bytes, frame->data.data, frame->data.len);
    DL_APPEND(queue->first, copy);
    queue->weight += frame_weight(frame);
}

struct queued_frame *frame_queue_pop(struct frame_queue *queue) {
    struct queued_frame *first = queue->first;
    if (first) {
        DL_DELETE(queue->first, first);
        queue->weight -= frame_weight(&first->frame);
    }
    return first;
}

void frame_queue_trim(struct frame_queue *queue, uint64_t offset) {
    while (queue->first && queue->first->frame.offset < offset) {
        struct frame *frame = &queue->first->frame;
        uint64_t units = offset - frame->offset;
        if (units < frame_units(frame)) {
            frame_advance(frame, units);
            queue->weight -= units;
        } else {
            free(frame_queue_pop(queue));
        }
    }
}

void frame_queue_clear(struct frame_queue *queue) {
    while (queue->first)
        free(frame_queue_pop(queue));
}
