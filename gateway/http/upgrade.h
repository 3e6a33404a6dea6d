/* Turns an HTTP request into a WebSocket in the dialect that it asks for. */
#pragma once

#include "gateway/server.h"
#include "http/server.h"
#include "stream/port.h"

/* On success the request has been answered. */
MUST_USE struct port *upgrade_to_port(const struct server *server, struct http_request *request,
                                      const json_t *args, struct error *err);
