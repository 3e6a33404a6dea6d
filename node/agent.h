/* The node half of an agent: links to a server, runs its allocations and serves its calls. */
#pragma once

#include "base/loop.h"
#include "node/task/node_config.h"

MUST_USE struct node_agent *node_agent_start(const struct node_config *config, struct error *err);
/* Frees it, then calls `done`. Tasks and sessions go on running unless `stop_tasks`. */
void node_agent_stop(struct node_agent *agent, bool stop_tasks, callback_fn *done, void *ctx);
