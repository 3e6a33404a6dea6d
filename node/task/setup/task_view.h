/* Lets a task find its templates and artifacts where it would in Nomad. For drivers that run no
 * image. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

struct task_view {
    const char *root, *task; /* the allocation's folder, and the task's name */
    /* In Nomad the task's folder would be its root, with the shared one mounted at "alloc". */
    bool is_chroot;
};

/* As task_path_resolve, for a path as this task would write it. */
MUST_USE char *task_view_resolve(const struct task_view *view, const char *path, struct error *err);
/* Blocks. Looks for a command in "local" and then in the task's folder, and makes it executable.
 * Returns the path by which the task can run it, to free, or NULL if it is not there. */
char *task_view_find_command(const struct task_view *view, const char *command);
/* Blocks. Lists what the task's folder holds besides "local" and "secrets", as paths in a chroot.
 */
MUST_USE int task_view_list_extras(const struct task_view *view, struct strings *paths,
                                   struct error *err);
