/* A yamux session. The input is a byte that picks the side, then steps of an action and its
 * argument: the peer's bytes, mixed with what the owners of streams do. */
#include "mux/yamux.h"
#include "tests/fuzz/wire.h"

#define MAX_OWNERS 8
#define MAX_WRITTEN_BYTES MIB

enum action {
    RECEIVE, /* as many of the following bytes as the argument says */
    OPEN,
    WRITE,
    WRITE_MUCH,
    PAUSE,
    WIDEN,
    CLOSE,
    RESET,
    STICK,
    TICK,
    ACTION_COUNT
};

struct owner {
    struct channel *stream;
    struct buf heard;
};

struct rig {
    struct wire wire;
    struct yamux *session;
    struct owner owners[MAX_OWNERS];
    size_t owner_count, written_bytes;
};

static size_t on_data(void *ctx, struct span data) {
    struct owner *owner = ctx;
    buf_append(&owner->heard, data);
    return data.len;
}

static void on_end(void *ctx, const struct error *err) {
    struct owner *owner = ctx;
    buf_printf(&owner->heard, "<%s>", err ? err->message : "end");
    if (err)
        channel_close(TAKE(owner->stream));
}

static void on_stream(void *ctx, struct channel *stream) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct rig *rig = ctx;
    if (rig->owner_count == MAX_OWNERS) {
        channel_close(stream);
        return;
    }
    struct owner *owner = &rig->owners[rig->owner_count++];
    owner->stream = stream;
    channel_listen(stream, &events, owner);
}

static void on_failure(void *ctx, const struct error *err) {
    struct rig *rig = ctx;
    check_error(err);
    yamux_close(TAKE(rig->session));
}

static void act_on_stream(struct rig *rig, enum action action, struct owner *owner) {
    static const uint8_t zeros[150 * KIB];
    if (action == WRITE) {
        channel_write(owner->stream, span_of_text("hello"));
    } else if (action == WRITE_MUCH && rig->written_bytes < MAX_WRITTEN_BYTES) {
        rig->written_bytes += sizeof(zeros);
        channel_write(owner->stream, span_of(zeros, sizeof(zeros)));
    } else if (action == PAUSE) {
        channel_pause(owner->stream, !owner->stream->paused);
    } else if (action == WIDEN) {
        yamux_widen(owner->stream, MIB);
    } else if (action == CLOSE) {
        channel_close(TAKE(owner->stream));
    } else if (action == RESET) {
        yamux_reset(TAKE(owner->stream));
    }
}

static void take_step(struct rig *rig, struct span *input) {
    enum action action = take_byte(input) % ACTION_COUNT;
    uint8_t argument = take_byte(input);
    if (action == RECEIVE) {
        wire_feed(&rig->wire, span_take(input, argument));
    } else if (action == OPEN) {
        on_stream(rig, yamux_open(rig->session));
    } else if (action == STICK) {
        rig->wire.is_stuck = !rig->wire.is_stuck;
        channel_drained(&rig->wire.channel);
    } else if (action == TICK) {
        yamux_tick(rig->session);
    } else if (rig->owners[argument % MAX_OWNERS].stream) {
        act_on_stream(rig, action, &rig->owners[argument % MAX_OWNERS]);
    }
    loop_step();
}

static void check_whole_frames(struct span written) {
    while (written.len) {
        struct span header = span_take(&written, 12);
        assert(header.len == 12 && header.data[0] == 0 && header.data[1] <= 2);
        size_t body_bytes = header.data[1] == 0 ? load_be(header.data + 8, 4) : 0;
        struct span body = span_take(&written, body_bytes);
        assert(body.len == body_bytes);
    }
}

static void run(struct span input, size_t piece_bytes, struct buf *heard) {
    static const struct yamux_events events = {on_stream, on_failure};
    struct rig rig = {.wire = wire_make(piece_bytes)};
    rig.session = yamux_new(&rig.wire.channel, take_byte(&input) & 1, &events, &rig);
    while (input.len && rig.session)
        take_step(&rig, &input);
    check_whole_frames(buf_span(&rig.wire.written));
    wire_finish(&rig.wire);
    for (struct owner *owner = rig.owners; owner < rig.owners + rig.owner_count; owner++) {
        assert(!owner->stream); /* each has been told */
        buf_printf(heard, "<stream>");
        buf_append(heard, buf_span(&owner->heard));
        buf_clear(&owner->heard);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    AUTO_BUF struct buf whole = {0}, cut = {0};
    run(input, WHOLE, &whole);
    run(input, piece_bytes_for(input), &cut);
    assert(same_content(&whole, &cut));
    return 0;
}
