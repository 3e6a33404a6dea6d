/* The HTTP port. */
#pragma once

#include "gateway/core/server.h"

/* Listens, and fills in `server->http`. Connections wait until http_api_serve. */
MUST_USE struct http_api *http_api_open(struct server *server, struct error *err);
void http_api_serve(struct http_api *api);
/* Takes NULL. */
void http_api_close(struct http_api *api);
