/* How a shim finds the task's one home, and gives it its stdin and stdout.
 *
 * The home holds a lock on a file in the private folder, which tells its process ID. Its socket has
 * no name, since Nomad cannot migrate a task's folder that holds one. It is reached through
 * /proc/PID/fd, which the kernel opens only to the same user and root. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* For a shim that no script has started: makes the private folder, and enters it. */
MUST_USE int rendezvous_enter_folder(struct error *err);
/* Opens the lock file, in the current directory. */
MUST_USE int rendezvous_open_lock(pid_t task, struct error *err);

/* Returns once the home has finished with stdin and stdout. Fails with ERR_NOT_FOUND if there is no
 * home, and ERR_UNAVAILABLE if another try may work. */
MUST_USE int rendezvous_hand_over(int lock, struct error *err);

/* For the home. */

/* Takes the lock, and returns the socket. ERR_CONFLICT if another home has the lock. */
MUST_USE int rendezvous_listen(int lock, struct error *err);
/* Both take a connection that is readable. A companion's begins with a ticket's key. */
bool rendezvous_is_companion(int connection);
/* Receives stdin and stdout from the task's user or root. Close the connection when they are done.
 */
MUST_USE bool rendezvous_take_over(int connection, int stdio[2]);
