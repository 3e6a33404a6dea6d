/* The back end of a region that is a Nomad cluster. Nomad judges every token; the gateway asks it
 * over RPC, and is the home of its sessions. */
#pragma once

#include "gateway/core/backend.h"
#include "rpc/pool.h"

/* Needs the server's pool and keeper. `servers` must outlive it. */
struct backend *nomad_backend_new(struct server *server, const struct rpc_destination *servers);
