#include "http/websocket.h"

#include "base/id.h"
#include "base/text.h"
#include "net/budget.h"
#include "net/link.h"

#define TICK_MS 2000
#define PING_TICKS 5
#define SILENCE_MS 9000
#define CLIENT_SILENT_TICKS 8 /* a client only listens for the server's pings */
#define CLOSING_TICKS (24 * 3600 * 1000 / TICK_MS)
#define PACE_BYTES (8 * KIB)
/* Pings past this go unanswered until the link drains, or a peer that never reads could fill it. */
#define MAX_QUEUED_PONG_BYTES (16 * KIB)
/* A constant where there is no agent, so that nothing refers to lws there. */
#define IS_SERVER(ws) (HAS_AGENT && !(ws)->options.is_client)

enum state {
    OPEN,
    BROKEN,  /* the link has ended; the owner has yet to close */
    REFUSED, /* the peer's frames have ended it and chosen the close code; likewise */
    CLOSING, /* the owner has closed, and a server waits for the peer's close frame */
};

/* A whole message in `input`. */
struct message {
    size_t len;
    bool is_text;
};

struct websocket {
    struct channel channel;
    struct channel *link;
    enum state state;
    struct websocket_options options;

    /* A server's: what lws has decoded and the owner has not been given. */
    struct buf input;
    struct buf messages;  /* of struct message */
    size_t partial_bytes; /* at the end of `input`, of a message that is not whole */
    bool has_stray_text;  /* in a stream of bytes */
    /* A client's. */
    uint64_t frame_bytes_left;
    bool is_in_message;

    enum websocket_close_code close_code;
    char *close_reason; /* or NULL */
    size_t queued_pong_bytes;
    struct timer tick;
    struct deferred drain_check, resume;
    unsigned ticks, quiet_ticks;
    uint64_t written, pinged, confirmed; /* for pacing: payload bytes, at the last ping, the pong */
    bool pacing, has_ponged;
    bool is_idle; /* a server with nothing to write skips the ticks between its pings */
};

static struct websocket *websocket_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct websocket, channel);
}

static void send_client_frame(struct channel *link, enum websocket_opcode opcode,
                              const struct span *parts, size_t count) {
    struct websocket_header header = {
        .opcode = opcode, .final = true, .masked = true, .length = spans_length(parts, count)};
    random_fill(header.mask, sizeof(header.mask));
    AUTO_BUF struct buf frame = {0};
    uint8_t *head = buf_reserve(&frame, WEBSOCKET_MAX_HEADER_BYTES + header.length);
    frame.len = websocket_header_write(&header, head);
    for (size_t i = 0; i < count; i++) {
        websocket_mask(header.mask, head + frame.len, parts[i]);
        frame.len += parts[i].len;
    }
    channel_write(link, buf_span(&frame));
}

static void send_frame(struct websocket *ws, enum websocket_opcode opcode, const struct span *parts,
                       size_t count) {
    if (!IS_SERVER(ws))
        send_client_frame(ws->link, opcode, parts, count);
    else
        lws_adapter_send(ws->options.adapter, opcode, parts, count);
}

static void send_close(struct websocket *ws) {
    const char *reason = ws->close_reason ?: "";
    if (IS_SERVER(ws)) {
        lws_adapter_close(ws->options.adapter, ws->close_code, reason);
        return;
    }
    uint8_t code[2];
    store_be(code, sizeof(code), ws->close_code);
    struct span parts[] = {span_of(code, sizeof(code)), span_of_text(reason)};
    send_client_frame(ws->link, WEBSOCKET_CLOSE, parts, ARRAY_SIZE(parts));
}

static void send_ping(struct websocket *ws) {
    uint8_t position[8];
    store_be(position, sizeof(position), ws->pinged = ws->written);
    send_frame(ws, WEBSOCKET_PING, &(struct span){position, sizeof(position)}, 1);
}

