/* Starts a task's process, or an exec's, with nothing of the agent's. */
#pragma once

#include "node/task/container/container.h"
#include "node/task/supervisor/protocol.h"
#include "node/task/user.h"

/* What every process of the task shares. */
struct task_context {
    struct task_launch *launch;
    struct user user;
    struct container *container; /* NULL on the host */
};

/* Returns the ID of a process that leads a new session, or -1 with errno set. If the command cannot
 * run, that process writes why to `error_fd` and exits with 127 or 126. For an exec, that is its
 * stderr. The `target` of an EXEC_TOOLBOX is the path of busybox on the host. */
pid_t task_spawn(const struct task_context *task, const struct exec_spec *spec,
                 const int stdio[STDIO_COUNT], int error_fd);
