/* Keeps web pages of other sites away from the API. */
#pragma once

#include "gateway/core/endpoint.h"
#include "http/server.h"

/* Checks Origin and Host. For an allowed origin, adds the headers that let its page read replies.
 */
MUST_USE int guard_check(const struct server *server, struct http_request *request,
                         struct error *err);
/* The rest of that check, once the request's row is known. Takes a NULL row. */
MUST_USE int guard_check_site(const struct http_request *request, const struct endpoint *row,
                              struct error *err);
