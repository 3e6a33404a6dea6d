/* A streaming call, from its arrival until a handler has taken its port. */
#pragma once

#include "gateway/endpoint.h"
#include "mux/lobby.h"

/* Takes `request->port` and shares `request->args`. With `awaits_start`, the fields of the port's
 * start frame complete them, and until then it waits in `lobby`, if that is not NULL. */
void arrival_start(const struct call *request, bool awaits_start, struct lobby *lobby);
/* Tells every caller why. */
void arrivals_abort(struct server *server, const struct error *err);
