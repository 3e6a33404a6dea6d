#include "gateway/audit/recording/cast.h"

#include <inttypes.h>
#include <openssl/crypto.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/audit/recording/segment.h"

#define REPLACEMENT "\xef\xbf\xbd"
#define MAX_TIME_MS (UINT64_C(1) << 40)
#define CURSOR_BYTES (3 * 8 + 1 + sizeof(((struct cast *)0)->held))

char *cast_to_cursor(const struct cast *cast) {
    uint8_t bytes[CURSOR_BYTES];
    store_be(bytes, 8, (uint64_t)cast->offset);
    store_be(bytes + 8, 8, (uint64_t)cast->time_ms);
    store_be(bytes + 16, 8, (uint64_t)cast->until_ms);
    bytes[24] = (uint8_t)(cast->is_at_keeper | cast->is_unverified << 1);
    memcpy(bytes + 25, cast->held, sizeof(cast->held));
    char *cursor = xmalloc(2 * CURSOR_BYTES + 1);
    OPENSSL_buf2hexstr_ex(cursor, 2 * CURSOR_BYTES + 1, NULL, bytes, sizeof(bytes), 0);
    return cursor;
}

int cast_from_cursor(struct cast *cast, const char *cursor, struct error *err) {
    uint8_t bytes[CURSOR_BYTES] = {0};
    bool is_valid = strlen(cursor) == 2 * CURSOR_BYTES &&
                    strspn(cursor, "0123456789ABCDEF") == 2 * CURSOR_BYTES &&
                    OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), NULL, cursor, 0);
    cast->offset = (int64_t)load_be(bytes, 8);
    cast->time_ms = (int64_t)load_be(bytes + 8, 8);
    cast->until_ms = (int64_t)load_be(bytes + 16, 8);
    cast->is_at_keeper = bytes[24] & 1;
    cast->is_unverified = bytes[24] & 2;
    memcpy(cast->held, bytes + 25, sizeof(cast->held));
    for (size_t i = 0; i < ARRAY_SIZE(cast->held); i++)
        is_valid = is_valid && cast->held[i].len <= sizeof(cast->held[i].bytes);
    if (!is_valid || cast->offset < 0 || cast->time_ms < 0 || cast->until_ms < 0)
        return error_set(err, ERR_INVALID, "the cursor is not one that a page has given");
    return 0;
}

static int append_json(const char *text, size_t len, void *out) {
    buf_append(out, span_of(text, len));
    return 0;
}

static int64_t size_or(int64_t size, int64_t otherwise) {
    return size > 0 && size <= UINT16_MAX ? size : otherwise;
}

void cast_write_header(const struct session_info *info, struct buf *out) {
    AUTO_FREE char *command = strings_join(&info->command, " ");
    json_auto_t *header =
        json_pack("{si sI sI sI ss* ss* s{ss*} sb}", "version", 2, "width",
                  (json_int_t)size_or(info->columns, DEFAULT_COLUMNS), "height",
                  (json_int_t)size_or(info->rows, DEFAULT_ROWS), "timestamp",
                  (json_int_t)(info->start_time_ns / SECOND_NS), "command", command, "title",
                  info->id, "env", "TERM", *info->term ? info->term : NULL, "tty", info->tty);
    if (info->record_limit)
        json_object_set_new(header, "limit", json_integer(info->record_limit));
    json_dump_callback(header, append_json, out, 0);
    buf_append(out, span_of_text("\n"));
}

/* `text` is UTF-8. */
static void write_event(const struct cast *cast, char code, struct span text, struct buf *out) {
    if (!text.len)
        return;
    json_auto_t *string = json_stringn((const char *)text.data, text.len);
    buf_printf(out, "[%" PRId64 ".%03d, \"%c\", ", cast->time_ms / 1000,
               (int)(cast->time_ms % 1000), code);
    json_dump_callback(string, append_json, out, JSON_ENCODE_ANY);
    buf_append(out, span_of_text("]\n"));
}

/* Returns how many leading bytes of `text` belong to one UTF-8 character, at least 1. Sets `needs`
 * to that character's full length, or to 0 if the first byte is invalid. */
static size_t measure_character(struct span text, size_t *needs) {
    uint8_t lead = text.data[0];
    *needs = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead > 0xf4)
        *needs = 0;
    /* The second byte's range shuts out overlong forms, surrogates and what is past U+10FFFF. */
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t has = 1;
    for (; has < MIN(*needs, text.len) && text.data[has] >= low && text.data[has] <= high; has++) {
        low = 0x80;
        high = 0xbf;
    }
    return has;
}

static char code_of(size_t kind) {
    return kind == ENTRY_STDIN ? 'i' : 'o';
}

