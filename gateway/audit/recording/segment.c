#include "gateway/audit/recording/segment.h"

#include <inttypes.h>

#include "base/format.h"
#include "base/text.h"

#define NAME_DIGITS 19
#define NAME_SUFFIX ".rec"
#define MARK_HEAD_BYTES 5 /* the label's length, and `lead_ms` */

char *segment_name_format(struct segment_name name) {
    return xasprintf("%0*" PRId64 "-%0*" PRId64 NAME_SUFFIX, NAME_DIGITS, name.began_ns,
                     NAME_DIGITS, name.first);
}

static bool read_number(const char *text, int64_t *number) {
    char digits[NAME_DIGITS + 1] = {0};
    memcpy(digits, text, NAME_DIGITS);
    return strspn(digits, "0123456789") == NAME_DIGITS && text_to_int(digits, 0, INT64_MAX, number);
}

bool segment_name_parse(const char *text, struct segment_name *name) {
    return strlen(text) == NAME_DIGITS + 1 + NAME_DIGITS + strlen(NAME_SUFFIX) &&
           text[NAME_DIGITS] == '-' && text_ends_with(text, NAME_SUFFIX) &&
           read_number(text, &name->began_ns) && read_number(text + NAME_DIGITS + 1, &name->first);
}

int segment_take_header(struct span *file, struct error *err) {
    const size_t version_at = SEGMENT_HEADER_BYTES - 1;
    struct span header = span_take(file, SEGMENT_HEADER_BYTES);
    if (header.len < SEGMENT_HEADER_BYTES)
        return 0;
    if (memcmp(header.data, SEGMENT_HEADER, version_at) != 0 || !header.data[version_at])
        return error_set(err, ERR_INVALID, "the file is damaged");
    return format_check(header.data[version_at], SEGMENT_FORMAT, err);
}

void segment_put_mark(struct buf *data, const struct mark *mark) {
    uint8_t head[MARK_HEAD_BYTES] = {mark ? (uint8_t)strlen(mark->label) : 0};
    store_be(head + 1, sizeof(mark->lead_ms), mark ? mark->lead_ms : 0);
    buf_append(data, span_of(head, sizeof(head)));
    if (mark)
        buf_append(data, span_of_text(mark->label));
}

bool segment_take_mark(struct span *marks, struct mark *mark) {
    struct span head = span_take(marks, MARK_HEAD_BYTES);
    if (head.len < MARK_HEAD_BYTES || !head.data[0])
        return false;
    mark->lead_ms = (uint32_t)load_be(head.data + 1, sizeof(mark->lead_ms));
    struct span label = span_take(marks, head.data[0]);
    char text[sizeof(mark->label)] = {0};
    memcpy(text, label.data, label.len);
    text_copy(mark->label, sizeof(mark->label), text);
    return true;
}

bool segment_take_marked_entry(struct span *entries, uint64_t offset, struct frame *entry,
                               struct span *marks) {
    struct frame_reader reader = {0};
    struct error torn;
    ssize_t used = frame_read(&reader, *entries, entry, &torn);
    if (used <= 0 || entry->type != FRAME_ENTRY || entry->offset != offset)
        return false;
    span_take(entries, (size_t)used);
    *marks = entry->data;
    for (struct mark mark;
         entry->entry_kind & ENTRY_MARKED && segment_take_mark(&entry->data, &mark);) {
    }
    marks->len -= entry->data.len;
    entry->entry_kind &= (uint16_t)~ENTRY_MARKED;
    return true;
}

bool segment_take_entry(struct span *entries, uint64_t offset, struct frame *entry) {
    struct span marks;
    return segment_take_marked_entry(entries, offset, entry, &marks);
}

int segment_format_of(struct span entries, uint64_t first) {
    struct frame entry;
    for (struct span marks; segment_take_marked_entry(&entries, first++, &entry, &marks);)
        if (marks.len)
            return SEGMENT_FORMAT;
    return 1;
}

struct span segment_entries_from(struct span entries, uint64_t first, uint64_t from) {
    struct span wanted = entries;
    struct frame entry;
    for (uint64_t offset = first; segment_take_entry(&entries, offset, &entry); offset++)
        if (offset < from)
            wanted = entries;
    wanted.len -= entries.len;
    return wanted;
}
