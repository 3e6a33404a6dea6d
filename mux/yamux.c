#include "mux/yamux.h"

#include <uthash.h>
#include <utlist.h>

#include "mux/flight.h"

#define HEADER_BYTES 12
#define INITIAL_WINDOW (256 * 1024)
#define TURN_BYTES (128 * KIB)
#define TRANSPORT_HIGH_BYTES (256 * KIB)
/* Only replies to a peer that asks and does not read can queue this much. */
#define TRANSPORT_MAX_BYTES (16 * MIB)
#define LINGER_MS 30000
#define MAX_PARTS 4
#define KEY_BYTES KIB /* the longest write of a terminal that goes out of turn */
/* Of a wide window, half would be too much to leave unused on a long path. */
#define MAX_OWED_BYTES MIB
#define MARK_PING 0x80000000U /* in a ping's number: the rest is that of a flight's mark */

enum frame_type {
    TYPE_DATA,
    TYPE_WINDOW,
    TYPE_PING,
    TYPE_GO_AWAY
};
enum {
    FLAG_SYN = 1,
    FLAG_ACK = 2,
    FLAG_FIN = 4,
    FLAG_RST = 8
};

struct header {
    uint8_t type;
    uint16_t flags;
    uint32_t id, length;
};

struct stream {
    struct channel channel;
    struct yamux *session; /* NULL once the stream is detached */
    uint32_t id;
    UT_hash_handle hh;
    struct stream *prev, *next; /* among those waiting for a turn */
    struct buf out;
    uint64_t may_send;
    uint32_t window, may_receive;
    struct timer linger;
    bool announced, fin_sent, fin_received, is_terminal, is_patient;
    bool is_ending; /* its owner writes no more */
};

struct yamux {
    struct channel *transport; /* NULL once the session is over */
    const struct yamux_events *events;
    void *ctx;
    struct stream *streams, *waiting_terminals, *waiting_others;
    uint64_t next_id;
    uint32_t initial_window;
    struct header body; /* of the data frame being read; `length` is what remains */
    struct deferred pump;
    /* Turns cannot overtake what has left this process. So while there are terminals, the other
     * streams together keep to the flight's bound. */
    size_t terminal_count;
    struct flight flight;
    unsigned silent_ticks;
    uint32_t next_ping, next_pong;
    uint64_t congested_at_ms; /* 0 if never */
    size_t patient_count;
    bool heard, heard_data, peer_going_away;
};

static struct stream *stream_of(const struct channel *channel) {
    return CONTAINER_OF(channel, struct stream, channel);
}

static void send_frame(struct yamux *session, struct header header, const struct span *body,
                       size_t count) {
    uint8_t bytes[HEADER_BYTES] = {0, header.type};
    store_be(bytes + 2, 2, header.flags);
    store_be(bytes + 4, 4, header.id);
    store_be(bytes + 8, 4, header.length);
    struct span parts[1 + MAX_PARTS] = {span_of(bytes, sizeof(bytes))};
    for (size_t i = 0; i < count; i++)
        parts[1 + i] = body[i];
    channel_write_parts(session->transport, parts, 1 + count);
}

static void send_control(struct stream *stream, uint16_t flags, uint32_t credit) {
    send_frame(stream->session, (struct header){TYPE_WINDOW, flags, stream->id, credit}, NULL, 0);
}

static void give_credit(struct stream *stream) {
    uint32_t owed = stream->window - stream->may_receive;
    if (!stream->session || !stream->announced || stream->channel.paused || stream->fin_received ||
        owed < MIN(stream->window / 2, MAX_OWED_BYTES))
        return;
    stream->may_receive += owed;
    send_control(stream, 0, owed);
}

static uint64_t now_us(void) {
    return uv_hrtime() / 1000;
}

static bool is_bounded(const struct stream *stream) {
    return stream->session->terminal_count && !stream->is_terminal;
}

/* A yamux answers a ping when it has read all that came before. */
static void send_ping(struct yamux *session, uint32_t number) {
    send_frame(session, (struct header){TYPE_PING, FLAG_SYN, 0, number}, NULL, 0);
}

static void mark_flight(const struct stream *stream) {
    struct yamux *session = stream->session;
    if (is_bounded(stream) && flight_needs_mark(&session->flight))
        send_ping(session, MARK_PING | flight_mark(&session->flight, now_us()));
}

static void send_data(struct stream *stream, const struct span *parts, size_t count) {
    uint32_t len = (uint32_t)spans_length(parts, count);
    if (!stream->announced)
        send_control(stream, FLAG_SYN, 0);
    stream->announced = true;
    stream->may_send -= len;
    send_frame(stream->session, (struct header){TYPE_DATA, 0, stream->id, len}, parts, count);
    if (is_bounded(stream))
        flight_add(&stream->session->flight, len);
    mark_flight(stream);
    give_credit(stream);
}

