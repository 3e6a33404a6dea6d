/* The folders that a task sees. */
#pragma once

#include "base/error.h"

struct task_dir {
    char *root;   /* the allocation's, which holds the others */
    char *shared; /* NOMAD_ALLOC_DIR */
    char *logs;
    char *log_prefix; /* of the names of its log files */
    char *own;        /* where the task starts */
    char *local, *secrets;
};

/* Whether a folder of that name would lie in the allocation's. */
bool task_dir_is_name(const char *task);
void task_dir_init(struct task_dir *dir, const char *alloc_dir, const char *task);
void task_dir_deinit(struct task_dir *dir);
/* Blocks. Keeps what an earlier run of the task left. With `is_private`, only the agent's user can
 * reach the allocation's folders from the host: a task may leave set-user-ID files in them.
 * With a NULL `user_name`, the task's own are for a container to mount, and any user in it
 * may write to them. */
MUST_USE int task_dir_make(const struct task_dir *dir, const char *user_name, bool is_private,
                           struct error *err);
