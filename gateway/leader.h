/* One server at a time, chosen by a leased lock, marks silent nodes down, places allocations and
 * collects garbage. It also creates the default namespace, and copies global tokens. No server
 * leads while a restore is unfinished. */
#pragma once

#include "gateway/core/server.h"

/* Needs a loaded view. */
struct leader *leader_start(struct server *server);
void leader_stop(struct leader *leader);