static struct stream **line_of(const struct stream *stream) {
    struct yamux *session = stream->session;
    return stream->is_terminal ? &session->waiting_terminals : &session->waiting_others;
}

static bool has_waiting(const struct yamux *session) {
    return session->waiting_terminals || session->waiting_others;
}

static void stop_waiting(struct stream *stream) {
    if (stream->prev)
        DL_DELETE(*line_of(stream), stream);
    stream->prev = NULL;
}

static void on_pump(void *ctx);

/* Takes the stream out of its session. Its owner may still hold it. */
static void detach(struct stream *stream, const struct error *err) {
    if (stream->session) {
        stop_waiting(stream);
        if (stream->is_terminal && !--stream->session->terminal_count)
            defer(&stream->session->pump, on_pump, stream->session);
        stream->session->patient_count -= stream->is_patient;
        HASH_DEL(stream->session->streams, stream);
        stream->session = NULL;
    }
    buf_clear(&stream->out);
    timer_stop(&stream->linger);
    if (stream->channel.closed)
        free_later(stream);
    else
        channel_fail(&stream->channel, err);
}

/* Follows every change of state. */
static void settle(struct stream *stream) {
    struct yamux *session = stream->session;
    if (!session)
        return;
    if (stream->out.len && stream->may_send && !stream->prev) {
        DL_APPEND(*line_of(stream), stream);
        defer(&session->pump, on_pump, session);
    }
    if ((stream->channel.closed || stream->is_ending) && !stream->out.len) {
        if (stream->announced && !stream->fin_sent)
            send_control(stream, FLAG_FIN, 0);
        stream->fin_sent = true;
        if (stream->channel.closed && (stream->fin_received || !stream->announced))
            detach(stream, NULL);
    }
}

static bool transport_has_room(const struct yamux *session) {
    return channel_queued(session->transport) < TRANSPORT_HIGH_BYTES;
}

static size_t turn_bytes(const struct stream *stream) {
    return is_bounded(stream) ? MIN(flight_room(&stream->session->flight), TURN_BYTES) : TURN_BYTES;
}

/* Returns whether it sent anything. */
static bool give_turn(struct stream *stream) {
    if (!stream || !transport_has_room(stream->session))
        return false;
    mark_flight(stream);
    struct span turn = buf_span(&stream->out);
    turn.len = MIN(turn.len, MIN(turn_bytes(stream), stream->may_send));
    if (!turn.len)
        return false;
    stop_waiting(stream);
    send_data(stream, &turn, 1);
    buf_consume(&stream->out, turn.len);
    settle(stream);
    if (!stream->out.len)
        channel_drained(&stream->channel);
    return true;
}

static void on_pump(void *ctx) {
    struct yamux *session = ctx;
    for (bool has_sent = true; has_sent;) {
        has_sent = give_turn(session->waiting_terminals);
        has_sent |= give_turn(session->waiting_others);
    }
}

static void stream_write(struct channel *channel, const struct span *parts, size_t count) {
    struct stream *stream = stream_of(channel);
    size_t len = spans_length(parts, count);
    struct yamux *session = stream->session;
    bool has_turn = (stream->is_terminal && len <= KEY_BYTES) ||
                    (!has_waiting(session) && len <= turn_bytes(stream));
    if (has_turn && !stream->out.len && count <= MAX_PARTS && len <= stream->may_send &&
        transport_has_room(session)) {
        send_data(stream, parts, count);
        if (has_waiting(session)) /* keys alone could keep the transport from ever draining */
            defer(&session->pump, on_pump, session);
        return;
    }
    for (size_t i = 0; i < count; i++)
        buf_append(&stream->out, parts[i]);
    settle(stream);
}

static size_t stream_queued(const struct channel *channel) {
    return stream_of(channel)->out.len;
}

static void stream_pause_changed(struct channel *channel) {
    give_credit(stream_of(channel));
}

static void on_linger_over(void *ctx) {
    struct stream *stream = ctx;
    /* After our FIN a reset would only make a slow reader lose what it already holds. */
    if (!stream->fin_sent)
        send_control(stream, FLAG_RST, 0);
    detach(stream, NULL);
}

static void stream_close(struct channel *channel) {
    struct stream *stream = stream_of(channel);
    if (!stream->session) {
        free_later(stream);
        return;
    }
    timer_start(&stream->linger, LINGER_MS, on_linger_over, stream);
    give_credit(stream);
    settle(stream);
}

