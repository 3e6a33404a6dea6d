/* Finds escape sequences, such as "~." at the start of a line, in what a user types. */
#pragma once

#include "base/buf.h"

#define ESCAPE_NONE (-1)

/* Set `character` and `commands`; zero the rest. */
struct escape {
    int character; /* or ESCAPE_NONE */
    const char *commands;
    bool mid_line, pending;
};

/* Appends to `text` what is meant for the command. Stops at a sequence, and returns its second
 * character; 0 if there is none. */
char escape_filter(struct escape *escape, struct span typed, struct buf *text);
