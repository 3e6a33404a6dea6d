/* Marks the sessions of a node that is down, or of a gateway that is gone, as lost, and runs the
 * history, which forgets ended sessions. */
#pragma once

#include "gateway/core/server.h"

struct session_sweeper *session_sweeper_start(struct server *server);
void session_sweeper_stop(struct session_sweeper *sweeper);