static const struct channel_ops stream_ops = {stream_write, stream_queued, stream_pause_changed,
                                              stream_close};

static struct stream *stream_new(struct yamux *session, uint32_t id) {
    struct stream *stream = NEW(struct stream);
    *stream = (struct stream){.channel.ops = &stream_ops, .session = session, .id = id};
    stream->window = session && session->initial_window ? session->initial_window : INITIAL_WINDOW;
    stream->may_send = stream->may_receive = stream->window;
    if (session)
        HASH_ADD(hh, session->streams, id, sizeof(id), stream);
    return stream;
}

static struct stream *find_stream(const struct yamux *session, uint32_t id) {
    struct stream *stream;
    HASH_FIND(hh, session->streams, &id, sizeof(id), stream);
    return stream;
}

static void shut_down(struct yamux *session, const struct error *cause) {
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "%s", cause->message);
    while (session->streams)
        detach(session->streams, &err);
    defer_cancel(&session->pump);
    channel_close(TAKE(session->transport));
}

static void fail(struct yamux *session, const struct error *err) {
    shut_down(session, err);
    session->events->on_failure(session->ctx, err);
}

/* FIN and RST take effect after the frame's body. */
static void finish_frame(struct yamux *session, const struct header *header) {
    struct stream *stream = find_stream(session, header->id);
    if (stream && header->flags & FLAG_RST) {
        struct error err;
        error_set(&err, ERR_UNKNOWN_OUTCOME, "the peer reset the stream");
        detach(stream, &err);
    } else if (stream) {
        if (header->flags & FLAG_FIN) {
            stream->fin_received = true;
            channel_end(&stream->channel);
        }
        settle(stream);
    }
}

static int accept_stream(struct yamux *session, uint32_t id, struct error *err) {
    if (!id || id % 2 == session->next_id % 2 || find_stream(session, id))
        return error_set(err, ERR_PROTOCOL, "yamux: stream %u cannot be opened", id);
    if (HASH_COUNT(session->streams) >= YAMUX_MAX_STREAMS) {
        send_frame(session, (struct header){TYPE_WINDOW, FLAG_RST, id, 0}, NULL, 0);
        return 0;
    }
    struct stream *stream = stream_new(session, id);
    stream->announced = true;
    send_control(stream, FLAG_ACK, 0);
    session->events->on_stream(session->ctx, &stream->channel);
    return 0;
}

static int read_stream_header(struct yamux *session, struct header header, struct error *err) {
    if (header.flags & FLAG_SYN && accept_stream(session, header.id, err) < 0)
        return -1;
    struct stream *stream = find_stream(session, header.id);
    if (stream && header.type == TYPE_WINDOW)
        stream->may_send += header.length;
    else if (stream && header.length > stream->may_receive)
        return error_set(err, ERR_PROTOCOL, "yamux: stream %u exceeded its window", header.id);
    if (header.type == TYPE_DATA && header.length)
        session->body = header;
    else
        finish_frame(session, &header);
    return 0;
}

static void read_pong(struct yamux *session, uint32_t number) {
    if (!(number & MARK_PING)) {
        session->next_pong = number + 1;
        return;
    }
    flight_confirm(&session->flight, (uint16_t)number, now_us());
    defer(&session->pump, on_pump, session);
}

static int read_header(struct yamux *session, const uint8_t *bytes, struct error *err) {
    struct header header = {bytes[1], (uint16_t)load_be(bytes + 2, 2),
                            (uint32_t)load_be(bytes + 4, 4), (uint32_t)load_be(bytes + 8, 4)};
    if (bytes[0] != 0 || header.type > TYPE_GO_AWAY)
        return error_set(err, ERR_PROTOCOL, "the peer does not speak yamux");
    if (channel_queued(session->transport) > TRANSPORT_MAX_BYTES)
        return error_set(err, ERR_PROTOCOL, "yamux: the peer sends but does not read");
    if (header.type == TYPE_GO_AWAY) {
        session->peer_going_away = true;
        return header.length ? error_set(err, ERR_PROTOCOL, "yamux: the peer gave up") : 0;
    }
    if (header.type != TYPE_PING)
        return read_stream_header(session, header, err);
    if (header.flags & FLAG_SYN)
        send_frame(session, (struct header){TYPE_PING, FLAG_ACK, 0, header.length}, NULL, 0);
    else
        read_pong(session, header.length);
    return 0;
}

