/* Forgets ended sessions. A recorded session stays at least as long as its recording, whose quota
 * bounds their number. The other sessions share `history_count` by account. */
#pragma once

#include "gateway/core/server.h"

struct history *history_start(struct server *server);
void history_stop(struct history *history);
