#include "http/websocket.h"

#include "base/id.h"
#include "base/text.h"
#include "http/websocket_frame.h"
#include "net/budget.h"
#include "net/link.h"

#define TICK_MS 2000
#define PING_TICKS 5
#define SILENCE_MS 9000
#define CLIENT_SILENT_TICKS 8 /* a client only listens for the server's pings */
#define CLOSING_TICKS (24 * 3600 * 1000 / TICK_MS)
#define PACE_BYTES (8 * KIB)
#define UNMASK_BYTES (128 * KIB)

struct websocket {
    struct channel channel;
    struct channel *link;
    struct websocket_options options;
    struct websocket_header frame; /* being read; `length` is what remains */
    struct buf message;
    struct buf close_reason;
    struct timer tick;
    struct deferred drain_check;
    unsigned ticks, quiet_ticks;
    uint64_t written, asked, confirmed; /* for pacing: payload bytes, at the last ping, the pong */
    bool pacing, has_ponged, peer_closed;
    bool is_resting; /* a server with nothing to write skips the ticks between its pings */
};

static struct websocket *websocket_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct websocket, channel);
}

static void send_frame(struct websocket *ws, enum websocket_opcode opcode, const struct span *parts,
                       size_t count) {
    struct websocket_header header = {.opcode = opcode,
                                      .final = true,
                                      .masked = ws->options.is_client,
                                      .length = spans_length(parts, count)};
    if (header.masked)
        random_fill(header.mask, sizeof(header.mask));
    uint8_t head[WEBSOCKET_MAX_HEADER_BYTES];
    channel_write(ws->link, span_of(head, websocket_header_write(&header, head)));
    if (!header.masked) {
        channel_write_parts(ws->link, parts, count);
        return;
    }
    AUTO_BUF struct buf masked = {0};
    buf_reserve(&masked, header.length);
    for (size_t i = 0; i < count; i++) {
        websocket_mask(header.mask, buf_reserve(&masked, parts[i].len), parts[i]);
        masked.len += parts[i].len;
    }
    channel_write(ws->link, buf_span(&masked));
}

static void send_ping(struct websocket *ws) {
    uint8_t position[8];
    store_be(position, sizeof(position), ws->asked = ws->written);
    send_frame(ws, WEBSOCKET_PING, &(struct span){position, sizeof(position)}, 1);
}

static void destroy(struct websocket *ws) {
    timer_stop(&ws->tick);
    defer_cancel(&ws->drain_check);
    buf_clear(&ws->message);
    buf_clear(&ws->close_reason);
    channel_close(TAKE(ws->link));
    free_later(ws);
}

static void fail(struct websocket *ws, const struct error *err) {
    if (ws->channel.closed) {
        destroy(ws);
        return;
    }
    ws->peer_closed = true;
    ws->is_resting = false;
    timer_stop(&ws->tick);
    channel_pause(ws->link, true);
    channel_fail(&ws->channel, err);
}

static uint64_t silence_ms(const struct websocket *ws) {
    return ws->options.is_patient ? LINK_PATIENCE_MS : SILENCE_MS;
}

static void on_tick(void *ctx);

static void set_resting(struct websocket *ws, bool is_resting) {
    ws->is_resting = is_resting;
    timer_start_roughly(&ws->tick, is_resting ? PING_TICKS * TICK_MS : TICK_MS, on_tick, ws);
}

static void ping_and_rest_if_idle(struct websocket *ws) {
    if (ws->written == ws->asked)
        set_resting(ws, true);
    else
        ws->ticks = 0;
    send_ping(ws);
}

