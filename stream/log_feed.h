/* The sending end of a log stream, which also carries an allocation's files.
 *
 * Between agents a log is frames: a started frame, data frames, each after a notice of its "File"
 * and "Offset", and an exit if the log was sent whole. The caller only acknowledges. If a notice
 * has a "FileNumber", a later call can go on from there with the origin "file", up to its "End".
 * One with a "FileEvent" has no data.
 */
#pragma once

#include "home/outbox.h"

#define LOGS_METHOD "Logs.Read"

/* What the caller is told beside the bytes. Each is optional. */
struct log_source {
    const int64_t *file_number; /* of the file that is being sent */
    const int64_t *end;         /* where in it the stream will end */
    bool is_plain;              /* HTTP sends the bytes alone */
};

/* Starts zeroed. */
struct log_feed {
    struct frame_stream *frames;
    struct outbox outbox;
    bool has_started, has_ended;
    struct log_source source;
    callback_fn *on_writable, *on_done;
    void *ctx;
};

/* Takes the stream. `on_done` says that the caller has the whole log or has gone: close the feed.
 */
void log_feed_init(struct log_feed *feed, struct frame_stream *frames, callback_fn *on_writable,
                   callback_fn *on_done, void *ctx);
/* When this is false, wait for `on_writable`. */
bool log_feed_has_room(const struct log_feed *feed);
/* `data` is at `offset` in `file`. Empty data only tells the caller that the call is not refused.
 */
void log_feed_send(struct log_feed *feed, const char *file, int64_t offset, struct span data);
/* Says what has become of the file. Any further data is at `offset`. */
void log_feed_tell(struct log_feed *feed, const char *file, int64_t offset, const char *event);
/* Nothing more follows. */
void log_feed_end(struct log_feed *feed);
/* `err` is for the caller, and may be NULL. */
void log_feed_close(struct log_feed *feed, const struct error *err);
