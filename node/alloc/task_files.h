/* Puts a task's files in place before a run: the artifacts that it lacks, and then its templates,
 * unless this agent has rendered them already. */
#pragma once

#include "node/alloc/task_runner.h"

enum files_result {
    FILES_READY,
    FILES_INTERRUPTED,
    FILES_DOWNLOAD_FAILED,
    FILES_FAILED,
};

/* `err` is set for the last two. */
typedef void files_done_fn(void *ctx, enum files_result result, const struct error *err);

/* Borrows its arguments. */
struct task_files *task_files_new(const struct task_setup *setup, const struct task_dir *dir,
                                  files_done_fn *done, void *ctx);
/* Not between task_files_prepare and `done`. */
void task_files_free(struct task_files *files);

/* For a task whose folders exist. `user` gets the artifacts that have `chown`. Calls `done` once,
 * perhaps before it returns. */
void task_files_prepare(struct task_files *files, const struct driver *driver, const char *user);
/* Ends a download early. */
void task_files_interrupt(struct task_files *files);

/* Once they are ready: task_env_build with the templates' variables, and with the path of a command
 * that is among the files. */
MUST_USE int task_files_plan_env(const struct task_files *files, struct task_env *env,
                                 struct error *err);
/* Adds to the volumes in `mounts` what an isolated task needs to see all its files, and sorts them.
 * Fails if one of those files would lie in a volume. */
MUST_USE int task_files_add_mounts(const struct task_files *files, struct vec *mounts,
                                   struct error *err);
