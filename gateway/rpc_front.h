/* The RPC port: links from nodes and other servers, and their calls. */
#pragma once

#include "gateway/server.h"

/* Listens, and fills in `server->rpc`. Connections wait until rpc_front_serve. */
MUST_USE struct rpc_front *rpc_front_open(struct server *server, struct error *err);
void rpc_front_serve(struct rpc_front *front);
/* While it is set, there are no links. */
void rpc_front_turn_away(struct rpc_front *front, bool turns_away);
/* Takes NULL. */
void rpc_front_close(struct rpc_front *front);
