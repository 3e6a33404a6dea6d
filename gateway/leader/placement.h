/* Which nodes can run a group, and which of them has the least to do. */
#pragma once

#include "store/tables.h"

/* How many allocations each node is to run. Starts zeroed. */
struct loads {
    struct tree stored;  /* counts by node ID */
    struct tree planned; /* what the transaction being built changes of them */
};

/* Follows a change in the view; either may be NULL. */
void loads_update(struct loads *loads, const struct alloc *before, const struct alloc *after);
void loads_plan(struct loads *loads, const char *node_id, int change);
void loads_forget_plans(struct loads *loads);
void loads_clear(struct loads *loads);
/* `nodes` must not be empty. */
const struct node *least_loaded(const struct loads *loads, const struct vec *nodes);

/* NULL if the node can run the group, or else why not, to free. */
char *placement_obstacle(const struct job *job, const struct group *group, const struct node *node);
/* Adds the ready nodes that can run the group. If there is none, returns why, to free. */
struct placement_failure *placement_candidates(struct view *view, const struct job *job,
                                               const struct group *group, struct vec *nodes);
