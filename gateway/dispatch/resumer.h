/* Resumes a stream for a caller who cannot: an exec in Nomad's dialect, or a log over HTTP.
 *
 * Links between agents are given up within seconds, so that nodes and orch's own CLI find another
 * way quickly. The server that such a caller is connected to therefore does what that CLI would:
 * it calls again with the caller's token, and goes on from the offsets that it has kept.
 */
#pragma once

#include "gateway/dispatch/dispatch.h"

/* Takes `request->frames`, which are paused, and dispatches the call as often as needed. */
void resumer_start(const struct incoming_call *request);
/* Hangs up every command, and tells its caller why. */
void resumers_abort(struct server *server, const struct error *err);
