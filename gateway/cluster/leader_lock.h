/* The leased record that says which server leads. */
#pragma once

#include "gateway/core/server.h"
#include "store/tables.h"

#define LEADER_LOCK "leader"

/* NULL while no server leads. */
const struct lock *leader_lock(struct view *view);
bool leader_lock_is_held(const struct server *server);
/* Makes the write hold only while this server leads. False if it is known not to. */
bool leader_lock_fence(const struct server *server, struct txn *txn);
