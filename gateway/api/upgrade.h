/* Turns an HTTP request into a WebSocket in the dialect that it asks for. */
#pragma once

#include "gateway/core/server.h"
#include "home/frame_stream.h"
#include "http/server.h"

/* On success the request has been answered. */
MUST_USE struct frame_stream *upgrade_to_frames(const struct server *server,
                                                struct http_request *request, const json_t *args,
                                                struct error *err);
