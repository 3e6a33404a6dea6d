#include "cli/session/cast_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/record.h"
#include "cli/core/request.h"

#define MAX_LINE_BYTES (16 * MIB)
#define READ_BYTES (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Returns 1, 0 at the end, or -1. */
static int read_more(struct cast_reader *reader, struct error *err) {
    if (reader->fd < 0) {
        struct span text = {0};
        int more = pages_next(&reader->pages, &text, err);
        if (more > 0)
            buf_append(&reader->unread, text);
        return more;
    }
    uint8_t *room = buf_reserve(&reader->unread, READ_BYTES);
    ssize_t got = TEMP_FAILURE_RETRY(read(reader->fd, room, READ_BYTES));
    if (got < 0)
        return error_errno(err, "read %s", reader->name);
    reader->unread.len += (size_t)got;
    return got > 0;
}

/* The size of the next line with its end; 0 if there is none; or -1. */
static ssize_t find_line(struct cast_reader *reader, struct error *err) {
    for (size_t searched = 0; searched <= MAX_LINE_BYTES;) {
        struct span unread = buf_span(&reader->unread);
        const uint8_t *end = memchr(unread.data + searched, '\n', unread.len - searched);
        if (end)
            return end + 1 - unread.data;
        searched = unread.len;
        int more = read_more(reader, err);
        if (more <= 0)
            return more < 0 ? -1 : (ssize_t)searched;
    }
    return error_set(err, ERR_TOO_LARGE, "%s:%zu: the line is over %zu bytes", reader->name,
                     reader->line_number + 1, MAX_LINE_BYTES);
}

static bool is_blank(struct span text) {
    for (size_t i = 0; i < text.len; i++)
        if (!text.data[i] || !strchr(" \t\r\n", text.data[i]))
            return false;
    return true;
}

/* Sets `line`, to NULL if it is not JSON. Returns 1, 0 at the end, or -1. */
static int next_line(struct cast_reader *reader, struct error *err) {
    json_decref(TAKE(reader->line));
    for (bool found = false; !found;) {
        ssize_t size = find_line(reader, err);
        if (size <= 0)
            return (int)size;
        struct span text = span_of(buf_span(&reader->unread).data, (size_t)size);
        size_t mark = strlen(BYTE_ORDER_MARK);
        if (!reader->line_number++ && text.len >= mark && !memcmp(text.data, BYTE_ORDER_MARK, mark))
            span_take(&text, mark);
        found = !is_blank(text);
        if (found)
            reader->line = json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
        buf_consume(&reader->unread, (size_t)size);
    }
    return 1;
}

int cast_reader_init(struct cast_reader *reader, const struct api *api, const char *name,
                     struct error *err) {
    *reader = (struct cast_reader){.name = name, .fd = -1, .pages = {.api = api, .id = name}};
    if (strpbrk(name, "./") || access(name, F_OK) == 0) {
        reader->fd = open(name, O_RDONLY | O_CLOEXEC);
        if (reader->fd < 0)
            return error_errno(err, "%s", name);
    }
    if (next_line(reader, err) < 0)
        return -1;
    if (json_int_at(reader->line, "version") != 2)
        return error_set(err, ERR_INVALID, "%s is not asciicast v2", name);
    reader->is_of_pipe = json_is_false(json_object_get(reader->line, "tty"));
    return 0;
}

void cast_reader_deinit(struct cast_reader *reader) {
    fd_close(&reader->fd);
    pages_deinit(&reader->pages);
    buf_clear(&reader->unread);
    json_decref(TAKE(reader->line));
}

int cast_reader_next(struct cast_reader *reader, struct cast_event *event, struct error *err) {
    int more = next_line(reader, err);
    if (more <= 0)
        return more;
    const char *text;
    size_t len;
    if (json_unpack(reader->line, "[Fss%]", &event->seconds, &event->code, &text, &len) < 0)
        return error_set(err, ERR_INVALID, "%s:%zu: not an event of asciicast v2", reader->name,
                         reader->line_number);
    event->text = span_of(text, len);
    return 1;
}

void pages_deinit(struct pages *pages) {
    json_decref(TAKE(pages->page));
}

int pages_next(struct pages *pages, struct span *text, struct error *err) {
    const char *cursor = json_text_at(pages->page, "NextCursor");
    if (pages->page && !*cursor)
        return 0;
    const char *id = pages->page ? json_text_at(pages->page, "ID") : pages->id;
    if (!*id)
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_auto_t *body = json_pack("{ss}", "Screen", json_text_at(pages->page, "Screen"));
    const char *key = pages->is_transcript ? "Text" : "Cast";
    json_t *page =
        pages->is_transcript
            ? api_put(pages->api, body, err, "/v1/session/%s/transcript?cursor=%s", id, cursor)
            : api_get(pages->api, err, "/v1/session/%s/recording?cursor=%s", id, cursor);
    if (!page)
        return -1;
    json_decref(pages->page);
    pages->page = page;
    if (!json_is_string(json_object_get(page, key)))
        return error_set(err, ERR_PROTOCOL, "the answer is not a page of a recording");
    *text = span_of_text(json_text_at(page, key));
    return 1;
}
