/* `orch complete WORD...`, which the scripts in packaging/ call when Tab is pressed. */
#pragma once

#include "cli/core/command.h"

/* The exit status. */
enum completion {
    COMPLETION_PRINTED = 0,
    COMPLETION_PATH = 3, /* the shell is to complete the name of a file */
};

/* `words` follow "orch", and the last is the one being typed. Prints a line for each command,
 * flag or name that it could become: the word, a tab and its description. Both arrays end with
 * NULL. */
enum completion complete(const struct command *const *commands, char *const *words);
