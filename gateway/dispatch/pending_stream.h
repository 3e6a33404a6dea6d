/* A streaming call, from its arrival until a handler has taken its port. */
#pragma once

#include "gateway/core/endpoint.h"

/* Takes `request->port` and shares `request->args`. With `awaits_start`, the fields of the port's
 * start frame complete them. */
void arrival_start(const struct call *request, bool awaits_start, struct arrival **handle);
/* Takes what `*handle` holds, which is NULL once the call has been answered. */
void arrival_cancel(struct arrival *arrival, const struct error *err);
/* Tells every caller why. */
void arrivals_abort(struct server *server, const struct error *err);
