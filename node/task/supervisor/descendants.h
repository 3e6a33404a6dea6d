/* Finds and signals the processes beneath this one. It is a subreaper, so none can leave. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define EVERY_SESSION 0
#define HANGUP_GRACE_MS 3000 /* from SIGHUP to SIGKILL */
#define KILL_AGAIN_MS 100    /* a process can fork while the others are being killed */

/* Signals those in one session, or in all, and wakes any that are stopped. Returns how many were
 * alive. A process outside the tree is never touched, whatever IDs have been reused. */
int descendants_signal(pid_t session, int number);
/* Leaves this one out from now on: a container's init, whose end is that of all the others. */
void descendants_spare(pid_t pid);

bool is_descendant(pid_t pid);
/* Visits the machine's processes in one session, or in all. Returns how often `visit` was true, or
 * -1 if they cannot be listed. */
int processes_visit(pid_t session, bool (*visit)(void *ctx, pid_t pid), void *ctx);
