/* What the files that implement home/session.h share. */
#pragma once

#include "base/clock.h"
#include "copy/sftp_request.h"
#include "home/inbox.h"
#include "home/outbox.h"
#include "home/session.h"
#include "home/typeahead.h"

#define OWNER_LEFT "the owner left"
#define SCROLLBACK_BYTES (64 * KIB)

struct attachment {
    struct session *session;
    struct attachment *prev, *next; /* among the guests */
    struct frame_stream *stream;    /* NULL while an owner is away */
    struct participant *participant;
    struct inbox input;
    struct typeahead typeahead;
    struct sftp_follower requests; /* of an SFTP session: all that `input` has received */
    uint64_t sent_offset, acknowledged_offset; /* of a guest's output */
};

struct journal {
    struct buf info; /* packed, for each new keeper */
    struct frame_stream *stream;
    struct outbox entries;
    struct timer progress;
    struct timer keeper_grace; /* runs while there is no keeper, in a home that needs one */
    bool has_had_keeper;
    bool is_size_pending, is_state_pending; /* to be recorded once the journal's window opens */
    bool is_cut[DIRECTION_COUNT];           /* the keeper records no more of it */
};

enum session_phase {
    SESSION_PHASE_RUNNING,
    SESSION_PHASE_EXITED, /* the source has exited, and the owner has yet to acknowledge that */
    SESSION_PHASE_ENDED,  /* only the journal is left, until a keeper has all of it */
};

struct session {
    struct sessions *sessions;
    char *id, *alloc_id, *task, *home_secret;
    struct session_terms terms;
    bool tty, is_sftp, is_wide, records_output, records_input;
    uint16_t rows, columns;

    enum session_phase phase;
    struct source *source; /* only while running */
    bool is_paused, is_hung_up;
    bool was_sent_sighup; /* by its owner, as a CLI does whose terminal is closed */
    struct frame exit;    /* FRAME_NONE unless the source has exited */

    struct attachment *owner; /* NULL while detached */
    struct attachment *guests;
    struct outbox output;  /* for the owner, whose output is never dropped */
    struct buf scrollback; /* of a terminal: its last bytes, up to offset `bytes_out` */
    struct journal journal;

    size_t reserved_bytes; /* of the home's memory */
    size_t input_window;   /* of the owner, if the home's memory is limited */

    uint64_t output_offset; /* `bytes_out`, and one for each end */
    uint64_t bytes_in, bytes_out, began_ms, active_ms;
    struct timer grace, limit;
    enum session_ending ending; /* known from the moment that something brings the end about */
    char *cause;                /* of that; empty if the command exited by itself */
};

static inline uint64_t to_ms(int64_t ns) {
    return (uint64_t)(ns / MILLISECOND_NS);
}

/* session.c */

/* Fails if there is no such session, or the secret is not its own. */
MUST_USE struct session *sessions_find(const struct sessions *sessions, const char *id,
                                       const char *home_secret, struct error *err);
/* `why` is NULL if the owner has acknowledged the exit. Safe twice. The session is freed once a
 * keeper has acknowledged its journal. */
void session_end(struct session *session, const struct error *why);
/* Notes why the session is about to end, and tells everybody. The first cause holds. */
void session_note_ending(struct session *session, enum session_ending ending, const char *cause);
void session_free(void *ctx);
/* Pauses or resumes the source, and ends a session whose exit has been acknowledged. Call it after
 * any change of the owner or of a window. */
void session_update_flow(struct session *session);
/* Ends the session unless an owner attaches within that time. */
void session_await_owner(struct session *session, int64_t grace_ns);
/* Input that `is_dropped` is counted and recorded like any other. */
size_t session_take_input(struct session *session, const struct frame *frame, bool is_dropped);
/* A resize, signal or hang-up from the owner. */
MUST_USE int session_control(struct session *session, const struct frame *frame, struct error *err);

/* budget.c: each does nothing unless the home's memory is limited. */

MUST_USE int budget_check_session(const struct sessions *sessions, const struct session_info *info,
                                  struct error *err);
/* Sets a new session's windows. */
void budget_add_session(struct session *session, const struct session_info *info);
void budget_remove_session(struct session *session);
MUST_USE int budget_add_guest(struct session *session, struct error *err);
void budget_remove_guest(struct session *session);
/* Call before an acknowledgement: a window that is full may grow. */
void budget_widen_outbox(struct session *session, struct outbox *outbox);
/* Call after input was consumed. True if the owner's window has grown. */
bool budget_widen_input(struct session *session);

/* attachment.c */

void attachment_add_owner(struct session *session, const struct participant *participant,
                          struct frame_stream *stream);
void attachments_feed_guests(struct session *session);
/* For frames that may be dropped: a participant that has stopped reading is skipped. */
void attachments_broadcast(struct session *session, const struct frame *frame);
void attachments_retry_input(struct session *session);
json_t *attachments_names(const struct session *session);
void attachments_close(struct session *session, const struct error *why);

/* journal.c */

void journal_init(struct session *session, const struct session_info *info);
void journal_deinit(struct session *session);
/* Notes the activity, and records the bytes if that stream is recorded. */
void journal_note_data(struct session *session, enum stream_id stream, struct span data);
void journal_note_size(struct session *session);
void journal_note_state(struct session *session);

static inline bool journal_is_full(const struct session *session) {
    return !outbox_window_left(&session->journal.entries);
}

static inline bool journal_takes(const struct session *session, enum direction direction) {
    return (direction == DIRECTION_IN ? session->records_input : session->records_output) &&
           !session->journal.is_cut[direction];
}
