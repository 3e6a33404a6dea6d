/* The leader marks access requests that have run out as expired, and deletes old ones. */
#pragma once

#include "gateway/core/server.h"

struct request_sweeper *request_sweeper_start(struct server *server);
void request_sweeper_stop(struct request_sweeper *sweeper);