static void on_tick(void *ctx) {
    struct websocket *ws = ctx;
    ws->quiet_ticks += ws->is_resting ? PING_TICKS : 1;
    bool is_overdue = ws->quiet_ticks >= PING_TICKS; /* spares most ticks a system call */
    if ((is_overdue && link_is_dead(ws->link, silence_ms(ws))) ||
        (ws->channel.closed && ws->quiet_ticks > CLOSING_TICKS) ||
        (ws->options.is_client && ws->quiet_ticks > CLIENT_SILENT_TICKS)) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "the peer stopped answering");
        fail(ws, &err);
        return;
    }
    set_resting(ws, false);
    if (ws->channel.closed || channel_queued(ws->link))
        return;
    /* While we do not read, only the reset that a write provokes shows that the peer has gone. A
     * ping's answer would only queue behind its input. */
    if (ws->channel.paused)
        send_frame(ws, WEBSOCKET_PONG, NULL, 0);
    else if (!ws->options.is_client && ++ws->ticks >= PING_TICKS)
        ping_and_rest_if_idle(ws);
}

static size_t websocket_queued(const struct channel *channel) {
    const struct websocket *ws = websocket_of(channel);
    /* While paused we cannot read the pong, and waiting for it could deadlock. */
    bool paced = ws->pacing && ws->has_ponged && !channel->paused;
    uint64_t unconfirmed = paced ? ws->written - ws->confirmed : 0;
    return MAX(channel_queued(ws->link), unconfirmed >= PACE_BYTES ? unconfirmed : 0);
}

static void on_drained(void *ctx) {
    struct websocket *ws = ctx;
    if (!websocket_queued(&ws->channel))
        channel_drained(&ws->channel);
}

static void read_control(struct websocket *ws, enum websocket_opcode opcode, struct span payload) {
    if (opcode == WEBSOCKET_PING && !ws->channel.closed && !channel_queued(ws->link)) {
        send_frame(ws, WEBSOCKET_PONG, &payload, 1);
    } else if (opcode == WEBSOCKET_PONG && payload.len == 8) {
        ws->has_ponged = true;
        ws->confirmed = MIN(load_be(payload.data, 8), ws->written);
        on_drained(ws);
    } else if (opcode == WEBSOCKET_CLOSE) {
        struct error err;
        span_take(&payload, 2);
        error_set(&err, ERR_UNAVAILABLE, "the peer closed the connection%s%.*s",
                  payload.len ? ": " : "", (int)payload.len, payload.data);
        fail(ws, &err);
    }
}

static void deliver_message(struct websocket *ws) {
    AUTO_BUF struct buf message = ws->message;
    ws->message = (struct buf){0};
    channel_deliver(&ws->channel, buf_span(&message));
}

static size_t read_payload(struct websocket *ws, struct span data) {
    static uint8_t unmasked[UNMASK_BYTES];
    data = span_take(&data, MIN(ws->frame.length, UNMASK_BYTES));
    ws->frame.length -= data.len;
    if (ws->channel.closed)
        return data.len;
    if (ws->options.message_limit) {
        websocket_mask(ws->frame.mask, buf_reserve(&ws->message, data.len), data);
        ws->message.len += data.len;
        if (!ws->frame.length && ws->frame.final)
            deliver_message(ws);
    } else if (ws->frame.masked) {
        websocket_mask(ws->frame.mask, unmasked, data);
        channel_deliver(&ws->channel, span_of(unmasked, data.len));
    } else {
        channel_deliver(&ws->channel, data);
    }
    if (!ws->channel.closed)
        usage_hold(ws->channel.usage, HELD_BY_PARSER, ws->message.len + ws->channel.unread.len);
    return data.len;
}

static ssize_t read_frame(struct websocket *ws, struct span data, struct error *err) {
    struct websocket_header header;
    ssize_t size = websocket_header_read(data, &header, err);
    if (size <= 0)
        return size;
    if (header.masked == ws->options.is_client)
        return error_set(err, ERR_PROTOCOL, "a WebSocket frame is masked the wrong way");
    span_take(&data, (size_t)size);
    if (header.opcode >= WEBSOCKET_CLOSE) {
        uint8_t payload[WEBSOCKET_MAX_CONTROL_BYTES];
        if (data.len < header.length)
            return 0;
        websocket_mask(header.mask, payload, span_take(&data, header.length));
        read_control(ws, header.opcode, span_of(payload, header.length));
        return size + (ssize_t)header.length;
    }
    size_t limit = ws->options.message_limit;
    if (limit && header.length > limit - ws->message.len)
        return error_set(err, ERR_TOO_LARGE, "a message is over %zu bytes", limit);
    ws->frame = header;
    if (!header.length)
        read_payload(ws, data);
    return size;
}

