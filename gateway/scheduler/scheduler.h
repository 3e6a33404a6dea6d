/* Plans a job (plan.h) whenever something that concerns it changes or falls due. */
#pragma once

#include "gateway/core/server.h"

struct scheduler *scheduler_start(struct server *server);
void scheduler_stop(struct scheduler *scheduler);
