/* A copy as a plain command, for a task that orch can enter only by running something in it.
 *
 * The command takes `sh` and `tar`, GNU's or BusyBox's, and an upload also `cat`, `chmod`, `mkdir`,
 * `mv` and `rm`. It says so if one is missing, but only the caller can see that of `sh`. An upload
 * reads its input to the end even after a failure; a download reads none. */
#pragma once

#include "model/exec/exec.h"

/* Completes "NAME: ", for a program that is missing. */
#define TAR_COMMAND_LACKS "not found in the task, and copying needs it where the node is not orch's"

/* Adds the program and its arguments to `command`. `spec` is a valid upload or download. */
void tar_command(const struct exec_spec *spec, struct strings *command);
