/* Help text, made from the tables of commands and flags. */
#pragma once

#include <stdio.h>

#include "cli/core/command.h"

void help_for_command(FILE *out, const struct command *command);
/* Lists the commands in `group`, which is "" or words that each end with a space: "acl token ".
 * `commands` ends with NULL. */
void help_for_group(FILE *out, const struct command *const *commands, const char *group);
