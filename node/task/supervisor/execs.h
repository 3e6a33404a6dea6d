/* The supervisor's side of execs: each is a session of processes, and a connection to the agent. */
#pragma once

#include "node/task/supervisor/spawn.h"

/* Takes over the connection, and reports on it a failure to start too. */
void execs_start(const struct task_context *task, int connection, const struct exec_fds *fds);
/* Reports the exit if `pid` was an exec's command. */
void execs_reaped(pid_t pid, int wait_status);
/* Frees all execs. Call it once no process is left. */
void execs_close(void);
