#include "home/inbox.h"

#include "home/outbox.h"

/* Beyond the window, because frames that were split on their way weigh more. */
#define EXCESS_BYTES (2 * PIPE_WINDOW_BYTES)
/* A keystroke's echo should not have to wait behind its acknowledgement. */
#define ACK_DELAY_MS 50
#define ACK_AT_ONCE_BYTES (TERMINAL_WINDOW_BYTES / 4)

static void acknowledge(void *ctx) {
    struct inbox *inbox = ctx;
    timer_stop(&inbox->ack_delay);
    inbox->unacknowledged_weight = 0;
    inbox->events->send(inbox->ctx, &(struct frame){FRAME_ACK, .offset = inbox->consumed});
}

static size_t due_weight(const struct inbox *inbox) {
    return MAX(ACK_AT_ONCE_BYTES, inbox->ack_spacing);
}

/* Returns whether the frame was taken whole. */
static bool offer(struct inbox *inbox, const struct frame *frame) {
    size_t taken = inbox->events->consume(inbox->ctx, frame);
    if (!taken)
        return false;
    inbox->consumed += taken;
    inbox->unacknowledged_weight += frame_weight(&(struct frame){.data.len = taken});
    if (frame->type != FRAME_DATA || inbox->unacknowledged_weight >= due_weight(inbox)) {
        acknowledge(inbox);
    } else if (!timer_is_running(&inbox->ack_delay)) {
        inbox->delayed_since_ms = loop_now_ms();
        timer_start(&inbox->ack_delay, ACK_DELAY_MS, acknowledge, inbox);
    }
    return taken == frame_units(frame);
}

int inbox_receive(struct inbox *inbox, const struct frame *frame, struct error *err) {
    if (frame->offset > inbox->received)
        return error_set(err, ERR_INVALID, "the peer skipped from offset %ju to %ju",
                         (uintmax_t)inbox->received, (uintmax_t)frame->offset);
    if (inbox->waiting.weight >
        (inbox->is_wide ? WIDE_WINDOW_BYTES : PIPE_WINDOW_BYTES) + EXCESS_BYTES)
        return error_set(err, ERR_INVALID, "the peer sent far more than its window");
    uint64_t end = frame->offset + frame_units(frame);
    if (end <= inbox->received)
        return 0;
    struct frame fresh = *frame;
    frame_advance(&fresh, inbox->received - frame->offset);
    inbox->received = end;
    if (inbox->waiting.first) {
        frame_queue_push(&inbox->waiting, &fresh);
    } else if (!offer(inbox, &fresh)) {
        frame_advance(&fresh, inbox->consumed - fresh.offset);
        frame_queue_push(&inbox->waiting, &fresh);
    }
    return 0;
}

void inbox_skip(struct inbox *inbox, uint64_t offset) {
    if (offset <= inbox->received)
        return;
    frame_queue_clear(&inbox->waiting);
    inbox->received = inbox->consumed = offset;
    acknowledge(inbox);
}

void inbox_retry(struct inbox *inbox) {
    for (bool whole = true; whole && inbox->waiting.first;) {
        whole = offer(inbox, &inbox->waiting.first->frame);
        frame_queue_trim(&inbox->waiting, inbox->consumed);
    }
}

void inbox_piggyback(struct inbox *inbox) {
    if (timer_is_running(&inbox->ack_delay) &&
        (inbox->unacknowledged_weight >= due_weight(inbox) / 2 ||
         loop_now_ms() - inbox->delayed_since_ms >= ACK_DELAY_MS / 2))
        acknowledge(inbox);
}

void inbox_deinit(struct inbox *inbox) {
    timer_stop(&inbox->ack_delay);
    frame_queue_clear(&inbox->waiting);
}
