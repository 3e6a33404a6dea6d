/* Both sides of a channel under test: an owner that records, and a transport in memory. */
#pragma once

#include "tests/unit/unit.h"

#include <openssl/crypto.h>

#include "net/channel.h"

#define TEST_PATIENCE_MS 30000

static inline void on_patience_over(void *ctx) {
    fail_msg("waited in vain for %s", (const char *)ctx);
}

#define RUN_UNTIL(condition)                                                                       \
    do {                                                                                           \
        static struct timer patience;                                                              \
        timer_start(&patience, TEST_PATIENCE_MS, on_patience_over, #condition);                    \
        while (!(condition))                                                                       \
            uv_run(uv_default_loop(), UV_RUN_ONCE);                                                \
        timer_stop(&patience);                                                                     \
    } while (0)

/* A teardown: whatever a test has closed must finish and leave the loop. */
static inline int await_empty_loop(void **state) {
    static struct timer patience;
    timer_start(&patience, TEST_PATIENCE_MS, on_patience_over, "the loop to empty");
    uv_unref((uv_handle_t *)patience.handle);
    loop_run();
    timer_stop(&patience);
    loop_run();
    return 0;
}

#define loop_test(name) cmocka_unit_test_teardown(name, await_empty_loop)

/* The bytes that `text` spells, valid until the next call. Spaces are skipped. */
static inline struct span hex(const char *text) {
    static uint8_t bytes[KIB];
    size_t len = 0;
    for (; *(text += strspn(text, " ")); text += 2)
        bytes[len++] = (uint8_t)(OPENSSL_hexchar2int(text[0]) << 4 | OPENSSL_hexchar2int(text[1]));
    return span_of(bytes, len);
}

static inline void append_random(struct buf *out, size_t len, uint64_t *seed) {
    uint8_t *to = buf_reserve(out, len);
    for (size_t i = 0; i < len; i++)
        to[i] = (uint8_t)random_below(seed, 256);
    out->len += len;
}

/* Checks that `buf` holds exactly `expected`, and empties it. */
static inline void assert_holds(struct buf *buf, struct span expected) {
    assert_int_equal(buf->len, expected.len);
    assert_memory_equal(buf_span(buf).data, expected.data, expected.len);
    buf_clear(buf);
}

/* Hands `data` to the channel's owner in two pieces. */
static inline void deliver_split(struct channel *channel, struct span data, size_t cut) {
    channel_deliver(channel, span_take(&data, cut));
    channel_deliver(channel, data);
}

struct sink {
    struct channel *channel;
    struct buf data;
    size_t deliveries;
    struct error err; /* its code is 0 until the channel fails */
    bool opened, ended, drained;
};

static inline size_t sink_on_data(void *ctx, struct span data) {
    struct sink *sink = ctx;
    buf_append(&sink->data, data);
    sink->deliveries++;
    return data.len;
}

static inline void sink_on_end(void *ctx, const struct error *err) {
    struct sink *sink = ctx;
    sink->ended = true;
    if (err)
        sink->err = *err;
}

static inline void sink_on_drained(void *ctx) {
    ((struct sink *)ctx)->drained = true;
}

static inline void sink_on_open(void *ctx) {
    ((struct sink *)ctx)->opened = true;
}

static inline void sink_listen(struct sink *sink, struct channel *channel) {
    static const struct channel_events events = {sink_on_data, sink_on_end, sink_on_drained,
                                                 sink_on_open};
    *sink = (struct sink){.channel = channel};
    channel_listen(channel, &events, sink);
}

static inline void sink_close(struct sink *sink) {
    channel_close(TAKE(sink->channel));
    buf_clear(&sink->data);
}

/* What is written to it stays queued in `sent` until the test takes it. */
struct wire {
    struct channel channel;
    struct buf sent;
};

static inline void wire_write(struct channel *channel, const struct span *parts, size_t count) {
    for (size_t i = 0; i < count; i++)
        buf_append(&((struct wire *)channel)->sent, parts[i]);
}

static inline size_t wire_queued(const struct channel *channel) {
    return ((const struct wire *)channel)->sent.len;
}

static inline void wire_pause_changed(struct channel *channel) {
}

static inline void wire_close(struct channel *channel) {
    buf_clear(&((struct wire *)channel)->sent);
}

static inline struct channel *wire_init(struct wire *wire) {
    static const struct channel_ops ops = {wire_write, wire_queued, wire_pause_changed, wire_close};
    *wire = (struct wire){.channel.ops = &ops};
    return &wire->channel;
}

/* Moves up to `len` of the queued bytes to the owner of `to`. */
static inline void wire_carry(struct wire *from, struct wire *to, size_t len) {
    AUTO_BUF struct buf piece = {0};
    buf_append(&piece, span_of(buf_span(&from->sent).data, MIN(len, from->sent.len)));
    buf_consume(&from->sent, piece.len);
    channel_deliver(&to->channel, buf_span(&piece));
    if (piece.len && !from->sent.len)
        channel_drained(&from->channel);
}
