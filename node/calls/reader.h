/* Sends a log or a file as fast as the caller takes it, and reads it on another thread. */
#pragma once

#include "node/calls/calls.h"
#include "stream/log_feed.h"

/* What comes after a piece. */
enum reader_next {
    READER_READS_ON,
    READER_WAITS, /* for more to be written */
    READER_ENDS,
    READER_ENDS_INCOMPLETE, /* with `err`, but only once the caller has all the rest */
};

struct reader_ops {
    /* Before each read: fails if the source is not there. */
    int (*check)(struct reader *reader, struct error *err);
    /* On another thread. */
    int (*read)(struct reader *reader, struct buf *piece, struct error *err);
    /* Gives the piece, which may be empty, to the feed. */
    enum reader_next (*send)(struct reader *reader, struct span piece, struct error *err);
    /* On another thread: closing a removed file frees its blocks. Does not free the reader. */
    void (*release)(struct reader *reader);
};

/* The first member of a struct from malloc, which starts zeroed. */
struct reader {
    const struct reader_ops *ops;
    struct node_context *node; /* NULL once the reader is closed */
    struct reader *prev, *next;
    struct log_feed feed;
    struct timer poll;

    /* While `is_reading`, these belong to another thread. */
    bool is_reading;
    struct buf piece;
    int result;
    struct error err;
};

/* Takes `reader` and `caller`. */
void reader_start(struct reader *reader, const struct reader_ops *ops, struct node_context *node,
                  struct frame_stream *caller, struct log_source source);
/* The allocation, or NULL with an error that says why it is not on this node. */
const struct alloc *node_find_alloc(const struct node_context *node, const char *id,
                                    struct error *err);
/* To free. */
char *node_alloc_dir(const struct node_context *node, const char *id);
