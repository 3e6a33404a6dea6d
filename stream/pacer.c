#include "stream/pacer.h"

#include "base/record.h"
#include "home/outbox.h"
#include "home/typeahead.h"

#define MIN_PIECE_BYTES KIB

struct pacer {
    struct frame_stream frames; /* the owner's view */
    struct frame_stream *home;
    struct frame_queue held;
    uint64_t window, sent, acknowledged;
    size_t frames_in_flight; /* at most; the home counts each frame against the window */
    bool is_terminal;
    uint64_t previewed_end; /* by the caller, who held that input back itself */
};

static struct pacer *pacer_of(struct frame_stream *frames) {
    return CONTAINER_OF(frames, struct pacer, frames);
}

/* Sends as much of the frame as the window takes, and returns the offset after that. */
static uint64_t send_fitting(struct pacer *pacer, const struct frame *frame) {
    uint64_t limit = pacer->acknowledged + pacer->window;
    limit -= MIN(limit, pacer->frames_in_flight * frame_weight(&(struct frame){0}));
    struct frame piece = *frame;
    piece.data.len = MIN(piece.data.len, limit - MIN(limit, frame->offset));
    if (frame->offset > limit || piece.data.len < MIN(frame->data.len, MIN_PIECE_BYTES))
        return frame->offset;
    frame_stream_send(pacer->home, &piece);
    pacer->frames_in_flight++;
    pacer->sent = MAX(pacer->sent, piece.offset + frame_units(&piece));
    return piece.offset + frame_units(&piece);
}

static void send_held(struct pacer *pacer) {
    for (const struct queued_frame *next; (next = pacer->held.first);) {
        uint64_t end = send_fitting(pacer, &next->frame);
        if (end == next->frame.offset + frame_units(&next->frame)) {
            free(frame_queue_pop(&pacer->held));
            continue;
        }
        frame_queue_trim(&pacer->held, end);
        break;
    }
    pacer->frames.held_bytes = pacer->held.weight;
}

static void preview(struct pacer *pacer, const struct frame *held) {
    if (pacer->is_terminal && held->offset + held->data.len > pacer->previewed_end)
        typeahead_preview(pacer->home, held);
}

static void read_started(struct pacer *pacer, const struct frame *started) {
    struct error ignored;
    json_auto_t *fields = frame_fields(started, &ignored);
    pacer->is_terminal = json_bool_at(fields, "Tty");
    for (const struct queued_frame *each = pacer->held.first; each; each = each->next)
        preview(pacer, &each->frame);
}

static void pacer_send(struct frame_stream *frames, const struct frame *frame) {
    struct pacer *pacer = pacer_of(frames);
    if (frame->type == FRAME_PREVIEW)
        pacer->previewed_end = frame->offset + frame->data.len;
    if (frame->type != FRAME_DATA && frame->type != FRAME_END) {
        frame_stream_send(pacer->home, frame);
        return;
    }
    struct frame rest = *frame;
    uint64_t end = pacer->held.first ? frame->offset : send_fitting(pacer, frame);
    if (end - frame->offset == frame_units(frame))
        return;
    frame_advance(&rest, end - frame->offset);
    frame_queue_push(&pacer->held, &rest);
    preview(pacer, &rest);
    frames->held_bytes = pacer->held.weight;
}

static void on_drained(void *ctx) {
    struct pacer *pacer = ctx;
    if (!pacer->frames.closed && pacer->held.weight <= PIPE_WINDOW_BYTES)
        frame_stream_on_channel_drained(&pacer->frames);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct pacer *pacer = ctx;
    if (frame->type == FRAME_STARTED && !pacer->is_terminal)
        read_started(pacer, frame);
    if (frame->type == FRAME_WINDOW) {
        pacer->window = MIN(MAX(frame->offset, SMALL_WINDOW_BYTES), PIPE_WINDOW_BYTES);
        send_held(pacer);
        return;
    }
    if (frame->type == FRAME_ACK) {
        /* What is not acknowledged yet is taken for one frame, and is soon acknowledged too. */
        pacer->acknowledged = frame->offset;
        pacer->frames_in_flight = pacer->sent > frame->offset;
        send_held(pacer);
    }
    pacer->frames.events->on_frame(pacer->frames.ctx, frame);
    if (frame->type == FRAME_ACK && !pacer->frames.closed && !channel_queued(pacer->home->channel))
        on_drained(pacer);
}

static void on_end(void *ctx, const struct error *err) {
    frame_stream_on_channel_end(&((struct pacer *)ctx)->frames, err);
}

static void pacer_pause_changed(struct frame_stream *frames) {
    frame_stream_pause(pacer_of(frames)->home, frames->paused);
}

static void pacer_release(struct frame_stream *frames) {
    struct pacer *pacer = pacer_of(frames);
    frame_stream_close(pacer->home);
    frame_queue_clear(&pacer->held);
    free_later(pacer);
}

struct frame_stream *frame_stream_paced(struct frame_stream *home) {
    static const struct frame_stream_ops ops = {pacer_send, pacer_pause_changed, pacer_release};
    static const struct frame_stream_events events = {on_frame, on_end, on_drained};
    struct pacer *pacer = NEW(struct pacer);
    *pacer =
        (struct pacer){{.ops = &ops, .channel = home->channel}, home, .window = SMALL_WINDOW_BYTES};
    frame_stream_listen(home, &events, pacer);
    return &pacer->frames;
}
