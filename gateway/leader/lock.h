/* The leased record that says which server leads. Its value is that server's ID. */
#pragma once

#include "gateway/server.h"
#include "store/tables.h"

#define LEADER_LOCK "leader"
#define LEADER_ADDRESS "leader-address" /* written with the lock: where that server takes RPC */

/* NULL while no server leads. */
const struct marker *leader_lock(struct view *view);
bool leader_lock_is_held(const struct server *server);
/* Makes the write hold only while this server leads. False if it is known not to. */
bool leader_lock_fence(const struct server *server, struct txn *txn);
