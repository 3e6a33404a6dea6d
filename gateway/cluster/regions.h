/* The regions that a server can reach, and its links to them and to the servers of its own. */
#pragma once

#include "gateway/core/server.h"
#include "rpc/pool.h"

/* Loads their certificates and tokens, and makes `server->pool`. */
MUST_USE int regions_open(struct server *server, struct error *err);
void regions_close(struct server *server);

/* NULL for an unknown region, and for the server's own unless that is a Nomad cluster. */
const struct rpc_destination *region_named(const struct server *server, const char *name);
