/* The session of a forward or a listen, which carries all its connections. */
#pragma once

#include "base/loop.h"
#include "cli/core/api.h"
#include "home/multiplexer.h"

struct tunnel;

struct tunnel_events {
    /* With the started frame's fields; again after each resume. */
    void (*on_started)(void *ctx, const json_t *fields);
    /* The tunnel is gone, and its connections have been reset. */
    void (*on_ended)(void *ctx, bool had_started, const struct error *err);
    /* For the kind `listen`, and empty for `forward`. These two must not close the tunnel. */
    struct multiplexer_acceptor acceptor;
};

struct tunnel *tunnel_open(const struct api *api, const json_t *start,
                           const struct tunnel_events *events, void *ctx);
/* For a forward. Takes `local`: see home/multiplexer.h. The connection waits while the session
 * starts or reconnects. An error that affects only this connection is printed. */
void tunnel_connect(struct tunnel *tunnel, const char *port, struct source *local);
/* Hangs up; no event follows. */
void tunnel_close(struct tunnel *tunnel);
/* Ends it once its finished connections have delivered all, and resets the others. Only `done`
 * follows, within a minute. The session must have started. */
void tunnel_drain(struct tunnel *tunnel, callback_fn *done, void *ctx);
/* Whether it has no connection. */
bool tunnel_is_idle(const struct tunnel *tunnel);
