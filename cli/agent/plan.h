/* What an agent will run, worked out from its merged settings. */
#pragma once

#include "cli/agent/settings.h"
#include "gateway/core/config.h"
#include "node/companion/companion.h"
#include "node/task/node_config.h"

/* Borrows from the settings. */
struct agent_plan {
    struct server_config server;
    struct node_config node;
    struct companion_config companion;
};

/* Whether the agent's own region is a Nomad cluster. */
bool settings_make_gateway(const struct settings *settings);

bool settings_make_companion(const struct settings *settings);

/* Checks the settings as a whole, and adds to their warnings. Touches no file. */
MUST_USE int agent_plan_make(struct agent_plan *plan, struct settings *settings, struct error *err);
