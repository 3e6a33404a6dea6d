/* Processes that outlive the agent: supervisors, and the home of sessions. Each is this program
 * with its name as the only argument. It works in a folder of its own, where it listens on a
 * socket. `directory` is a descriptor of that folder. */
#pragma once

#include <sys/un.h>

#include "base/error.h"

#define HELPER_LISTENER_FD 3
#define HELPER_SOCKET "control"

struct helper_files {
    int directory, listener; /* either may be -1 */
    int input, output;
};

struct sockaddr_un helper_address(int directory);
/* Returns a socket of that type that listens in the folder, or -1 with errno set. */
int helper_listen(int directory, int type);
/* Runs `program`, a path to this program, in a session of its own, and waits for it to exit. It
 * must fork and exit at once, so that the agent has no child to look after. */
MUST_USE int helper_spawn(const char *program, const char *name, struct helper_files files,
                          struct error *err);
/* Finds the process in /proc by its name and its folder, so no process ID is ever stored. SIGCONT
 * goes only to one that is stopped. */
void helper_signal(int directory, const char *name, int number);