static size_t on_data(void *ctx, struct span data) {
    struct websocket *ws = ctx;
    if (!ws->channel.closed)
        ws->quiet_ticks = 0;
    if (ws->frame.length)
        return read_payload(ws, data);
    struct error err;
    ssize_t size = read_frame(ws, data, &err);
    if (size < 0)
        fail(ws, &err);
    return (size_t)MAX(size, 0);
}

static void on_end(void *ctx, const struct error *err) {
    struct error closed;
    error_set(&closed, ERR_UNAVAILABLE, "the peer closed the connection");
    fail(ctx, err ? err : &closed);
}

static void websocket_write(struct channel *channel, const struct span *parts, size_t count) {
    struct websocket *ws = websocket_of(channel);
    send_frame(ws, ws->options.message_limit ? WEBSOCKET_TEXT : WEBSOCKET_BINARY, parts, count);
    ws->written += spans_length(parts, count);
    if (ws->is_resting)
        set_resting(ws, false);
    if (ws->pacing && !channel->paused && ws->written - ws->asked >= PACE_BYTES)
        send_ping(ws);
}

static void websocket_pause_changed(struct channel *channel) {
    struct websocket *ws = websocket_of(channel);
    if (ws->peer_closed)
        return;
    channel_pause(ws->link, channel->paused);
    if (ws->is_resting)
        set_resting(ws, false);
    if (channel->paused)
        defer(&ws->drain_check, on_drained, ws);
    else if (ws->pacing && ws->written - ws->asked >= PACE_BYTES)
        send_ping(ws);
}

static void websocket_close(struct channel *channel) {
    struct websocket *ws = websocket_of(channel);
    struct span reason = buf_span(&ws->close_reason);
    send_frame(ws, WEBSOCKET_CLOSE, &reason, 1);
    if (ws->peer_closed || ws->options.is_client || load_be(reason.data, 2) != WEBSOCKET_NORMAL) {
        destroy(ws);
        return;
    }
    ws->quiet_ticks = 0;
    channel_pause(ws->link, false);
}

struct channel *websocket_new(struct channel *link, const struct websocket_options *options) {
    static const struct channel_ops ops = {websocket_write, websocket_queued,
                                           websocket_pause_changed, websocket_close};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    struct websocket *ws = NEW(struct websocket);
    *ws = (struct websocket){
        .channel = {&ops, .usage = link->usage}, .link = link, .options = *options};
    websocket_set_close_reason(&ws->channel, WEBSOCKET_NORMAL, "");
    channel_listen(link, &events, ws);
    link_probe_when_idle(link, silence_ms(ws));
    timer_start_roughly(&ws->tick, TICK_MS, on_tick, ws);
    return &ws->channel;
}

void websocket_pace(struct channel *websocket) {
    struct websocket *ws = websocket_of(websocket);
    ws->pacing = true;
    send_ping(ws);
}

void websocket_set_close_reason(struct channel *websocket, uint16_t code, const char *reason) {
    struct websocket *ws = websocket_of(websocket);
    char text[WEBSOCKET_MAX_CONTROL_BYTES - 1];
    uint8_t number[2];
    text_copy(text, sizeof(text), reason);
    store_be(number, sizeof(number), code);
    buf_clear(&ws->close_reason);
    buf_append(&ws->close_reason, span_of(number, sizeof(number)));
    buf_append(&ws->close_reason, span_of_text(text));
}
