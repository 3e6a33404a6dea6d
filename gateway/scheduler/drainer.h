/* Ends what is left on a node that is being drained, and then the drain. The scheduler moves the
 * node's services meanwhile. Runs on the leader. */
#pragma once

#include "gateway/core/server.h"

struct drainer *drainer_start(struct server *server);
void drainer_stop(struct drainer *drainer);
