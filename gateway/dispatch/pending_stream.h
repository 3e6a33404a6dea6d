/* A streaming call, from the moment that a port has it until a handler has taken its frames. */
#pragma once

#include "gateway/dispatch/dispatch.h"

/* Takes the frames and shares the arguments. With `awaits_start`, the fields of the stream's start
 * frame complete them. `handle` may be NULL; it points to the stream until that is answered. */
void pending_stream_start(const struct incoming_call *request, bool awaits_start,
                          struct pending_stream **handle);
/* Takes NULL. */
void pending_stream_cancel(struct pending_stream *pending, const struct error *err);
/* Tells every caller why. */
void pending_streams_abort(struct server *server, const struct error *err);
