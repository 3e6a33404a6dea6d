#include "stream/nomad/edge.h"

#include "base/record.h"
#include "base/text.h"
#include "home/frame_queue.h"
#include "mux/yamux.h"
#include "net/budget.h"
#include "rpc/wire.h"
#include "stream/nomad/line_editor.h"

#define SIZE_WAIT_MS 100
/* Of JSON that is parsed before the start, when no account pays for the time. */
#define MAX_EARLY_BYTES (64 * KIB)
#define INPUT_WINDOW_BYTES MIB
/* Go's JSON decoder doubles a new buffer for each message, and one size is 63.5 KiB. The base64 of
 * 48 KiB would just miss that, and leave Nomad's CLI nearly twice the garbage. */
#define MESSAGE_DATA_BYTES (47 * KIB)
#define MAX_TYPED_BYTES (64 * KIB)
#define MAX_QUEUED_FOR_ECHO_BYTES MIB /* a caller who does not read gets no echo */

struct edge {
    struct frame_stream frames;
    bool on_websocket, tty, awaits_handshake, input_ended;
    bool has_started;
    struct buf typed; /* on a terminal: waits until it is known whether the command has one */
    bool is_typing_closed;
    struct line_editor *editor; /* if it has none */
    struct unpacker unpacker;
    json_t *start; /* the start frame's fields, until it is delivered */
    struct timer size_wait;
    size_t early_bytes;
    struct buf unparsed;     /* the message that went past MAX_EARLY_BYTES */
    struct frame_queue held; /* frames that wait for the start, or for a pause to end */
    struct deferred catch_up;
    char *task_fate; /* from a notice, until the exit */
    uint64_t input_end, input_acknowledged;
    size_t input_frames; /* since all input was last acknowledged */
    uint64_t output_end, output_acknowledged;
};

static bool can_deliver(const struct edge *edge) {
    return !edge->start && !edge->frames.paused && !edge->frames.closed;
}

static void deliver(struct edge *edge, struct frame frame) {
    if (can_deliver(edge) && !edge->held.first)
        edge->frames.events->on_frame(edge->frames.ctx, &frame);
    else if (!edge->frames.closed)
        frame_queue_push(&edge->held, &frame);
}

static void throttle(struct edge *edge) {
    size_t in_flight = edge->input_end - edge->input_acknowledged +
                       edge->input_frames * frame_weight(&(struct frame){0});
    if (edge->frames.closed)
        return;
    usage_hold(edge->frames.channel->usage, HELD_BY_EDGE,
               edge->held.weight + edge->unparsed.len + edge->typed.len);
    channel_pause(edge->frames.channel, edge->frames.paused || edge->unparsed.len ||
                                            in_flight >= INPUT_WINDOW_BYTES ||
                                            edge->typed.len >= MAX_TYPED_BYTES);
}

static size_t on_data(void *ctx, struct span data);
static void deliver_typed(struct edge *edge);

static void on_catch_up(void *ctx) {
    struct edge *edge = ctx;
    if (can_deliver(edge) && edge->unparsed.len) {
        AUTO_BUF struct buf message = edge->unparsed;
        edge->unparsed = (struct buf){0};
        on_data(edge, buf_span(&message));
    }
    deliver_typed(edge);
    while (can_deliver(edge) && edge->held.first) {
        AUTO_FREE struct queued_frame *next = frame_queue_pop(&edge->held);
        edge->frames.events->on_frame(edge->frames.ctx, &next->frame);
    }
    if (edge->frames.closed)
        return;
    throttle(edge);
    if (edge->output_acknowledged < edge->output_end && !channel_queued(edge->frames.channel)) {
        edge->output_acknowledged = edge->output_end;
        deliver(edge, (struct frame){FRAME_ACK, .offset = edge->output_end});
    }
}

static void catch_up_soon(struct edge *edge) {
    if (!edge->frames.closed)
        defer(&edge->catch_up, on_catch_up, edge);
}

