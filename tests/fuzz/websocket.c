/* A WebSocket that echoes. The input is a byte of options, then the peer's bytes. */
#include "http/websocket.h"
#include "tests/fuzz/wire.h"

#define MESSAGE_LIMIT_BYTES 300

enum {
    IS_CLIENT = 1,
    HAS_MESSAGES = 2, /* only a server does */
    IS_PACED = 4,
    CLOSES_FIRST = 8,
    PAUSES = 16 /* after all that it hears */
};

struct end {
    struct channel *websocket;
    uint8_t flags;
    struct buf *heard;
};

static size_t on_data(void *ctx, struct span data) {
    struct end *end = ctx;
    if (end->flags & HAS_MESSAGES) {
        assert(data.len <= MESSAGE_LIMIT_BYTES);
        buf_printf(end->heard, "<%zu>", data.len);
    }
    buf_append(end->heard, data);
    channel_write(end->websocket, data);
    channel_pause(end->websocket, end->flags & PAUSES);
    return data.len;
}

static void on_end(void *ctx, const struct error *err) {
    struct end *end = ctx;
    check_error(err);
    websocket_set_close_reason(end->websocket, WEBSOCKET_POLICY, err->message);
    channel_close(TAKE(end->websocket));
}

static void run(uint8_t flags, struct span input, size_t piece_bytes, struct buf *heard,
                struct buf *written) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct websocket_options options = {
        flags & IS_CLIENT, .message_limit = flags & HAS_MESSAGES ? MESSAGE_LIMIT_BYTES : 0};
    struct wire wire = wire_make(piece_bytes);
    struct end end = {options.is_client ? websocket_new(&wire.channel, &options)
                                        : wire_serve_websocket(&wire, options),
                      flags, heard};
    channel_listen(end.websocket, &events, &end);
    if (flags & IS_PACED)
        websocket_pace(end.websocket);
    if (flags & CLOSES_FIRST)
        channel_close(TAKE(end.websocket));
    wire_feed(&wire, input);
    loop_step();
    while (end.websocket && end.websocket->paused) {
        channel_pause(end.websocket, false);
        loop_step();
    }
    if (written)
        buf_append(written, buf_span(&wire.written));
    wire_finish(&wire);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    uint8_t flags = take_byte(&input);
    if (flags & IS_CLIENT)
        flags &= ~HAS_MESSAGES;
    AUTO_BUF struct buf whole = {0}, cut = {0}, written = {0}, echo = {0};
    run(flags, input, WHOLE, &whole, &written);
    run(flags, input, piece_bytes_for(input), &cut, NULL);
    /* A failure overtakes what a pause holds back, and how much that is depends on the cuts. */
    if (flags & PAUSES)
        whole.len = cut.len = MIN(whole.len, cut.len);
    assert(same_content(&whole, &cut));
    if (flags & (HAS_MESSAGES | PAUSES))
        return 0;
    run(flags ^ IS_CLIENT, buf_span(&written), WHOLE, &echo, NULL);
    assert(same_content(&whole, &echo));
    return 0;
}
