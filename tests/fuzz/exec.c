/* The exec stream in each dialect. The input is a byte of options, then the peer's bytes; on
 * Nomad's WebSocket each line is a message. */
#include "model/exec/exec.h"
#include "base/record.h"
#include "home/inbox.h"
#include "http/websocket_frame.h"
#include "rpc/pack.h"
#include "stream/native.h"
#include "stream/nomad/edge.h"
#include "stream/nomad/messages.h"
#include "tests/fuzz/wire.h"

enum dialect {
    NATIVE,
    NOMAD_JSON_INPUT,
    NOMAD_RPC_INPUT,
    NOMAD_RPC_OUTPUT,
    DIALECT_MASK = 3
};
enum {
    HAS_TTY = 4,
    HAS_HANDSHAKE = 8
};

struct receiver {
    struct frame_stream *frames;
    struct inbox inbox;
    struct buf *heard;
    bool is_started;
};

static void check_round_trip(const struct frame *frame, struct buf *bytes) {
    uint8_t head[FRAME_MAX_HEAD_BYTES], again[FRAME_MAX_HEAD_BYTES];
    size_t head_len = frame_write_head(frame, head);
    buf_append(bytes, span_of(head, head_len));
    buf_append(bytes, frame->data);
    struct frame copy;
    struct error err;
    ssize_t used = frame_read(&(struct frame_reader){0}, buf_span(bytes), &copy, &err);
    assert(used == (ssize_t)bytes->len && same_bytes(frame->data, copy.data));
    size_t again_len = frame_write_head(&copy, again);
    assert(same_bytes(span_of(head, head_len), span_of(again, again_len)));
}

static void read_start(const struct frame *frame) {
    struct error err;
    json_auto_t *fields = frame_fields(frame, &err);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = fields ? record_decode(&exec_spec_type, fields, &err) : NULL;
    if (!spec || exec_spec_validate(spec, &err) < 0)
        check_error(&err);
}

static size_t consume(void *ctx, const struct frame *frame) {
    struct receiver *receiver = ctx;
    assert(frame->offset == receiver->inbox.consumed);
    if (frame->type == FRAME_DATA)
        buf_append(receiver->heard, frame->data);
    else
        buf_printf(receiver->heard, "<%d>", frame->type);
    return frame_units(frame);
}

static void drop_ack(void *ctx, const struct frame *ack) {
}

static void on_end(void *ctx, const struct error *err) {
    struct receiver *receiver = ctx;
    check_error(err);
    frame_stream_close(TAKE(receiver->frames));
}

static void on_native_frame(void *ctx, const struct frame *frame) {
    struct receiver *receiver = ctx;
    AUTO_BUF struct buf bytes = {0};
    struct error err;
    if (frame->type != FRAME_DATA)
        check_round_trip(frame, &bytes);
    buf_append(receiver->heard, buf_span(&bytes));
    if (frame->type == FRAME_START)
        read_start(frame);
    else if (frame->type == FRAME_ERROR && frame_error(frame, &err) < 0)
        check_error(&err);
    else if (frame->type == FRAME_GAP)
        inbox_skip(&receiver->inbox, frame->offset);
    else if (frame_units(frame) && inbox_receive(&receiver->inbox, frame, &err) < 0)
        on_end(receiver, &err);
}

static void run_native(struct wire *wire, struct span input, struct buf *heard) {
    static const struct frame_stream_events events = {.on_frame = on_native_frame,
                                                      .on_end = on_end};
    static const struct inbox_events inbox_events = {consume, drop_ack};
    struct receiver receiver = {frame_stream_on_websocket(&wire->channel),
                                {.events = &inbox_events, .ctx = &receiver},
                                .heard = heard};
    frame_stream_listen(receiver.frames, &events, &receiver);
    wire_feed(wire, input);
    inbox_deinit(&receiver.inbox);
    frame_stream_close(receiver.frames);
}