static void deliver_start(void *ctx) {
    struct edge *edge = ctx;
    json_auto_t *fields = TAKE(edge->start);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, fields);
    timer_stop(&edge->size_wait);
    edge->frames.events->on_frame(edge->frames.ctx,
                                  &(struct frame){FRAME_START, .data = buf_span(&bytes)});
    catch_up_soon(edge);
}

static void await_size(struct edge *edge) {
    timer_start(&edge->size_wait, edge->tty ? SIZE_WAIT_MS : 0, deliver_start, edge);
}

static void deliver_input(struct edge *edge, struct frame frame) {
    frame.offset = edge->input_end;
    edge->input_end += frame_units(&frame);
    edge->input_frames++;
    deliver(edge, frame);
}

static void deliver_data(struct edge *edge, struct span data) {
    while (data.len && !edge->input_ended)
        deliver_input(edge, (struct frame){FRAME_DATA, .data = span_take(&data, FRAME_DATA_BYTES)});
}

static void end_input(struct edge *edge) {
    if (edge->input_ended)
        return;
    edge->input_ended = true;
    deliver_input(edge, (struct frame){.type = FRAME_END});
}

static void write_in_pieces(struct edge *edge, struct frame frame);

static void edit_lines(struct edge *edge, struct span keys) {
    bool has_signalled = false;
    do {
        AUTO_BUF struct buf input = {0}, echo = {0};
        enum line_event event = line_editor_type(edge->editor, &keys, &input, &echo);
        bool is_last = edge->is_typing_closed && !keys.len;
        if (is_last)
            line_editor_flush(edge->editor, &input);
        if (echo.len && channel_queued(edge->frames.channel) < MAX_QUEUED_FOR_ECHO_BYTES)
            write_in_pieces(
                edge, (struct frame){FRAME_DATA, .stream = STREAM_STDOUT, .data = buf_span(&echo)});
        deliver_data(edge, buf_span(&input));
        if (event == LINE_END_OF_INPUT || is_last)
            end_input(edge);
        if (event != LINE_INTERRUPT && event != LINE_QUIT)
            continue;
        /* One is enough, and no window bounds them. */
        if (!has_signalled)
            deliver(edge, (struct frame){FRAME_SIGNAL, .data = span_of_text(
                                                           event == LINE_QUIT ? "QUIT" : "INT")});
        has_signalled = true;
    } while (keys.len && !edge->frames.closed);
}

/* A real terminal's input has no end, so more may follow a close. */
static void deliver_typed(struct edge *edge) {
    if (!edge->has_started || edge->frames.closed)
        return;
    AUTO_BUF struct buf keys = edge->typed;
    edge->typed = (struct buf){0};
    if (edge->editor)
        edit_lines(edge, buf_span(&keys));
    else
        deliver_data(edge, buf_span(&keys));
}

static void handle_input(struct edge *edge, const struct nomad_input *input) {
    if (input->has_size && edge->tty && edge->start) {
        json_object_set_new(edge->start, "Rows", json_integer(input->rows));
        json_object_set_new(edge->start, "Columns", json_integer(input->columns));
        deliver_start(edge);
    } else if (input->has_size && edge->tty && !edge->editor) {
        deliver(edge, (struct frame){FRAME_RESIZE, .rows = input->rows, .columns = input->columns});
    }
    if (!edge->tty) {
        deliver_data(edge, buf_span(&input->data));
        if (input->close)
            end_input(edge);
    } else if (!edge->frames.closed) {
        buf_append(&edge->typed, buf_span(&input->data));
        edge->is_typing_closed |= input->close;
        deliver_typed(edge);
    }
    throttle(edge);
}

static ssize_t read_handshake(struct edge *edge, struct span message, struct error *err) {
    AUTO_FREE char *token = nomad_handshake_token(message, err);
    if (!token)
        return -1;
    json_set_text(edge->start, "AuthToken", token);
    edge->awaits_handshake = false;
    await_size(edge);
    return (ssize_t)message.len;
}

