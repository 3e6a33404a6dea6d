/* Writes sessions' journals to this server's disk, off the loop. */
#pragma once

#include "gateway/core/server.h"
#include "home/frame.h"
#include "model/exec/session.h"

/* Needs a loaded view. Also deletes what is past its retention. */
MUST_USE struct recordings *recordings_open(struct server *server, struct error *err);
/* Close every recorder first. Calls `done` once nothing is being written. */
void recordings_close(struct recordings *recordings, callback_fn *done, void *ctx);

/* Refuses a new session that would be ended at once because its recording has no space. */
MUST_USE int recordings_check_space(struct recordings *recordings, const struct session_info *info,
                                    struct error *err);

/* As of the last second in which something was written. */
struct recordings_usage {
    int64_t bytes, capacity;
    bool is_low;           /* room will run out, or recordings be deleted early */
    int64_t evicted_files; /* deleted early, since the server started */
};
struct recordings_usage recordings_usage(const struct recordings *recordings);

/* For the search index, which takes the room that the recordings leave. */
struct recordings_observer {
    void (*on_written)(void *ctx, const char *recording_name);
    /* After a sweep, files may be gone. */
    void (*on_measured)(void *ctx, int64_t room_bytes, bool has_swept);
};
/* There is one observer, or with NULL none. */
void recordings_observe(struct recordings *recordings, const struct recordings_observer *observer,
                        void *ctx);
void recordings_note_index(struct recordings *recordings, int64_t bytes);
const char *recordings_root(const struct recordings *recordings);

/* Whether some server has written a recording of an ended session. */
bool session_has_recording(const struct session_info *info);
/* "<session ID>.<start time>", to free. Callers pick IDs, so a forgotten one may be used again. */
char *recording_name_of(const struct session_info *info);
bool is_recording_name(const char *text);

/* Called from the loop. Either may close the recorder. */
struct recorder_events {
    /* All entries before this offset would survive a crash of the server. */
    void (*on_written)(void *ctx, uint64_t offset);
    /* The last event. */
    void (*on_failed)(void *ctx, const struct error *err);
};

/* Starts a segment: a run of consecutive entries. A session gets a new segment each time that a
 * server becomes its keeper. */
struct recorder *recorder_open(struct recordings *recordings, const struct session_info *info,
                               const struct recorder_events *events, void *ctx);
/* Copies a FRAME_ENTRY, whose offset follows the last one's. It is a failure if the session's
 * account is over its share, or if a node that ignores its window gets far ahead of the disk. */
void recorder_add(struct recorder *recorder, const struct frame *entry);
/* Asks for what has been added to be written without the usual delay. */
void recorder_flush(struct recorder *recorder);
/* What has been added is still written; no event follows. Takes NULL. */
void recorder_close(struct recorder *recorder);

/* Runs disk_read once all added entries are written. `done` borrows the excerpt. Returns NULL if
 * the account already has its share of the waiting reads. */
struct excerpt;
typedef void excerpt_fn(void *ctx, const struct excerpt *excerpt);
struct recording_read *recordings_read(struct recordings *recordings, const char *account,
                                       const char *recording_name, int64_t from, excerpt_fn *done,
                                       void *ctx);
/* Only before `done` is called. Takes NULL. */
void recording_read_cancel(struct recording_read *read);
