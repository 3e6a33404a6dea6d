/* A session drives a source until its owner has acknowledged the exit, or has stayed away too long.
 * Attachments come and go. All that happens goes into a journal, which a keeper acknowledges.
 *
 * A request holds "Visitor" (a participant), and either "SessionID" to attach, or "Session" (a
 * session_info) and "Terms" to start. It must come from a keeper: nothing is authorised here, but
 * that a session which was started with a home secret asks for the same "HomeSecret" later.
 */
#pragma once

#include "base/quota.h"
#include "home/frame_stream.h"
#include "model/exec/session.h"

/* The sessions of one process. Zero `by_id`; the other members are optional. */
struct sessions {
    struct tree by_id;
    /* Sessions reserve their buffers here. Their windows then start small and grow while there is
     * room, and the keeper must hold back input as FRAME_WINDOW says. */
    struct quota *memory;
    /* A session with no keeper for its resume grace is ended and forgotten. */
    bool needs_keeper;
    size_t wide_pipes_left;  /* how many more may have wide windows */
    callback_fn *on_emptied; /* the last session has been freed; must not free this record */
    void *ctx;
};

/* A start request, decoded. */
struct session_order {
    struct session_info *info;
    struct session_terms *terms;
    struct participant *owner;
};

/* An attach request, decoded. */
struct attach_order {
    char *session_id, *home_secret;
    struct participant *participant;
};

DECLARE_RECORD(session_order)
DECLARE_RECORD(attach_order)

/* Encode the two kinds of request. A start request also has the fields of `spec`. */
json_t *session_start_request(const struct session_info *info, const struct exec_spec *spec,
                              const struct session_terms *terms, const struct participant *owner);
json_t *session_attach_request(const struct session_info *info,
                               const struct participant *participant);

/* Decodes a start request and checks it. Call this before starting the source. */
MUST_USE struct session_order *sessions_decode_order(const struct sessions *sessions,
                                                     const json_t *request, struct error *err);
/* Takes the source and the stream. The session ends by itself. */
void session_start(struct sessions *sessions, const struct session_order *order,
                   struct source *source, struct frame_stream *owner);
/* Takes the stream, and tells it of a refusal. */
void sessions_attach(struct sessions *sessions, const json_t *request, struct frame_stream *stream);

/* Makes the stream, which it takes, the session's journal in place of any earlier one. The stream
 * gets an error, or a started frame and then the entries that are not acknowledged. That frame has
 * "Session", the session_info; "Output" and "Input", their offsets before those entries; and "End",
 * the journal's offset after them. */
void sessions_give_journal(struct sessions *sessions, const char *id, const char *home_secret,
                           struct frame_stream *stream);

/* An array of the sessions' IDs, including ended sessions whose journal is not yet acknowledged. */
json_t *sessions_ids(const struct sessions *sessions);
/* Whether any session has not ended. */
bool sessions_any_live(const struct sessions *sessions);
/* An upper bound on the memory that a session buffers. `read_ahead_bytes` is what its source may
 * hold while paused. */
size_t sessions_held_bytes(const struct sessions *sessions, const char *id,
                           size_t read_ahead_bytes);
/* Hangs up and frees every session, and tells its callers why. */
void sessions_abort(struct sessions *sessions, const struct error *err);
