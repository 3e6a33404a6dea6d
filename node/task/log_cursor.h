/* Reads a task's numbered log files as one stream. A task can write to their folder, so only
 * regular files with a single link are opened. */
#pragma once

#include "base/buf.h"
#include "model/exec/log_query.h"

#define LOG_FOLDER "alloc/logs" /* in the allocation's */

struct log_place {
    int64_t number, offset;
};

struct log_cursor {
    const struct log_query *query;
    char *alloc_dir, *stem;
    int folder, file;
    struct log_place at;  /* of the next byte */
    struct log_place end; /* of the log, when reading began */
    bool has_gap;         /* rotation has removed a part before it was read */
};

/* `query` must outlive the cursor. */
void log_cursor_init(struct log_cursor *cursor, const char *alloc_dir,
                     const struct log_query *query);
void log_cursor_deinit(struct log_cursor *cursor);
/* Blocks. Puts in `piece` the next bytes, which end at `at`; none if there are no more just now.
 * If they have been rotated away, it puts there a line that says so, and goes on after them. */
MUST_USE int log_cursor_read(struct log_cursor *cursor, struct buf *piece, struct error *err);
