/* The HTTP port. */
#pragma once

#include "gateway/server.h"

/* Listens, and fills in `server->http`. Connections wait until http_front_serve. */
MUST_USE struct http_front *http_front_open(struct server *server, struct error *err);
void http_front_serve(struct http_front *front);
/* Takes NULL. */
void http_front_close(struct http_front *front);
