/* Help text and shell completion, made from the tables of commands and flags. */
#pragma once

#include <stdio.h>

#include "cli/core/command.h"

void help_for_command(FILE *out, const struct command *command);
/* Lists the commands in `group`, which is "" or words that each end with a space: "acl token ".
 * `commands` ends with NULL. */
void help_for_group(FILE *out, const struct command *const *commands, const char *group);

/* `orch complete WORD...`, which the scripts in packaging/ call when Tab is pressed. */

/* The exit status. */
enum completion {
    COMPLETION_PRINTED = 0,
    COMPLETION_PATH = 3, /* the shell is to complete the name of a file */
};

/* `words` follow "orch", and the last is the one being typed. Prints a line for each command or
 * flag that it could become: the word, a tab and its description. Both arrays end with NULL. */
enum completion complete(const struct command *const *commands, char *const *words);
