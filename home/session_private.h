/* What the files that implement home/session.h share. */
#pragma once

#include "base/clock.h"
#include "home/inbox.h"
#include "home/outbox.h"
#include "home/session.h"

struct attachment {
    struct session *session;
    struct attachment *prev, *next; /* among the guests */
    struct frame_stream *frames;    /* NULL while an owner is away */
    struct participant *who;
    struct inbox input;
    uint64_t sent, acknowledged; /* of a guest's output */
};

struct journal {
    struct buf info; /* packed, for each new keeper */
    struct frame_stream *frames;
    struct outbox entries;
    struct timer retry, progress;
    bool owes_size, owes_state; /* for when there is room */
};

enum session_phase {
    SESSION_PHASE_RUNNING,
    SESSION_PHASE_EXITED, /* the source has exited, and the owner has yet to acknowledge that */
    SESSION_PHASE_ENDED,  /* only the journal is left, until a keeper has all of it */
};

struct session {
    struct sessions *all;
    char *id, *alloc_id, *task;
    struct session_terms terms;
    bool tty, records_output, records_input;
    uint16_t rows, columns;

    enum session_phase phase;
    struct source *source; /* only while running */
    bool is_paused, is_hung_up;
    struct frame exit; /* FRAME_NONE unless the source has exited */

    struct attachment *owner; /* NULL while detached */
    struct attachment *guests;
    struct outbox output;  /* for the owner, who misses nothing */
    struct buf scrollback; /* of a terminal: its last bytes, up to offset `bytes_out` */
    struct journal journal;

    uint64_t bytes_in, bytes_out, began_ms, active_ms;
    struct timer grace, limit;
    char *cause; /* why the session ended; empty if the command exited */
};

static inline uint64_t to_ms(int64_t ns) {
    return (uint64_t)(ns / MILLISECOND_NS);
}

/* session.c */

/* `why` is NULL once the owner has the exit. Safe twice. The session stays until a keeper knows. */
void session_end(struct session *session, const struct error *why);
void session_free(void *ctx);
/* Follows every change in who is there, and in the room that the windows have. */
void session_flow(struct session *session);
/* Ends it unless an owner comes within that time. */
void session_await_owner(struct session *session, int64_t grace_ns);
size_t session_take_input(struct session *session, const struct frame *frame);
/* A resize, signal or hang-up from the owner. */
MUST_USE int session_control(struct session *session, const struct frame *frame, struct error *err);

/* attachment.c */

void attachment_add_owner(struct session *session, const struct participant *who,
                          struct frame_stream *frames);
void attachments_feed_guests(struct session *session);
/* For what may be dropped: one who has stopped reading does not get it. */
void attachments_tell(struct session *session, const struct frame *frame);
void attachments_retry_input(struct session *session);
json_t *attachments_names(const struct session *session);
void attachments_close(struct session *session, const struct error *why);

/* journal.c */

void journal_init(struct session *session, const struct session_info *info);
void journal_deinit(struct session *session);
void journal_call_keeper(void *ctx);
/* Counts the bytes, and keeps them if that stream is recorded. */
void journal_note_data(struct session *session, enum stream_id stream, struct span data);
void journal_note_size(struct session *session);
void journal_note_state(struct session *session);

static inline bool journal_is_full(const struct session *session) {
    return !outbox_room(&session->journal.entries);
}
