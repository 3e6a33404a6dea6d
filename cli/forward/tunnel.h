/* The session of a port-forward, which carries all its connections. */
#pragma once

#include "cli/core/api.h"
#include "home/source.h"

struct tunnel;

struct tunnel_events {
    /* With the started frame's fields; again after each resume. */
    void (*on_started)(void *ctx, const json_t *fields);
    /* The tunnel is gone, and its connections have been reset. */
    void (*on_ended)(void *ctx, bool had_started, const struct error *err);
};

struct tunnel *tunnel_open(const struct api *api, const json_t *start,
                           const struct tunnel_events *events, void *ctx);
/* Takes `local`, a socket source. The connection waits while the session starts or reconnects. An
 * error that affects only this connection is printed. */
void tunnel_connect(struct tunnel *tunnel, const char *port, struct source *local);
/* Hangs up; no event follows. */
void tunnel_close(struct tunnel *tunnel);
