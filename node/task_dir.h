/* The folders that a task sees. */
#pragma once

#include "base/record.h"

struct task_dir {
    char *root;   /* the allocation's, which holds the others */
    char *shared; /* NOMAD_ALLOC_DIR */
    char *logs;
    char *log_prefix; /* of the names of its log files */
    char *own;        /* where the task starts */
    char *local, *secrets;
    /* Only the agent's user can reach the allocation's folders from the host, as is right when all
     * its tasks are isolated: they may leave set-user-ID files in them. */
    bool is_private;
};

/* Whether a folder of that name would lie in the allocation's. */
bool task_dir_is_name(const char *task);
void task_dir_init(struct task_dir *dir, const char *alloc_dir, const char *task);
void task_dir_deinit(struct task_dir *dir);
/* Blocks. Keeps what an earlier run of the task left. `secrets` is a tmpfs if the agent may mount.
 * With a NULL `user_name`, the task's own folders are for a container to mount, and any user in it
 * may write to them. `log_readers` are the users of all the allocation's tasks. */
MUST_USE int task_dir_make(const struct task_dir *dir, const char *user_name,
                           const struct strings *log_readers, struct error *err);
/* Blocks. Discards the tmpfs, if there is one. Until then the folders cannot be removed. */
void task_dir_unmount(const struct task_dir *dir);
