/* Joins a session to this process's standard input, outputs, terminal and signals. */
#pragma once

#include "cli/core/api.h"
#include "model/exec/exec.h"

struct console_options {
    bool tty, reads_input, may_resume;
    int escape_character; /* or ESCAPE_NONE */
};

/* Of every command that starts a session on the console. */
// clang-format off
#define CONSOLE_FLAGS \
    {"i", FLAG_BOOL, NULL, "Pass standard input on (default true)."}, \
    {"t", FLAG_BOOL, NULL, "Use a terminal (default: if input and output are one)."}, \
    {"it", FLAG_BOOL, NULL, "The same as -i -t."}, \
    {"e", FLAG_STRING, "CHAR", "The escape character, or \"none\" (default ~)."}, \
    {"resume", FLAG_BOOL, NULL, "Reconnect if the connection is lost (default true)."}
// clang-format on
/* Sets `options`, and the terminal in `spec`, from CONSOLE_FLAGS. */
MUST_USE int console_read_flags(const struct invocation *invocation,
                                struct console_options *options, struct exec_spec *spec,
                                struct error *err);
/* Reads the flag -e. */
MUST_USE int console_read_escape(const struct invocation *invocation,
                                 struct console_options *options, struct error *err);
/* Returns the status to exit with, or -1. */
int console_run(const struct api *api, const json_t *start, const struct console_options *options,
                struct error *err);
