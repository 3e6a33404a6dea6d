/* What the files that implement gateway/session/keeper.h share. */
#pragma once

#include "gateway/access/revoker.h"
#include "gateway/audit/log.h"
#include "gateway/session/keeper.h"
#include "gateway/session/limiter.h"
#include "gateway/session/marks.h"
#include "gateway/session/witness.h"
#include "net/budget.h"
#include "store/reconciler.h"

#define SESSION_MOVED "another gateway keeps the session now"
#define AWAITS_LOGIN "the session waits for its owner to sign in again"
#define MAX_QUEUED_ACK_BYTES MIB /* only a home that does not read gets this far behind */

struct keeper {
    struct server *server;
    struct tree sessions;                      /* managed ones, by ID */
    struct tree live_by_account, live_by_node; /* tallies */
    struct reconciler *mirror;
    struct view_watch *stored_sessions;
    struct hasher *hasher;
};

enum managed_state {
    MANAGED_PREPARING, /* its start line is being written, or its home made; nothing has started */
    MANAGED_STARTING,  /* its home has been asked to start it, and has not reported yet */
    MANAGED_CONNECTED, /* its journal is coming in */
    MANAGED_DISCONNECTED,
    MANAGED_ENDED, /* its end is on its way to the audit log, the recording and the store */
    MANAGED_CLOSED,
};

struct inquest {
    bool was_opened;
    bool is_patient;  /* the back end may not have heard yet */
    const char *fate; /* what has befallen the task, or NULL */
    struct operation question;
    struct timer pause, deadline;
};

struct managed_session {
    struct keeper *keeper;
    struct backend *backend;
    enum managed_state state;
    struct session_info *info;
    bool is_stored;          /* the store has `info` as it is */
    struct grant *grant;     /* its owner's; NULL until the owner of an adopted shim is back */
    struct timer next_login; /* runs while its owner has yet to return with a new token */
    struct timer request_end;
    struct error *termination; /* why this server is ending it, or NULL */
    struct managed_attachment *attachments;
    struct inquest inquest;
    const char *end_event; /* the name of its audit line, until that is written */
    struct audit_write *end_line;
    struct deferred settle;
    struct timer deadline; /* for its journal, or after its end for a suspended grant's verdict */

    struct frame_stream *journal;
    unsigned journal_waits;
    struct journal_place place; /* of a shim's journal */
    bool had_other_keeper;      /* since its last entry here, as the store shows */
    struct timer state_pause;   /* between two writes of a shim's state */
    bool is_state_due;
    struct recorder *recorder;
    uint64_t received, recorded; /* offsets in the journal; 0 before its first entry */
    struct witness *witness;     /* with a recorder and a shim */
    struct usage witnessed;
    struct deferred overflow;
    struct limiter limiter;
    struct marks marks;
    struct recording_count unwritten; /* for `info`, once its entries are on disk */
    bool has_excess[DIRECTION_COUNT]; /* the home has journalled bytes that were cut */
};

static inline const char *home_name(const struct session_info *info) {
    return info->is_in_nomad ? "the task" : "the node";
}

/* keeper.c */

/* Takes `info`. The caller adds the grant. */
struct managed_session *managed_new(struct keeper *keeper, struct backend *backend,
                                    struct session_info *info, enum managed_state state);
void managed_move(struct managed_session *session, enum managed_state state);
/* Has `info` written to the store. */
void managed_changed(struct managed_session *session);
/* Cuts its callers off, and has its home end it. */
void managed_terminate(struct managed_session *session, const struct error *why);
/* Notes its end, with an audit line of that name. A lost session's line follows the write to the
 * store, because several servers may give it up at once. */
void managed_finish(struct managed_session *session, enum session_state state, const char *event);
/* The rest of that, which waits for an inquest. */
void managed_publish_end(struct managed_session *session);
/* Gives up on a shim. One that is not reached ends its command when it has had no keeper for long.
 */
void managed_lose(struct managed_session *session, const struct error *why);
/* The same for a shim that is gone, as it may be with its task. */
void managed_miss_shim(struct managed_session *session, const struct error *why);
/* Acknowledges what is safe, and closes the session once all is done; not before this returns. */
void managed_settle(struct managed_session *session);
/* With NULL, its callers are left to read what is still on its way. */
void managed_close(struct managed_session *session, const struct error *why);

/* tenure.c */

/* From now on, the session lasts as long as this token of its owner's may run it. */
void tenure_grant(struct managed_session *session, const struct principal *owner);
/* And as long as its access request, if it has one. */
void tenure_follow_request(struct managed_session *session);
void tenure_end(struct managed_session *session);

/* inquest.c */

/* Does so once, and only if the task may be behind an end that the home describes so. */
void inquest_open(struct managed_session *session, enum session_ending claim, int64_t exit_code);
bool inquest_is_open(const struct managed_session *session);
/* For input, or the owner's output, that is relayed. */
void inquest_note_data(struct managed_session *session);
void inquest_cancel(struct managed_session *session);

/* journal.c */

/* Gives the session up unless its home reports soon. */
void journal_await(struct managed_session *session);
void journal_send_termination(struct managed_session *session);

/* recording.c */

/* Each is safe for a session that is not recorded. */
void recording_open(struct managed_session *session);
/* Goes on at that entry of a shim's journal, after those that another keeper has had. */
void recording_join(struct managed_session *session, uint64_t first_entry);
void recording_add(struct managed_session *session, const struct frame *entry);
/* For a frame that is relayed. */
void recording_see(struct managed_session *session, const struct participant *who,
                   const struct frame *frame, bool is_from_caller);
/* For a guest who is let in, or is gone. */
void recording_note_guest(struct managed_session *session, const struct participant *who,
                          bool has_joined);
/* At the session's end: records what is still held back. */
void recording_finish(struct managed_session *session);
void recording_close(struct managed_session *session);

/* attachment.c */

/* With NULL, only stops watching them. */
void attachments_cut(struct managed_session *session, const struct error *why);
/* Tells them first what kind of end it is. */
void attachments_end(struct managed_session *session, enum session_ending ending,
                     const struct error *why);
/* Passes on the last frames that have waited for an inquest. */
void attachments_release(struct managed_session *session);
/* Lets in those who have waited for the home. */
void attachments_proceed(struct managed_session *session);
/* Stops or restarts their bytes, as their grants and the session's say. */
void attachments_follow_grants(struct managed_session *session);
/* Whether any of them is stopped so. */
bool attachments_are_suspended(const struct managed_session *session);
/* Whether none would lose input by a cut. A guest who types cannot send it again. */
bool attachments_can_resume(const struct managed_session *session);
