/* A home as a service: it takes streams whose first frame is a request. That is a start frame whose
 * map has "Method" beside the request's own fields:
 *
 *   EXEC_METHOD     starts a session, and the stream is its owner's; see home/session.h
 *   ATTACH_METHOD   attaches the stream to a session; likewise
 *   JOURNAL_METHOD  carries the journal of "SessionID", with "HomeSecret". With "Wait", a start
 *                   of that session is on its way on another stream
 */
#pragma once

#include "home/session.h"

/* Set `open_source` and what is wanted of `sessions`; zero the rest. */
struct home {
    struct sessions sessions;
    /* Starts what a new session drives, and may complete `order->info`. `request` may have fields
     * that only this function knows. */
    struct source *(*open_source)(struct home *home, const json_t *request,
                                  const struct session_order *order, const struct exec_spec *spec,
                                  struct error *err);
    struct home_request *requests; /* streams that belong to no session yet */
};

/* Takes the stream. Whoever brings it bounds how long it may stay silent. */
void home_serve(struct home *home, struct frame_stream *stream);
/* Ends every session and closes every stream. */
void home_abort(struct home *home, const struct error *why);

/* For the other end. */

json_t *home_journal_request(const char *id, const char *home_secret, bool waits);
/* Takes the channel and the request. Frames may be sent at once. */
struct frame_stream *home_call(struct channel *channel, const char *method, json_t *request);
