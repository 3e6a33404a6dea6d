/* A session drives a source on behalf of a caller, until the caller has acknowledged its exit. */
#pragma once

#include "base/tree.h"
#include "stream/port.h"

/* Starts zeroed. */
struct sessions {
    struct tree by_id;
};

/* Checks, before anything is started, that a session could have this ID. */
MUST_USE int sessions_admit(const struct sessions *all, const char *id, struct error *err);
/* Takes the source and the port. The session ends by itself. */
void session_start(struct sessions *all, const char *id, bool tty, struct source *source,
                   struct port *caller);
/* Hangs up every session, and tells its caller why. */
void sessions_abort(struct sessions *all, const struct error *err);
