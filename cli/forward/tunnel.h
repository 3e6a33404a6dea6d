/* Joins one local connection to a session that forwards a port. */
#pragma once

#include "cli/api.h"
#include "stream/source.h"

struct tunnel;

struct tunnel_events {
    /* With the started frame's fields. */
    void (*on_started)(void *ctx, const json_t *fields);
    /* The tunnel is gone. `err` is NULL after a clean end, or if the local side broke. */
    void (*on_ended)(void *ctx, struct tunnel *tunnel, bool had_started, const struct error *err);
};

/* Takes `local`, which may be NULL for a trial. */
struct tunnel *tunnel_open(const struct api *api, const json_t *start, struct source *local,
                           const struct tunnel_events *events, void *ctx);
/* Hangs up; no event follows. */
void tunnel_close(struct tunnel *tunnel);