static void destroy(struct websocket *ws) {
    timer_stop(&ws->tick);
    defer_cancel(&ws->drain_check);
    defer_cancel(&ws->resume);
    buf_clear(&ws->input);
    buf_clear(&ws->messages);
    free(TAKE(ws->close_reason));
    if (IS_SERVER(ws) && ws->options.adapter) {
        lws_adapter_free(TAKE(ws->options.adapter));
        usage_add_descriptors(ws->link->usage, -LWS_ADAPTER_DESCRIPTORS);
    }
    channel_close(TAKE(ws->link));
    free_later(ws);
}

static void fail(struct websocket *ws, const struct error *err) {
    if (ws->state == CLOSING) {
        destroy(ws);
        return;
    }
    if (ws->state == OPEN)
        ws->state = BROKEN;
    ws->is_idle = false;
    timer_stop(&ws->tick);
    channel_pause(ws->link, true);
    channel_fail(&ws->channel, err);
}

static void refuse(struct websocket *ws, const struct websocket_end *end) {
    bool is_peers_close = end->err.code == ERR_UNAVAILABLE;
    websocket_set_close_reason(&ws->channel, end->code, is_peers_close ? "" : end->err.message);
    if (ws->state != CLOSING)
        ws->state = REFUSED;
    fail(ws, &end->err);
}

static uint64_t silence_ms(const struct websocket *ws) {
    return ws->options.is_patient ? LINK_PATIENCE_MS : SILENCE_MS;
}

static void on_tick(void *ctx);

static void set_idle(struct websocket *ws, bool is_idle) {
    ws->is_idle = is_idle;
    timer_start_roughly(&ws->tick, is_idle ? PING_TICKS * TICK_MS : TICK_MS, on_tick, ws);
}

static void ping_and_note_idleness(struct websocket *ws) {
    if (ws->written == ws->pinged)
        set_idle(ws, true);
    else
        ws->ticks = 0;
    send_ping(ws);
}

static void on_tick(void *ctx) {
    struct websocket *ws = ctx;
    ws->quiet_ticks += ws->is_idle ? PING_TICKS : 1;
    bool is_overdue = ws->quiet_ticks >= PING_TICKS; /* spares most ticks a system call */
    if ((is_overdue && link_is_dead(ws->link, silence_ms(ws))) ||
        (ws->state == CLOSING && ws->quiet_ticks > CLOSING_TICKS) ||
        (!IS_SERVER(ws) && ws->quiet_ticks > CLIENT_SILENT_TICKS)) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "the peer stopped answering");
        fail(ws, &err);
        return;
    }
    set_idle(ws, false);
    if (ws->state == CLOSING || channel_queued(ws->link))
        return;
    /* While input is paused, only the reset that a write provokes shows that the peer has gone.
     * That write is a pong, because a ping's answer would queue behind the unread input. */
    if (ws->channel.paused)
        send_frame(ws, WEBSOCKET_PONG, NULL, 0);
    else if (IS_SERVER(ws) && ++ws->ticks >= PING_TICKS)
        ping_and_note_idleness(ws);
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

static void on_link_drained(void *ctx) {
    struct websocket *ws = ctx;
    ws->queued_pong_bytes = 0;
    on_drained(ws);
}

static bool answers_pings(const struct websocket *ws) {
    return ws->state == OPEN && ws->queued_pong_bytes < MAX_QUEUED_PONG_BYTES;
}

static void on_pong(void *ctx, struct span payload) {
    struct websocket *ws = ctx;
    if (payload.len != sizeof(ws->confirmed))
        return;
    ws->has_ponged = true;
    ws->confirmed = MIN(load_be(payload.data, payload.len), ws->written);
    defer(&ws->drain_check, on_drained, ws);
}

static int refuse_stray_text(struct websocket_end *end) {
    return websocket_violation(end, WEBSOCKET_UNSUPPORTED_DATA,
                               "this WebSocket takes only binary messages");
}

