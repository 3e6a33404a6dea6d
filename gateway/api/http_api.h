/* The HTTP port. */
#pragma once

#include "gateway/core/endpoint.h"

/* Listens, and fills in `server->http`. Connections wait until http_api_serve. */
MUST_USE struct http_api *http_api_open(struct server *server, struct error *err);
void http_api_serve(struct http_api *api);
/* Takes NULL. */
void http_api_close(struct http_api *api);

/* The tables of the endpoints that tell of the server itself, each ended by a zeroed row. */
extern const struct endpoint status_endpoints[], metrics_endpoints[];
