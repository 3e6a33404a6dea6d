/* A task's environment, and the `${...}` references to it and to the node. */
#pragma once

#include "model/alloc.h"
#include "model/node.h"
#include "node/task/dir.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Which task this is, and where. All borrowed. */
struct placement {
    const struct node *node;
    const struct job *job;
    const struct alloc *alloc;
    const struct group *group;
    const struct task *task;
    bool isolates_files; /* its driver does */
    const char *address; /* the IP of the allocation's ports */
};

struct task_env {
    struct string_map variables;
    json_t *config;    /* the driver's, with its references replaced */
    struct vec mounts; /* of volume_mount, likewise */
};

/* What `variables` holds already can be referred to, and replaced by the task's own.
 * A reference to nothing that is known stays as it is, for a shell to read. Fails if the result
 * would be too large for a process. */
MUST_USE int task_env_build(struct task_env *env, const struct placement *placement,
                            const struct task_dir *dir, struct error *err);
/* A copy of `json`, with its references replaced as those in the task's `config` are. */
MUST_USE json_t *task_env_expand(struct placement placement, const struct task_dir *dir,
                                 json_t *json, struct error *err);
void task_env_clear(struct task_env *env);
