/* Reads one of an allocation's files, piece by piece. */
#pragma once

#include "model/exec/file_query.h"
#include "node/task/files/lookup.h"

struct file_cursor {
    const struct file_query *query;
    char *alloc_dir;
    struct found_file found;
    int file;
    int64_t number;      /* tells this file from another that takes its name */
    int64_t offset, end; /* of the next byte, and of the first that is not wanted */
    const char *event;   /* in Nomad's words, what the last read found in place of bytes; or NULL */
    bool is_over;
};

/* `query` must outlive the cursor. */
void file_cursor_init(struct file_cursor *cursor, const char *alloc_dir,
                      const struct file_query *query);
/* Blocks, if the file has been removed. */
void file_cursor_deinit(struct file_cursor *cursor);
/* Blocks. Puts in `piece` the next bytes, which end at `offset`; none if there are no more now. */
MUST_USE int file_cursor_read(struct file_cursor *cursor, struct buf *piece, struct error *err);
