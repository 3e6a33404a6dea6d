/* Marks a node down once no server has had its link for heartbeat_grace. */
#pragma once

#include "gateway/core/server.h"

/* Every node that has no link yet gets the whole grace from now. */
struct liveness *liveness_start(struct server *server);
void liveness_stop(struct liveness *liveness);
