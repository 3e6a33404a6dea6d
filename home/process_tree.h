/* Finds and signals the descendants of this process, which must be a subreaper so that none can
 * leave the tree. */
#pragma once

#include <sys/types.h>

#include "base/loop.h"

#define EVERY_SESSION 0
#define HANGUP_GRACE_MS 3000 /* from SIGHUP to SIGKILL */
#define KILL_AGAIN_MS 100    /* a process can fork while the others are being killed */

/* Signals the descendants in one session, or in all, and wakes any that are stopped. Returns how
 * many were alive. A process outside the tree is never touched, whatever IDs have been reused. */
int descendants_signal(pid_t session, int number);
/* Never signals `pid` from now on. For a container's init, whose end kills all the others. */
void descendants_spare(pid_t pid);
bool is_descendant(pid_t pid);
/* Calls `callback` for the machine's processes in one session, or in all. Returns how often it
 * returned true, or -1 if the processes cannot be listed. */
int processes_for_each(pid_t session, bool (*callback)(void *ctx, pid_t pid), void *ctx);

/* A child that leads a session, and all that it starts there. Set the first three; zero the rest.
 */
struct process_session {
    pid_t leader;
    callback_fn *on_empty; /* the leader is reaped and no process is left; may free the record */
    void *ctx;
    bool is_leader_reaped, is_hung_up;
    struct timer timer;
};

/* Signals the leader's process group. Only until the leader is reaped. */
void process_session_signal(const struct process_session *session, int number);
/* Sends SIGHUP, and SIGKILL after the grace. May call `on_empty` before it returns. */
void process_session_hang_up(struct process_session *session);
/* The owner has reaped the leader. What it left behind is hung up a moment later. */
void process_session_reaped(struct process_session *session);
void process_session_deinit(struct process_session *session);