/* Starts without the terminal's size, and leaves the message until the caller has been let in. */
static ssize_t postpone(struct edge *edge, struct span message, struct error *err) {
    if (edge->awaits_handshake)
        return error_set(err, ERR_TOO_LARGE, "the handshake is over %zu bytes", MAX_EARLY_BYTES);
    buf_append(&edge->unparsed, message);
    deliver_start(edge);
    return (ssize_t)message.len;
}

static ssize_t read_input(struct edge *edge, struct span data, struct nomad_input *input,
                          struct error *err) {
    if (edge->on_websocket && edge->start && (edge->early_bytes += data.len) > MAX_EARLY_BYTES)
        return postpone(edge, data, err);
    if (edge->awaits_handshake)
        return read_handshake(edge, data, err);
    if (edge->on_websocket)
        return nomad_input_from_json(data, input, err) < 0 ? -1 : (ssize_t)data.len;
    json_auto_t *message = NULL;
    ssize_t used = unpack_next(&edge->unpacker, data, &message, err);
    nomad_input_from_rpc(message, input);
    return used;
}

static size_t on_data(void *ctx, struct span data) {
    struct edge *edge = ctx;
    struct nomad_input input = {0};
    struct error err;
    ssize_t used = read_input(edge, data, &input, &err);
    if (used < 0)
        edge->frames.events->on_end(edge->frames.ctx, &err);
    else
        handle_input(edge, &input);
    buf_clear(&input.data);
    return (size_t)MAX(used, 0);
}

static void on_drained(void *ctx) {
    catch_up_soon(ctx);
    frame_stream_on_channel_drained(ctx);
}

static void write_output(struct edge *edge, const struct frame *frame) {
    AUTO_BUF struct buf json = {0};
    nomad_output_to_json(frame, &json);
    if (edge->on_websocket) {
        channel_write(edge->frames.channel, buf_span(&json));
        return;
    }
    json_t *payload = json_stringn_nocheck(buf_text(&json), json.len);
    rpc_write(edge->frames.channel, json_pack("{sn so}", "Error", "Payload", payload));
}

static void write_in_pieces(struct edge *edge, struct frame frame) {
    struct span rest = frame.data;
    do {
        frame.data = span_take(&rest, MESSAGE_DATA_BYTES);
        write_output(edge, &frame);
    } while (rest.len && frame.type == FRAME_DATA);
}

static void write_to_screen(struct edge *edge, struct frame frame) {
    AUTO_BUF struct buf screen = {0};
    line_editor_print(frame.data, &screen);
    frame.data = buf_span(&screen);
    write_in_pieces(edge, frame);
}

static void read_started(struct edge *edge, const struct frame *started) {
    struct error ignored;
    json_auto_t *fields = frame_fields(started, &ignored);
    if (edge->tty && !edge->has_started && !json_bool_at(fields, "Tty"))
        edge->editor = NEW(struct line_editor);
    edge->has_started = true;
}

static void write_error(struct edge *edge, const struct frame *frame) {
    struct error err;
    frame_error(frame, &err);
    /* Nomad sends a denial with no code, and closes with 1011 for that or a fault of its own. */
    bool is_internal = err.code == ERR_DENIED || err.code >= ERR_FAILED;
    if (edge->on_websocket) {
        websocket_set_close_reason(
            edge->frames.channel, is_internal ? WEBSOCKET_INTERNAL : WEBSOCKET_POLICY, err.message);
        return;
    }
    json_t *code = err.code == ERR_DENIED ? json_null() : json_integer(err.code);
    rpc_write(edge->frames.channel,
              json_pack("{s{so ss} sn}", "Error", "Code", code, "Message", err.message, "Payload"));
}

static void write_remark(struct edge *edge, const char *label, const char *text) {
    AUTO_FREE char *safe = text_printable(text);
    AUTO_FREE char *line = xasprintf("orch: %s%.1024s%s", label, safe, edge->tty ? "\r\n" : "\n");
    write_output(edge,
                 &(struct frame){FRAME_DATA, .stream = STREAM_STDERR, .data = span_of_text(line)});
}