static void charge_input(struct websocket *ws) {
    if (ws->state != CLOSING)
        usage_hold(ws->channel.usage, HELD_BY_PARSER,
                   ws->input.len + ws->messages.len + ws->channel.unread.len);
}

static void on_payload(void *ctx, struct span piece, bool is_text, bool ends_message) {
    struct websocket *ws = ctx;
    ws->has_stray_text |= is_text && !ws->options.message_limit;
    if (ws->state != OPEN || ws->has_stray_text)
        return;
    buf_append(&ws->input, piece);
    ws->partial_bytes += piece.len;
    if (ends_message && ws->options.message_limit) {
        struct message message = {ws->partial_bytes, is_text};
        buf_append(&ws->messages, span_of(&message, sizeof(message)));
        ws->partial_bytes = 0;
    }
}

/* Returns how much of `input` it used. lws could check the text, but a byte at a time. */
static size_t deliver_messages(struct websocket *ws, struct span input) {
    size_t used = 0;
    while (ws->state == OPEN && !ws->channel.paused && ws->messages.len) {
        struct message message;
        struct websocket_end end;
        memcpy(&message, buf_span(&ws->messages).data, sizeof(message));
        buf_consume(&ws->messages, sizeof(message));
        struct span bytes = span_take(&input, message.len);
        used += bytes.len;
        if (!message.is_text || websocket_is_valid_text(bytes)) {
            channel_deliver(&ws->channel, bytes);
        } else {
            websocket_violation(&end, WEBSOCKET_INVALID_TEXT, "a text message is not UTF-8");
            refuse(ws, &end);
        }
    }
    return used;
}

static void deliver_input(void *ctx) {
    struct websocket *ws = ctx;
    /* Moved aside, because the owner may close the channel while it reads. */
    struct buf input = ws->input;
    ws->input = (struct buf){0};
    size_t used = input.len;
    if (ws->options.message_limit)
        used = deliver_messages(ws, buf_span(&input));
    else
        channel_deliver(&ws->channel, buf_span(&input));
    if (ws->state == OPEN && !used) {
        ws->input = input;
    } else {
        /* A copy, or one byte could keep the memory of a large message, and not be charged. */
        struct span rest = buf_span(&input);
        span_take(&rest, ws->state == OPEN ? used : rest.len);
        buf_append(&ws->input, rest);
        buf_clear(&input);
    }
    if (ws->state == OPEN)
        channel_pause(ws->link, ws->channel.paused);
    charge_input(ws);
}

static ssize_t read_as_server(struct websocket *ws, struct span data, struct websocket_end *end) {
    size_t queued = channel_queued(ws->link);
    if (!ws->options.message_limit)
        buf_reserve(&ws->input, data.len);
    ssize_t used =
        HAS_AGENT ? lws_adapter_receive(ws->options.adapter, data, answers_pings(ws), end) : 0;
    ws->queued_pong_bytes += channel_queued(ws->link) - queued;
    if (used >= 0 && ws->has_stray_text)
        used = refuse_stray_text(end);
    deliver_input(ws);
    return used;
}

static int check_servers_header(const struct websocket *ws, const struct websocket_header *header,
                                struct websocket_end *end) {
    bool is_control = header->opcode >= WEBSOCKET_CLOSE;
    const char *fault = NULL;
    if (header->has_reserved_bits || (header->opcode & 7) > 2 || (is_control && !header->final))
        fault = "not a WebSocket frame";
    else if (header->masked)
        fault = "a WebSocket frame from the server is masked";
    else if (!is_control && ws->is_in_message != (header->opcode == WEBSOCKET_CONTINUATION))
        fault = "the fragments of a WebSocket message are out of order";
    if (fault)
        return websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR, fault);
    return header->opcode == WEBSOCKET_TEXT ? refuse_stray_text(end) : 0;
}

