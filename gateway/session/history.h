/* Forgets ended sessions. One that has a recording stays at least as long as that, and the
 * recordings' quota bounds their number. The others share `history_count` by account. */
#pragma once

#include "gateway/core/server.h"

struct history *history_start(struct server *server);
void history_stop(struct history *history);
