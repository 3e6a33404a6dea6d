/* An exec for an end that takes only a command and a terminal: Nomad, or a plugin written for it.
 */
#pragma once

#include "model/exec/exec.h"

/* Refuses by name what cannot be done so. `place` completes "an exec in ...". */
MUST_USE int plain_command_check(const struct exec_spec *spec, const char *place,
                                 struct error *err);
/* Adds the program and its arguments to `command`. */
void plain_command(const struct exec_spec *spec, struct strings *command);
