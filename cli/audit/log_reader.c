#include "cli/audit/log_reader.h"

#include "base/file.h"
#include "base/text.h"
#include "model/audit_link.h"

#define MAX_LINE_BYTES (64 * MIB)
#define READ_BYTES (64 * KIB)

static int read_more(struct log_reader *reader, struct error *err) {
    uint8_t *room = buf_reserve(&reader->unread, READ_BYTES);
    ssize_t got = TEMP_FAILURE_RETRY(read(reader->fd, room, READ_BYTES));
    if (got < 0)
        return error_errno(err, "read %s", reader->name);
    reader->unread.len += (size_t)got;
    reader->has_ended = !got;
    return 0;
}

static bool starts_with(struct span text, const char *start) {
    return text.len >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

static bool is_compressed(struct span start) {
    static const char *const gzip_bzip2_xz_zstd[] = {"\x1f\x8b", "BZh", "\xfd\x37zXZ",
                                                     "\x28\xb5\x2f\xfd"};
    for (size_t i = 0; i < ARRAY_SIZE(gzip_bzip2_xz_zstd); i++)
        if (starts_with(start, gzip_bzip2_xz_zstd[i]))
            return true;
    return false;
}

int log_reader_init(struct log_reader *reader, const char *path, struct error *err) {
    bool is_stdin = text_equal(path, "-");
    *reader = (struct log_reader){is_stdin ? "stdin" : path, .line_number = 1};
    reader->fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (reader->fd < 0)
        return error_errno(err, "%s", path);
    if (read_more(reader, err) < 0)
        return -1;
    if (is_compressed(buf_span(&reader->unread)))
        return error_set(err, ERR_INVALID, "%s is compressed: unpack it into a pipe, as with zcat",
                         reader->name);
    return 0;
}

void log_reader_deinit(struct log_reader *reader) {
    fd_close(&reader->fd);
    buf_clear(&reader->unread);
}

int log_reader_peek(struct log_reader *reader, struct span *line, struct error *err) {
    const size_t opening_bytes = strlen(AUDIT_LINE_OPENING);
    struct span unread = buf_span(&reader->unread);
    size_t len = 0;
    for (;; len++) {
        while (!reader->has_ended && unread.len < len + opening_bytes) {
            if (read_more(reader, err) < 0)
                return -1;
            unread = buf_span(&reader->unread);
        }
        if (len == unread.len || unread.data[len] == '\n')
            break;
        if (len && unread.data[len] == '{' &&
            starts_with(span_of(unread.data + len, unread.len - len), AUDIT_LINE_OPENING))
            break;
        if (len > MAX_LINE_BYTES)
            return error_set(err, ERR_TOO_LARGE, "%s:%zu: the line is over %zu bytes", reader->name,
                             reader->line_number, MAX_LINE_BYTES);
    }
    reader->is_mid_line = len == unread.len || unread.data[len] != '\n';
    reader->peeked_bytes = len + !reader->is_mid_line;
    /* A terminal in between, as a container may have, adds a carriage return. */
    *line = span_of(unread.data, len - (len && unread.data[len - 1] == '\r'));
    return unread.len > 0;
}

void log_reader_skip(struct log_reader *reader) {
    buf_consume(&reader->unread, reader->peeked_bytes);
    reader->line_number += !reader->is_mid_line;
}
