/* A command that a supervisor runs in its task, on pipes or on a terminal. Its bytes go straight
 * between it and the agent. SIGPIPE must be ignored. */
#pragma once

#include "home/source.h"

/* `supervisor` is a descriptor of its folder. The source may outlive both. `terminals` is the
 * /dev/pts in which to open one, or -1 for the host's. */
MUST_USE struct source *process_source_start(int supervisor, int terminals,
                                             const struct exec_spec *spec, struct error *err);
