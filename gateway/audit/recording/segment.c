#include "gateway/audit/recording/segment.h"

#include <inttypes.h>

#include "base/format.h"
#include "base/text.h"

#define NAME_DIGITS 19
#define NAME_SUFFIX ".rec"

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
    return format_check(header.data[version_at], SEGMENT_HEADER[version_at], err);
}

bool segment_take_entry(struct span *entries, uint64_t offset, struct frame *entry) {
    struct frame_reader reader = {0};
    struct error torn;
    ssize_t used = frame_read(&reader, *entries, entry, &torn);
    if (used <= 0 || entry->type != FRAME_ENTRY || entry->offset != offset)
        return false;
    span_take(entries, (size_t)used);
    return true;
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