static ssize_t read_as_client(struct websocket *ws, struct span data, struct websocket_end *end) {
    if (ws->frame_bytes_left) {
        struct span piece = span_take(&data, ws->frame_bytes_left);
        ws->frame_bytes_left -= piece.len;
        channel_deliver(&ws->channel, piece);
        return (ssize_t)piece.len;
    }
    struct websocket_header header;
    ssize_t size = websocket_header_read(data, &header, end);
    if (size <= 0)
        return size;
    if (check_servers_header(ws, &header, end) < 0)
        return -1;
    if (header.opcode < WEBSOCKET_CLOSE) {
        ws->frame_bytes_left = header.length;
        ws->is_in_message = !header.final;
        return size;
    }
    struct span payload = span_of(data.data + size, header.length);
    if (header.opcode == WEBSOCKET_CLOSE) {
        websocket_read_close(payload, end);
        return -1;
    }
    if (header.opcode == WEBSOCKET_PONG) {
        on_pong(ws, payload);
    } else if (answers_pings(ws)) {
        ws->queued_pong_bytes += WEBSOCKET_MAX_HEADER_BYTES + payload.len;
        send_frame(ws, WEBSOCKET_PONG, &payload, 1);
    }
    return size + (ssize_t)payload.len;
}

static size_t on_data(void *ctx, struct span data) {
    struct websocket *ws = ctx;
    if (ws->state != CLOSING)
        ws->quiet_ticks = 0;
    struct websocket_end end;
    ssize_t used = IS_SERVER(ws) ? read_as_server(ws, data, &end) : read_as_client(ws, data, &end);
    if (used < 0 && ws->link) /* the owner may have closed while it read what came before */
        refuse(ws, &end);
    return (size_t)MAX(used, 0);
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
    if (ws->is_idle)
        set_idle(ws, false);
    if (ws->pacing && !channel->paused && ws->written - ws->pinged >= PACE_BYTES)
        send_ping(ws);
}

static void websocket_pause_changed(struct channel *channel) {
    struct websocket *ws = websocket_of(channel);
    if (ws->state != OPEN)
        return;
    if (!channel->paused && ws->messages.len)
        defer(&ws->resume, deliver_input, ws); /* the link stays paused until then */
    else
        channel_pause(ws->link, channel->paused);
    if (ws->is_idle)
        set_idle(ws, false);
    if (channel->paused)
        defer(&ws->drain_check, on_drained, ws);
    else if (ws->pacing && ws->written - ws->pinged >= PACE_BYTES)
        send_ping(ws);
}

static void websocket_close(struct channel *channel) {
    struct websocket *ws = websocket_of(channel);
    bool awaits_peer = ws->state == OPEN && IS_SERVER(ws) && ws->close_code == WEBSOCKET_NORMAL;
    ws->state = CLOSING;
    send_close(ws);
    if (!awaits_peer) {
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
        .on_data = on_data, .on_end = on_end, .on_drained = on_link_drained};
    static const struct lws_adapter_events adapter_events = {on_payload, on_pong};
    struct websocket *ws = NEW(struct websocket);
    *ws = (struct websocket){.channel = {&ops, .usage = link->usage},
                             .link = link,
                             .options = *options,
                             .close_code = WEBSOCKET_NORMAL};
    if (IS_SERVER(ws)) {
        lws_adapter_start(options->adapter, link, options->message_limit, &adapter_events, ws);
        usage_add_descriptors(link->usage, LWS_ADAPTER_DESCRIPTORS);
    }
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

void websocket_set_close_reason(struct channel *websocket, enum websocket_close_code code,
                                const char *reason) {
    struct websocket *ws = websocket_of(websocket);
    if (ws->state == REFUSED || ws->state == CLOSING)
        return;
    ws->close_code = code;
    free(ws->close_reason);
    ws->close_reason = text_cut(reason, WEBSOCKET_MAX_CONTROL_BYTES - sizeof(uint16_t));
}