static void write_data(struct cast *cast, const struct frame *entry, struct buf *out) {
    struct partial_char *held = &cast->held[entry->entry_kind];
    AUTO_BUF struct buf joined = {0}, text = {0};
    buf_append(&joined, span_of(held->bytes, held->len));
    buf_append(&joined, entry->data);
    *held = (struct partial_char){0};
    struct span rest = buf_span(&joined);
    size_t good = 0;
    while (good < rest.len) {
        size_t needs, has = measure_character(span_of(rest.data + good, rest.len - good), &needs);
        if (has == needs) {
            good += has;
            continue;
        }
        buf_append(&text, span_take(&rest, good));
        good = 0;
        struct span broken = span_take(&rest, has);
        if (needs && !rest.len) {
            held->len = (uint8_t)broken.len;
            memcpy(held->bytes, broken.data, broken.len);
        } else {
            buf_append(&text, span_of_text(REPLACEMENT));
        }
    }
    buf_append(&text, rest);
    write_event(cast, code_of(entry->entry_kind), buf_span(&text), out);
}

void cast_flush(struct cast *cast, struct buf *out) {
    for (size_t kind = 0; kind < ARRAY_SIZE(cast->held); kind++)
        if (cast->held[kind].len)
            write_event(cast, code_of(kind), span_of_text(REPLACEMENT), out);
    memset(cast->held, 0, sizeof(cast->held));
}

static void write_cut(struct cast *cast, size_t kind, struct buf *out) {
    if (cast->held[kind].len)
        write_event(cast, code_of(kind), span_of_text(REPLACEMENT), out);
    cast->held[kind].len = 0;
    write_event(cast, 'm', span_of_text(kind == ENTRY_STDIN ? CAST_INPUT_CUT : CAST_OUTPUT_CUT),
                out);
}

static void write_resize(const struct cast *cast, struct span size, struct buf *out) {
    char text[sizeof("65535x65535")] = {0};
    if (!size.len || size.len >= sizeof(text))
        return;
    memcpy(text, size.data, size.len);
    char *cross = strchr(text, 'x');
    if (!cross)
        return;
    *cross = 0;
    int64_t columns, rows;
    if (!text_to_int(text, 1, UINT16_MAX, &columns) ||
        !text_to_int(cross + 1, 1, UINT16_MAX, &rows))
        return;
    AUTO_FREE char *clean = xasprintf("%" PRId64 "x%" PRId64, columns, rows);
    write_event(cast, 'r', span_of_text(clean), out);
}

static void write_marks(struct cast *cast, struct span marks, int64_t entry_ms, struct buf *out) {
    for (struct mark mark; segment_take_mark(&marks, &mark);) {
        cast->time_ms = MAX(cast->time_ms, entry_ms - mark.lead_ms);
        write_event(cast, 'm', span_of_text(mark.label), out);
    }
}

bool entry_ends_session(const struct frame *entry) {
    struct error ignored;
    json_auto_t *fields = entry->entry_kind == ENTRY_STATE ? frame_fields(entry, &ignored) : NULL;
    return text_equal(json_text_at(fields, "State"), session_state_name(SESSION_ENDED));
}

bool cast_write_entries(struct cast *cast, struct span entries, size_t limit, struct buf *out) {
    struct frame entry;
    struct span marks;
    while (out->len < limit && cast->offset < INT64_MAX &&
           segment_take_marked_entry(&entries, (uint64_t)cast->offset, &entry, &marks)) {
        int64_t time_ms = (int64_t)MIN(entry.time_ms, MAX_TIME_MS);
        if (cast->until_ms && time_ms > cast->until_ms)
            return true;
        cast->offset++;
        write_marks(cast, marks, time_ms, out);
        cast->time_ms = MAX(cast->time_ms, time_ms);
        bool is_unverified = entry.entry_kind & ENTRY_UNVERIFIED;
        bool is_cut = entry.entry_kind & ENTRY_CUT;
        entry.entry_kind &= (uint16_t) ~(ENTRY_UNVERIFIED | ENTRY_CUT);
        if (entry.entry_kind <= ENTRY_STDERR) {
            if (entry.data.len && is_unverified != cast->is_unverified) {
                cast->is_unverified = is_unverified;
                write_event(cast, 'm',
                            span_of_text(is_unverified ? CAST_UNVERIFIED : CAST_VERIFIED), out);
            }
            write_data(cast, &entry, out);
            if (is_cut)
                write_cut(cast, entry.entry_kind, out);
        } else if (entry.entry_kind == ENTRY_RESIZE) {
            write_resize(cast, entry.data, out);
        } else if (!entries.len && entry_ends_session(&entry)) {
            cast_flush(cast, out);
            return true;
        }
    }
    return false;
}

void cast_write_missing(struct cast *cast, const char *what, struct buf *out) {
    AUTO_FREE char *label = xasprintf(CAST_MISSING "%s", what);
    cast_flush(cast, out);
    write_event(cast, 'm', span_of_text(label), out);
}
