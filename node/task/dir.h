/* The folders that a task sees. */
#pragma once

#include "base/error.h"
#include "base/record.h"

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
/* Blocks. Keeps what an earlier run of the task left. `secrets` is a tmpfs if the agent may mount.
 * With a NULL `user_name`, the task's own folders are for a container to mount, and any user in it
 * may write to them. Besides the agent's user, only `host_users` can enter the allocation's folder
 * from the host: the users of those of its tasks that are not isolated. */
MUST_USE int task_dir_make(const struct task_dir *dir, const char *user_name,
                           const struct strings *host_users, struct error *err);
/* Blocks. Discards the tmpfs, if there is one. Until then the folders cannot be removed. */
void task_dir_unmount(const struct task_dir *dir);

struct disk_usage {
    int64_t size_bytes, used_bytes, available_bytes;
    double used_percent, inodes_percent;
};

/* Of the file system that holds a node's allocations. Blocks. */
MUST_USE int disk_measure(const char *data_dir, struct disk_usage *usage, struct error *err);
