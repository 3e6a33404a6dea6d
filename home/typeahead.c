#include "home/typeahead.h"

#define MAX_PREVIEWS 32 /* for one frame, which may be binary */

static bool may_be_signal(uint8_t byte) {
    return (byte < ' ' || byte == 0x7f) && !strchr("\t\n\r\033", byte);
}

/* The last byte always goes: it tells how much waits, and any key can be made a signal. */
void typeahead_preview(struct frame_stream *stream, const struct frame *held) {
    size_t places[MAX_PREVIEWS], count = 0;
    for (size_t at = held->data.len; at-- && count < MAX_PREVIEWS;)
        if (!count || may_be_signal(held->data.data[at]))
            places[count++] = at;
    while (count--)
        frame_stream_send(stream, &(struct frame){FRAME_PREVIEW, held->offset + places[count],
                                                  .data = {held->data.data + places[count], 1}});
}

static bool was_pressed(const struct typeahead *typeahead, uint8_t key) {
    return typeahead->pressed_keys[key / 8] & 1 << key % 8;
}

bool typeahead_judge(struct typeahead *typeahead, struct source *source,
                     const struct frame *frame) {
    uint64_t from = MAX(frame->offset, typeahead->judged_end);
    uint64_t end = frame->offset + frame->data.len;
    struct terminal_keys keys;
    typeahead->judged_end = MAX(typeahead->judged_end, end);
    if (from >= end || !source->terminal || !source->terminal->read_keys(source, &keys))
        return false;
    bool is_pressed[SIGNAL_KEY_COUNT] = {0}, has_discarded = false;
    for (uint64_t at = from; at < end; at++) {
        uint8_t key = frame->data.data[at - frame->offset];
        if (!key || (at && at == typeahead->quoted_offset))
            continue;
        if (key == keys.quote)
            typeahead->quoted_offset = at + 1;
        const uint8_t *found = memchr(keys.signals, key, sizeof(keys.signals));
        if (!found)
            continue;
        if (!is_pressed[found - keys.signals]) /* signals that come at once count as one anyway */
            source->terminal->press(source, key);
        is_pressed[found - keys.signals] = true;
        if ((has_discarded = keys.discards)) {
            typeahead->discarded_end = at + 1;
        } else {
            typeahead->pressed_end = at + 1;
            typeahead->pressed_keys[key / 8] |= (uint8_t)(1 << key % 8);
        }
    }
    return has_discarded;
}

void typeahead_discard(struct typeahead *typeahead) {
    typeahead->discarded_end = typeahead->judged_end;
}

bool typeahead_cut(struct typeahead *typeahead, struct frame *frame) {
    struct span *data = &frame->data;
    if (frame->offset >= typeahead->pressed_end)
        memset(typeahead->pressed_keys, 0, sizeof(typeahead->pressed_keys));
    if (frame->offset < typeahead->discarded_end) {
        data->len = MIN(data->len, typeahead->discarded_end - frame->offset);
        return true;
    }
    for (size_t i = 0; i < data->len && frame->offset + i < typeahead->pressed_end; i++) {
        if (was_pressed(typeahead, data->data[i])) {
            data->len = MAX(i, 1);
            return i == 0;
        }
    }
    return false;
}