/* Echoes input as output. */
static void on_edge_frame(void *ctx, const struct frame *frame) {
    struct receiver *receiver = ctx;
    assert(receiver->is_started == (frame->type != FRAME_START));
    receiver->is_started = true;
    if (frame->type == FRAME_START) {
        json_auto_t *fields = json_pack("{sb}", "Tty", true);
        frame_stream_send_fields(receiver->frames, FRAME_STARTED, fields);
    }
    if (frame->type == FRAME_DATA) {
        assert(frame->offset == receiver->heard->len);
        buf_append(receiver->heard, frame->data);
        struct frame echo = *frame;
        echo.stream = STREAM_STDOUT;
        frame_stream_send(receiver->frames, &echo);
        frame_stream_send(receiver->frames,
                          &(struct frame){FRAME_ACK, .offset = receiver->heard->len});
    }
}

static void feed_message(struct wire *wire, struct span text) {
    const struct websocket_header header = {WEBSOCKET_TEXT, true, true, .length = text.len};
    uint8_t head[WEBSOCKET_MAX_HEADER_BYTES];
    wire_feed(wire, span_of(head, websocket_header_write(&header, head)));
    wire_feed(wire, text);
}

static void read_nomad_output(struct span messages, struct buf *heard) {
    struct unpacker unpacker = {.limit = NOMAD_MAX_MESSAGE_BYTES};
    for (;;) {
        json_auto_t *message = NULL;
        struct error err;
        ssize_t size = unpack_next(&unpacker, messages, &message, &err);
        if (size <= 0)
            return;
        span_take(&messages, (size_t)size);
        CLEANUP(nomad_output_clear) struct nomad_output output = {0};
        if (nomad_output_from_rpc(message, &output, &err) < 0)
            check_error(&err);
        assert(output.exit_code >= 0 && output.exit_code <= UINT8_MAX);
        buf_append(heard, buf_span(&output.streams[STREAM_STDOUT].data));
    }
}

static void run_edge(uint8_t options, struct wire *wire, struct span input, struct buf *heard) {
    static const struct frame_stream_events events = {.on_frame = on_edge_frame, .on_end = on_end};
    bool is_json = (options & DIALECT_MASK) == NOMAD_JSON_INPUT, tty = options & HAS_TTY;
    struct receiver receiver = {
        is_json ? nomad_edge_on_websocket(wire_serve_websocket(wire, NOMAD_WEBSOCKET_OPTIONS), tty,
                                          options & HAS_HANDSHAKE)
                : nomad_edge_on_rpc_stream(&wire->channel, tty),
        .heard = heard};
    frame_stream_listen(receiver.frames, &events, &receiver);
    while (input.len) {
        loop_step();
        if (is_json)
            feed_message(wire, take_line(&input));
        else
            wire_feed(wire, span_take(&input, WHOLE));
    }
    loop_step();
    frame_stream_close(receiver.frames);
    if (!is_json) {
        AUTO_BUF struct buf echo = {0};
        read_nomad_output(buf_span(&wire->written), &echo);
        assert(same_content(heard, &echo));
    }
}

static void run(uint8_t options, struct span input, size_t piece_bytes, struct buf *heard) {
    struct wire wire = wire_make(piece_bytes);
    if ((options & DIALECT_MASK) == NATIVE)
        run_native(&wire, input, heard);
    else
        run_edge(options, &wire, input, heard);
    wire_finish(&wire);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    uint8_t options = take_byte(&input);
    AUTO_BUF struct buf whole = {0}, cut = {0};
    if ((options & DIALECT_MASK) == NOMAD_RPC_OUTPUT) {
        read_nomad_output(input, &whole);
        return 0;
    }
    run(options, input, WHOLE, &whole);
    run(options, input, piece_bytes_for(input), &cut);
    /* With a terminal of unknown size, the clock decides when input starts to flow. */
    assert(options & HAS_TTY || same_content(&whole, &cut));
    return 0;
}
