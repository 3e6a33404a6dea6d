/* An exec as a plain command, for Nomad and its plugins, which take only a command and a
 * terminal. */
#pragma once

#include "model/exec/exec.h"

/* Refuses, by name, each option that a plain command cannot carry. `place` completes the phrase
 * "an exec in ...". */
MUST_USE int plain_command_check(const struct exec_spec *spec, const char *place,
                                 struct error *err);
/* Adds the program and its arguments to `command`.
 *
 * A copy needs `sh` and `tar`, GNU's or BusyBox's, and an upload also `cat`, `chmod`, `mkdir`, `mv`
 * and `rm`. The command reports a missing program, except `sh`, which the caller must report. An
 * upload reads its input to the end even after a failure; a download reads none. */
void plain_command(const struct exec_spec *spec, struct strings *command);

/* Completes "NAME: ", for a program that is missing. */
#define TAR_COMMAND_LACKS "not found in the task, and copying needs it where the node is not orch's"
