/* The agent's side of a supervisor. `directory` is a descriptor of the supervisor's own folder. */
#pragma once

#include "node/task/supervisor/protocol.h"

/* Blocks until the task's program runs, or cannot. */
MUST_USE int supervisor_launch(int directory, const struct task_launch *launch, struct error *err);
/* Sends the opening message, and returns the connection. Does not block. Fails with ERR_NOT_FOUND
 * if the supervisor has ended. `fds` may be NULL. */
MUST_USE int supervisor_call(int directory, struct message message, const struct exec_fds *fds,
                             struct error *err);
/* For a supervisor that does not answer: continues it if it is stopped, or kills it. Both search
 * /proc, and do nothing if it has ended. */
void supervisor_continue(int directory);
void supervisor_kill(int directory);
/* Blocks. Fails if the supervisor was killed, or the machine went down. */
MUST_USE int supervisor_saved_exit(int directory, struct exit_status *status, struct error *err);

/* Has the supervisor run a command in its task, on pipes or on a terminal. The bytes go directly
 * between the command and the agent. `supervisor` is the descriptor of the folder, and `terminals`
 * that of the /dev/pts in which to open a terminal, or -1 for the host's. The source may outlive
 * both. SIGPIPE must be ignored. */
MUST_USE struct source *process_source_start(int supervisor, int terminals,
                                             const struct exec_spec *spec, struct error *err);
