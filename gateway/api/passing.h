/* In a Nomad region, what orch does not serve itself goes to Nomad's HTTP API. */
#pragma once

#include "gateway/core/endpoint.h"
#include "http/server.h"

/* NULL if the request is for another orch region. For a region that is not known, a gateway's own.
 */
struct backend *backend_for(const struct server *server, const struct http_request *request);
/* Finds a request's row, as route_find does, however its path is spelled. That may be the row
 * of passed requests. */
MUST_USE const struct endpoint *route_or_pass(const struct server *server,
                                              const struct http_request *request,
                                              json_t *parameters, struct error *err);
bool is_passed(const struct endpoint *row);
/* On failure the request is still to be answered. */
MUST_USE int pass_request(struct server *server, struct http_request *request,
                          const struct caller *caller, struct error *err);
