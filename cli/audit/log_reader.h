/* Reads a file of the audit log, or standard input, line by line. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct log_reader {
    const char *name;
    int fd;
    struct buf unread;
    size_t line_number; /* of what log_reader_peek has returned */
    size_t peeked_bytes;
    bool has_ended, is_mid_line;
};

/* "-" is standard input. Deinit the reader even on failure. */
MUST_USE int log_reader_init(struct log_reader *reader, const char *path, struct error *err);
void log_reader_deinit(struct log_reader *reader);
/* Returns 1 and the next line without its end, valid until it is skipped; 0 at the end; or -1. A
 * torn line that runs into the next, as when files are joined, is returned by itself. */
MUST_USE int log_reader_peek(struct log_reader *reader, struct span *line, struct error *err);
void log_reader_skip(struct log_reader *reader);
