/* A channel whose other end is the fuzzer. */
#pragma once

#include "http/websocket.h"
#include "tests/fuzz/fuzz.h"

#define WHOLE SIZE_MAX

struct wire {
    struct channel channel;
    struct buf written;
    size_t piece_bytes; /* in which input arrives */
    bool is_stuck;      /* the other end does not read */
};

static inline void wire_write(struct channel *channel, const struct span *parts, size_t count) {
    for (size_t i = 0; i < count; i++)
        buf_append(&CONTAINER_OF(channel, struct wire, channel)->written, parts[i]);
}

static inline size_t wire_queued(const struct channel *channel) {
    return CONTAINER_OF(channel, struct wire, channel)->is_stuck ? MIB : 0;
}

static inline void wire_ignore(struct channel *channel) {
}

static inline struct wire wire_make(size_t piece_bytes) {
    static const struct channel_ops ops = {wire_write, wire_queued, wire_ignore, wire_ignore};
    return (struct wire){.channel.ops = &ops, .piece_bytes = piece_bytes};
}

/* A server's WebSocket, without the upgrade's reply in what is written. */
static inline struct channel *wire_serve_websocket(struct wire *wire,
                                                   struct websocket_options options) {
    struct error err;
    options.adapter = lws_adapter_new("AAAAAAAAAAAAAAAAAAAAAA==", "", &err);
    assert(options.adapter);
    struct channel *websocket = websocket_new(&wire->channel, &options);
    buf_clear(&wire->written);
    return websocket;
}

/* A size for pieces that varies from input to input. */
static inline size_t piece_bytes_for(struct span input) {
    return 1 + input.len % 13;
}

/* Each piece has an allocation of its own, so that ASan sees a read past its end. */
static inline void wire_feed(struct wire *wire, struct span data) {
    while (data.len && !wire->channel.closed) {
        struct span piece = span_take(&data, wire->piece_bytes);
        AUTO_FREE uint8_t *copy = memcpy(xmalloc(piece.len), piece.data, piece.len);
        channel_deliver(&wire->channel, span_of(copy, piece.len));
    }
}

/* Hangs up, and checks that whoever took the wire lets it go. */
static inline void wire_finish(struct wire *wire) {
    channel_end(&wire->channel);
    loop_step();
    assert(wire->channel.closed);
    buf_clear(&wire->written);
}
