/* A session drives a source until its owner has acknowledged the exit, or has stayed away too long.
 * Attachments come and go. All that happens goes into a journal, which a keeper acknowledges.
 *
 * A request holds "Visitor", and either "SessionID" to attach, or "Session" (a session_info) and
 * "Terms" to start. It must come from a keeper: nothing is authorised here.
 */
#pragma once

#include "base/tree.h"
#include "home/frame_stream.h"
#include "model/exec/session.h"

/* Set the last two; zero the rest. */
struct sessions {
    struct tree by_id;
    /* Opens a stream on which the keeper takes the journal of the session that `info` encodes; NULL
     * while there is no keeper. */
    struct frame_stream *(*call_keeper)(void *ctx, json_t *info);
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
    char *session_id;
    struct participant *who;
};

DECLARE_RECORD(session_order)
DECLARE_RECORD(attach_order)

/* The two kinds of request. A start's also has the fields of `spec`. */
json_t *session_start_request(const struct session_info *info, const struct exec_spec *spec,
                              const struct session_terms *terms, const struct participant *owner);
json_t *session_attach_request(const char *id, const struct participant *who);

/* Call this before starting the source. */
MUST_USE int sessions_check_order(const struct sessions *all, const struct session_order *order,
                                  struct error *err);
/* Decodes a start request, and checks it likewise. */
MUST_USE struct session_order *sessions_admit(const struct sessions *all, const json_t *request,
                                              struct error *err);
/* Takes the source and the stream. The session ends by itself. */
void session_start(struct sessions *all, const struct session_order *order, struct source *source,
                   struct frame_stream *owner);
/* Both take the stream, and tell it of a refusal. The second decodes the request first. */
void sessions_attach_order(struct sessions *all, const struct attach_order *order,
                           struct frame_stream *frames);
void sessions_attach(struct sessions *all, const json_t *request, struct frame_stream *frames);

/* An array of their IDs, ended ones whose journal no keeper has yet included. */
json_t *sessions_ids(const struct sessions *all);
/* The most that is buffered for a session, if a paused source fills `read_ahead_bytes` more. */
size_t sessions_held_bytes(const struct sessions *all, const char *id, size_t read_ahead_bytes);
/* There is a new keeper. */
void sessions_report(struct sessions *all);
/* Hangs up and frees every session, and tells its callers why. */
void sessions_abort(struct sessions *all, const struct error *err);
