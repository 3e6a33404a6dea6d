/* What the shim's sessions drive: commands, copies, and connections to the task's loopback. */
#pragma once

#include <sys/types.h>

#include "base/loop.h"
#include "base/quota.h"
#include "home/source.h"

/* Makes this process and its children, but not their commands, the first to go when the task runs
 * out of memory. */
void volunteer_for_oom_killer(void);

/* Takes over the variables and the directory of the process that Nomad started. */
MUST_USE int sources_init(pid_t shell, struct error *err);
/* Forwarded connections are charged to `memory`. `on_processes_gone` is called whenever the last
 * process of a command has ended. */
struct source *sources_open(const struct exec_spec *spec, struct quota *memory,
                            callback_fn *on_processes_gone, struct error *err);
/* Whether some command, or what it has started, has yet to be ended. */
bool sources_have_processes(void);
