/* Writes a task's templates to its folders. */
#pragma once

#include "model/job/template.h"
#include "model/node.h"

/* Owns its members, so that another thread can read them. */
struct rendering {
    struct vec templates;  /* whose source and destination are as task_path_resolve returns them */
    struct string_map env; /* the task's */
    struct node *node;
};

/* Blocks. `root` is the allocation's folder. Adds what the templates set to `variables`. */
MUST_USE int rendering_run(const struct rendering *rendering, const char *root,
                           struct string_map *variables, struct error *err);
void rendering_clear(struct rendering *rendering);
