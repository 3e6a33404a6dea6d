/* An agent's life: start the server, then the node; on a signal, stop them in the other order. */
#pragma once

#include "cli/agent/plan.h"

struct run_options {
    bool has_server, has_node, has_companion;
    bool is_dev; /* tasks end with the agent */
    bool adds_sample;
};

/* Returns once the agent has stopped. */
MUST_USE int agent_run(const struct agent_plan *plan, struct run_options options,
                       struct error *err);
