/* The RPC port: links from nodes and other servers, and their calls. */
#pragma once

#include "gateway/core/server.h"

/* Listens, and fills in `server->rpc`. Connections wait until rpc_api_serve. */
MUST_USE struct rpc_api *rpc_api_open(struct server *server, struct error *err);
void rpc_api_serve(struct rpc_api *api);
/* While `turns_away` is true, every link is closed and no new one is accepted. */
void rpc_api_turn_away(struct rpc_api *api, bool turns_away);
/* Takes NULL. */
void rpc_api_close(struct rpc_api *api);