/* The dialect has no notices, so those that matter go to stderr. A pipe's is closed at its exit. */
static void read_notice(struct edge *edge, const struct frame *notice) {
    struct error ignored;
    json_auto_t *fields = frame_fields(notice, &ignored);
    if (json_bool_at(fields, "Caveat")) {
        write_remark(edge, "warning: ", json_text_at(fields, "Text"));
    } else if (edge->tty && !edge->editor && text_equal(json_text_at(fields, "Ending"), "task")) {
        free(edge->task_fate);
        edge->task_fate = text_cut(json_text_at(fields, "Cause"), MAX_REASON_BYTES);
    }
}

static void edge_send(struct frame_stream *frames, const struct frame *frame) {
    struct edge *edge = CONTAINER_OF(frames, struct edge, frames);
    if (frame->type == FRAME_ERROR) {
        write_error(edge, frame);
    } else if (frame->type == FRAME_STARTED) {
        read_started(edge, frame);
    } else if (frame->type == FRAME_NOTICE) {
        read_notice(edge, frame);
    } else if (frame->type == FRAME_ACK) {
        edge->input_acknowledged = MIN(frame->offset, edge->input_end);
        /* Which frames the acknowledgement covers is unknown, but each other frame has a byte at
         * least. */
        edge->input_frames = MIN(edge->input_frames, edge->input_end - edge->input_acknowledged);
    } else if (frame_units(frame) && frame->type != FRAME_ENTRY) {
        if (edge->task_fate && frame->type == FRAME_EXIT)
            write_remark(edge, "", edge->task_fate);
        if (edge->editor && frame->type == FRAME_DATA)
            write_to_screen(edge, *frame);
        else
            write_in_pieces(edge, *frame);
        edge->output_end = frame->offset + frame_units(frame);
    }
    catch_up_soon(edge);
}

static void edge_pause_changed(struct frame_stream *frames) {
    struct edge *edge = CONTAINER_OF(frames, struct edge, frames);
    throttle(edge);
    catch_up_soon(edge);
}

static void edge_release(struct frame_stream *frames) {
    struct edge *edge = CONTAINER_OF(frames, struct edge, frames);
    json_decref(TAKE(edge->start));
    timer_stop(&edge->size_wait);
    defer_cancel(&edge->catch_up);
    buf_clear(&edge->unparsed);
    buf_clear(&edge->typed);
    free(TAKE(edge->task_fate));
    free_later(edge->editor);
    frame_queue_clear(&edge->held);
    free_later(edge);
}

static struct edge *edge_new(struct channel *channel, bool tty, bool expects_handshake) {
    static const struct frame_stream_ops ops = {edge_send, edge_pause_changed, edge_release};
    static const struct channel_events events = {
        .on_data = on_data, .on_end = frame_stream_on_channel_end, .on_drained = on_drained};
    struct edge *edge = NEW(struct edge);
    *edge = (struct edge){.frames = {.ops = &ops, .channel = channel, .cannot_resume = true},
                          .tty = tty,
                          .awaits_handshake = expects_handshake,
                          .unpacker.limit = NOMAD_MAX_MESSAGE_BYTES,
                          .start = json_object()};
    channel_listen(channel, &events, edge);
    if (!expects_handshake)
        await_size(edge);
    return edge;
}

struct frame_stream *nomad_edge_on_websocket(struct channel *websocket, bool tty,
                                             bool expects_handshake) {
    if (tty)
        websocket_pace(websocket);
    struct edge *edge = edge_new(websocket, tty, expects_handshake);
    edge->on_websocket = true;
    return &edge->frames;
}

struct frame_stream *nomad_edge_on_rpc_stream(struct channel *stream, bool tty) {
    yamux_set_patient(stream);
    return &edge_new(stream, tty, false)->frames;
}
