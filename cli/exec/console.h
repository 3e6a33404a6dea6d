/* Joins a session to this process's standard input, outputs, terminal and signals. */
#pragma once

#include "cli/core/api.h"

struct console_options {
    bool tty, reads_input, may_resume;
    int escape_character; /* or ESCAPE_NONE */
};

/* Reads the flag -e. */
MUST_USE int console_read_escape(const struct invocation *invocation,
                                 struct console_options *options, struct error *err);
/* Returns the status to exit with, or -1. */
int console_run(const struct api *api, const json_t *start, const struct console_options *options,
                struct error *err);
