#include "home/frame.h"

#include "rpc/wire.h"

#define PREFIX_BYTES 5 /* type and length */

/* What comes between the prefix and the data, in this order. */
static const struct layout {
    bool offset, stream, time;
    size_t numbers;
} layouts[FRAME_TYPE_COUNT] = {
    [FRAME_DATA] = {.offset = true, .stream = true},
    [FRAME_END] = {.offset = true, .stream = true},
    [FRAME_ACK] = {.offset = true},
    [FRAME_RESIZE] = {.numbers = 2},
    [FRAME_EXIT] = {.offset = true, .numbers = 2},
    [FRAME_ERROR] = {.numbers = 1},
    [FRAME_GAP] = {.offset = true},
    [FRAME_ENTRY] = {.offset = true, .time = true, .numbers = 1},
    [FRAME_WINDOW] = {.offset = true},
    [FRAME_PLACE] = {.offset = true},
    [FRAME_PREVIEW] = {.offset = true},
};

static size_t layout_size(const struct layout *layout) {
    return (layout->offset ? 8 : 0) + layout->stream + (layout->time ? 8 : 0) + 2 * layout->numbers;
}

size_t frame_units(const struct frame *frame) {
    if (frame->type == FRAME_DATA)
        return frame->data.len;
    return frame->type == FRAME_END || frame->type == FRAME_EXIT || frame->type == FRAME_ENTRY;
}

size_t entry_output_units(const struct frame *entry) {
    bool is_output = entry->entry_kind == ENTRY_STDOUT || entry->entry_kind == ENTRY_STDERR;
    return is_output ? MAX(entry->data.len, 1) : 0;
}

void frame_advance(struct frame *frame, size_t units) {
    frame->offset += span_take(&frame->data, units).len;
}

json_t *frame_fields(const struct frame *frame, struct error *err) {
    json_auto_t *fields = unpack_whole(frame->data, FRAME_MAX_BYTES, err);
    if (fields && !json_is_object(fields)) {
        error_set(err, ERR_INVALID, "frame type %d must hold a map", frame->type);
        return NULL;
    }
    return TAKE(fields);
}

json_t *ending_notice(enum session_ending ending, const char *cause) {
    return json_pack("{ss ss}", "Ending", session_ending_name(ending), "Cause", cause);
}

int frame_error(const struct frame *frame, struct error *err) {
    enum error_code code = frame->code >= 400 && frame->code < 600 ? frame->code : ERR_FAILED;
    AUTO_FREE char *text = xasprintf("%.*s", (int)frame->data.len,
                                     frame->data.len ? (const char *)frame->data.data : "");
    return rpc_error_of_peer(err, code, text);
}

static uint8_t *put(uint8_t *to, size_t width, uint64_t value) {
    store_be(to, width, value);
    return to + width;
}

size_t frame_write_head(const struct frame *frame, uint8_t out[FRAME_MAX_HEAD_BYTES]) {
    const struct layout *layout = &layouts[frame->type];
    uint8_t *at = put(out, 1, frame->type);
    at = put(at, 4, layout_size(layout) + frame->data.len);
    at = put(at, layout->offset ? 8 : 0, frame->offset);
    at = put(at, layout->stream, frame->stream);
    at = put(at, layout->time ? 8 : 0, frame->time_ms);
    for (size_t i = 0; i < layout->numbers; i++)
        at = put(at, 2, frame->numbers[i]);
    return (size_t)(at - out);
}

static uint64_t take(struct span *data, size_t width) {
    return load_be(span_take(data, width).data, width);
}

static size_t read_piece(struct frame_reader *reader, struct span data, struct frame *frame) {
    *frame = reader->current;
    frame->data = span_take(&data, reader->left);
    reader->left -= frame->data.len;
    reader->current.offset += frame->data.len;
    return frame->data.len;
}

ssize_t frame_read(struct frame_reader *reader, struct span data, struct frame *frame,
                   struct error *err) {
    *frame = (struct frame){0};
    if (reader->left)
        return (ssize_t)read_piece(reader, data, frame);
    if (data.len < PREFIX_BYTES)
        return 0;
    uint64_t type = take(&data, 1), length = take(&data, 4);
    struct frame head = {.type = type < FRAME_TYPE_COUNT ? type : FRAME_NONE};
    const struct layout *layout = &layouts[head.type];
    size_t fixed = layout_size(layout);
    if (length > FRAME_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a frame is over %zu bytes", FRAME_MAX_BYTES);
    if (length < fixed)
        return error_set(err, ERR_INVALID, "a frame of type %d is too short", head.type);
    bool in_pieces = head.type == FRAME_DATA || head.type == FRAME_NONE;
    if (data.len < (in_pieces ? fixed : length))
        return 0;
    head.offset = take(&data, layout->offset ? 8 : 0);
    head.stream = take(&data, layout->stream);
    head.time_ms = take(&data, layout->time ? 8 : 0);
    for (size_t i = 0; i < layout->numbers; i++)
        head.numbers[i] = (uint16_t)take(&data, 2);
    if (head.stream > STREAM_STDERR || head.offset > INT64_MAX)
        return error_set(err, ERR_INVALID, "a frame's stream or offset is out of range");
    if (in_pieces) {
        *reader = (struct frame_reader){head, length - fixed};
        return (ssize_t)(PREFIX_BYTES + fixed);
    }
    *frame = head;
    frame->data = span_take(&data, length - fixed);
    return (ssize_t)(PREFIX_BYTES + length);
}
