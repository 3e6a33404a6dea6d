/* Keeps web pages of other sites away from the API. */
#pragma once

#include "gateway/core/server.h"
#include "http/server.h"

/* Checks Origin and Host. For an allowed origin, adds the headers that let its page read replies.
 */
MUST_USE int guard_check(const struct server *server, struct http_request *request,
                         struct error *err);
