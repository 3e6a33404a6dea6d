/* Answers an HTTP request: with the result of a call, or with an upgrade to a WebSocket. */
#pragma once

#include "gateway/dispatch/dispatch.h"
#include "home/frame_stream.h"
#include "http/server.h"

/* Runs a call that is not a stream. Reads the body once the caller is authorised. A list that is
 * not asked for in pages is still made and sent page by page, as fast as the caller reads. Shares
 * the arguments of `call`. */
void reply_to_call(struct http_request *request, const struct incoming_call *call);
/* Opens a WebSocket in the dialect that the request asks for. On failure the request is still to be
 * answered. */
MUST_USE struct frame_stream *upgrade_to_frames(const struct server *server,
                                                struct http_request *request, const json_t *args,
                                                struct error *err);
