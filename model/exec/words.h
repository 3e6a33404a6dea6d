/* A command line as words, for running it with no shell. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

/* Adds the words of `line`, with quotes and backslashes read as a POSIX shell reads them. Nothing
 * is expanded: `*` and `~` stay. Fails with ERR_INVALID for what only a shell can do: an operator,
 * a substitution or a comment. The caller clears `words` either way. */
MUST_USE int words_split(const char *line, struct strings *words, struct error *err);
