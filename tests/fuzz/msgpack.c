/* A run of msgpack values, and the bounds check that stands before msgpack-c. */
#include <msgpack.h>

#include "rpc/pack.h"
#include "tests/fuzz/wire.h"

#define LIMIT_BYTES (2 * KIB)

struct reader {
    struct wire wire;
    struct unpacker unpacker;
    struct buf *repacked;
};

static void check_size_with_library(struct span bytes) {
    CLEANUP(msgpack_unpacked_destroy) msgpack_unpacked unpacked = {0};
    size_t used = 0;
    msgpack_unpack_next(&unpacked, (const char *)bytes.data, bytes.len, &used);
    assert(used == bytes.len && used <= LIMIT_BYTES);
}

static void repack(struct span bytes, struct buf *out) {
    struct error err;
    json_auto_t *value = unpack_whole(bytes, MIB, &err);
    assert(value);
    pack_value(out, value);
}

/* The first round may change how a time is spelled. */
static void check_round_trip(struct span bytes) {
    AUTO_BUF struct buf once = {0}, twice = {0};
    repack(bytes, &once);
    repack(buf_span(&once), &twice);
    assert(same_content(&once, &twice));
}

static size_t on_data(void *ctx, struct span data) {
    struct reader *reader = ctx;
    json_auto_t *value = NULL;
    struct error err;
    ssize_t size = unpack_next(&reader->unpacker, data, &value, &err);
    if (size < 0) {
        check_error(&err);
        buf_printf(reader->repacked, "<%s>", err.message);
        channel_close(&reader->wire.channel);
    } else if (size == 0) {
        assert(data.len <= LIMIT_BYTES + 4); /* a count may be incomplete */
    } else {
        pack_value(reader->repacked, value);
        check_size_with_library(span_of(data.data, (size_t)size));
        check_round_trip(span_of(data.data, (size_t)size));
    }
    return (size_t)MAX(size, 0);
}

static void run(struct span input, size_t piece_bytes, struct buf *repacked) {
    static const struct channel_events events = {.on_data = on_data};
    struct reader reader = {wire_make(piece_bytes), {.limit = LIMIT_BYTES}, repacked};
    channel_listen(&reader.wire.channel, &events, &reader);
    wire_feed(&reader.wire, input);
    channel_close(&reader.wire.channel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    AUTO_BUF struct buf whole = {0}, cut = {0};
    run(input, WHOLE, &whole);
    run(input, piece_bytes_for(input), &cut);
    assert(same_content(&whole, &cut));
    return 0;
}