static size_t read_body(struct yamux *session, struct span data) {
    data = span_take(&data, session->body.length);
    session->body.length -= (uint32_t)data.len;
    session->heard_data = true;
    session->flight.received += data.len;
    struct stream *stream = find_stream(session, session->body.id);
    if (stream && !stream->fin_received) {
        stream->may_receive -= (uint32_t)data.len;
        channel_deliver(&stream->channel, data);
        give_credit(stream);
    }
    if (!session->body.length)
        finish_frame(session, &session->body);
    return data.len;
}

static size_t on_data(void *ctx, struct span data) {
    struct yamux *session = ctx;
    session->heard = true;
    if (session->body.length)
        return read_body(session, data);
    if (data.len < HEADER_BYTES)
        return 0;
    struct error err;
    if (read_header(session, data.data, &err) < 0)
        fail(session, &err);
    return HEADER_BYTES;
}

static void on_end(void *ctx, const struct error *err) {
    struct error closed;
    error_set(&closed, ERR_UNAVAILABLE, "the peer closed the connection");
    fail(ctx, err ? err : &closed);
}

struct yamux *yamux_new(struct channel *transport, bool dialled, const struct yamux_events *events,
                        void *ctx) {
    static const struct channel_events transport_events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_pump};
    struct yamux *session = NEW(struct yamux);
    *session = (struct yamux){
        .transport = transport, .events = events, .ctx = ctx, .next_id = dialled ? 1 : 2};
    channel_listen(transport, &transport_events, session);
    return session;
}

void yamux_close(struct yamux *session) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the link was closed");
    shut_down(session, &err);
    free_later(session);
}

unsigned yamux_tick(struct yamux *session) {
    session->silent_ticks = session->heard ? 0 : session->silent_ticks + 1;
    if (session->heard && session->next_pong != session->next_ping)
        session->congested_at_ms = loop_now_ms();
    if ((!session->heard || session->heard_data) && session->transport)
        send_ping(session, session->next_ping++);
    uint16_t mark; /* Go's yamux drops an answer that it cannot send in time */
    if (session->transport && flight_repeat_mark(&session->flight, &mark))
        send_ping(session, MARK_PING | mark);
    session->heard = session->heard_data = false;
    return session->silent_ticks;
}

void yamux_note_progress(struct yamux *session) {
    session->heard = true;
    session->congested_at_ms = loop_now_ms();
}

bool yamux_was_congested(const struct yamux *session, uint64_t period_ms) {
    return session->congested_at_ms && loop_now_ms() - session->congested_at_ms < period_ms;
}

bool yamux_has_patient_streams(const struct yamux *session) {
    return session->patient_count;
}

void yamux_fail_impatient_streams(struct yamux *session, const struct error *err) {
    for (struct stream *stream = session->streams; stream; stream = stream->hh.next)
        if (!stream->is_patient)
            channel_fail(&stream->channel, err);
}

struct channel *yamux_open(struct yamux *session) {
    if (session->transport && !session->peer_going_away && session->next_id <= UINT32_MAX &&
        HASH_COUNT(session->streams) < YAMUX_MAX_STREAMS) {
        session->next_id += 2;
        return &stream_new(session, (uint32_t)(session->next_id - 2))->channel;
    }
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the link takes no more streams");
    struct stream *stream = stream_new(NULL, 0);
    channel_fail(&stream->channel, &err);
    return &stream->channel;
}

void yamux_set_initial_window(struct yamux *session, uint32_t window) {
    session->initial_window = window;
}

void yamux_end(struct channel *channel) {
    stream_of(channel)->is_ending = true;
    settle(stream_of(channel));
}

void yamux_widen(struct channel *channel, uint32_t window) {
    struct stream *stream = stream_of(channel);
    stream->window = MAX(stream->window, window);
    give_credit(stream);
}

void yamux_set_terminal(struct channel *channel) {
    struct stream *stream = channel->ops == &stream_ops ? stream_of(channel) : NULL;
    if (!stream || !stream->session || stream->is_terminal)
        return;
    stop_waiting(stream);
    stream->is_terminal = true;
    stream->session->terminal_count++;
    settle(stream);
}

void yamux_set_patient(struct channel *channel) {
    struct stream *stream = channel->ops == &stream_ops ? stream_of(channel) : NULL;
    if (!stream || !stream->session || stream->is_patient)
        return;
    stream->is_patient = true;
    stream->session->patient_count++;
}

void yamux_reset(struct channel *channel) {
    struct stream *stream = stream_of(channel);
    if (stream->session && stream->announced) {
        send_control(stream, FLAG_RST, 0);
        stream->fin_sent = stream->fin_received = true;
    }
    buf_clear(&stream->out);
    if (stream->session)
        stop_waiting(stream);
    channel_close(channel);
}
