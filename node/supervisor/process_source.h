/* A command that a supervisor runs in its task, on pipes or on a terminal. Its bytes go straight
 * between it and the agent. SIGPIPE must be ignored. */
#pragma once

#include "stream/source.h"

/* `supervisor` is a descriptor of its folder. The source may outlive both. */
MUST_USE struct source *process_source_start(int supervisor, const struct exec_spec *spec,
                                             struct error *err);
