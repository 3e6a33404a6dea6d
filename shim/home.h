/* The one process that is the home of all of a task's sessions. */
#pragma once

#include <sys/types.h>

/* Serves stdin and stdout, and those that other shims bring to `listener`. Returns when no link,
 * session or command is left. Ends all sessions once the process `task` is gone, unless that is 0.
 */
void shim_home_run(int listener, pid_t task);
