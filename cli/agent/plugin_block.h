/* The `plugin` blocks that name a file. Only the plugin knows what their `config` may hold. */
#pragma once

#include "cli/agent/settings.h"

/* Later `args` replace earlier ones, and so does each setting in `config`. A malformed block is
 * left out with a warning, as one for a missing file is: the node can work without it. */
void plugin_block_merge(struct settings *settings, struct hcl_item *block);
void plugin_block_free(struct plugin_block *plugin);
