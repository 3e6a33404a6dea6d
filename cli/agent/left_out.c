/* The commands that a build with -Dagent=disabled lacks. Having nothing to run marks them. */
#include "cli/core/commands.h"

#define LEFT_OUT(command_name)                                                                     \
    {                                                                                              \
        .name = (command_name), .arguments = "",                                                   \
        .summary = "Not in this build of the client commands."                                     \
    }

const struct command agent_command = LEFT_OUT("agent");
const struct command plugin_serve_command = LEFT_OUT("plugin serve");
const struct command snapshot_restore_command = LEFT_OUT("operator snapshot restore");
