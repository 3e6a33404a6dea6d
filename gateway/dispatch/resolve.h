/* Turns what a caller has named into one target, whichever back end has the tasks. */
#pragma once

#include "gateway/core/endpoint.h"

struct resolution {
    struct call *call;
    struct aim aim;
    /* Without an error, `call->target` is set, and for a session `call->session` too. */
    void (*done)(struct call *call, const struct error *err);
};

/* Calls `done` once, perhaps before it returns, unless `call->pending` is cancelled. */
void resolve_target(struct resolution *resolution);
