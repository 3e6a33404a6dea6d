/* A command to run inside a task, and how it ended. */
#pragma once

#include "base/record.h"

#define MAX_COMMAND_BYTES (512 * KIB) /* arguments and environment together */

struct exec_spec {
    struct strings command; /* empty for the task's shell */
    bool tty;
    int64_t rows, columns; /* 0 for 24 by 80 */
    char *term;            /* empty for "xterm" */
    struct string_map env; /* over the task's */
    char *workdir;         /* empty for the task's; relative to it */
    char *user;            /* empty for the task's */
};

DECLARE_RECORD(exec_spec)

MUST_USE int exec_spec_validate(const struct exec_spec *spec, struct error *err);

struct exit_status {
    int code; /* as a shell has it: 128 + signal, 127 not found, 126 not runnable */
    int signal;
    bool oom_killed;
};

/* The number of "SIGTERM", "TERM" or "term"; 0 if there is no such signal. */
int signal_from_name(const char *name);
