/* Which nodes can run a group, and which of them gets its next allocation. */
#pragma once

#include "gateway/scheduler/plan.h"

/* NULL if the job is meant for the node, by its datacenters, pool and constraints. Or else why not,
 * to free. */
char *placement_exclusion(const struct plan *plan, const struct group *group,
                          const struct node *node);

/* The placing of one group in one plan. */
struct placement {
    struct plan *plan;
    const struct group *group;
    int64_t index;              /* of the allocation that is being placed */
    const struct alloc *holder; /* that it replaces; may be NULL */
    struct vec nodes;           /* those that are ready and eligible, and suit the group */
    bool has_all_reasons;       /* further failures add none */

    /* Private. */
    struct vec limits;
    json_t *reasons; /* why nodes were ruled out, with their number */
    int64_t evaluated, filtered;
};

void placement_init(struct placement *placement, struct plan *plan, const struct group *group);
void placement_deinit(struct placement *placement);

enum choice {
    CHOICE_NOW,
    CHOICE_SOON, /* once the job's own leaving allocations have freed ports and volumes there */
    CHOICE_NONE, /* the reasons are noted */
};

/* Picks the least loaded of `nodes` that can take one more allocation. */
enum choice placement_choose(struct placement *placement, const struct vec *nodes,
                             const struct node **chosen);
/* Counts a new allocation towards the distinct constraints of this and later groups. */
void placement_note(struct placement *placement, const struct node *node);
/* After CHOICE_SOON: adds the job's allocations that hold a needed static port or volume. */
void placement_list_awaited(const struct placement *placement, const struct node *node,
                            struct vec *allocs);
/* Adds the noted reasons to the plan's failures. */
void placement_fail(struct placement *placement, int64_t unplaced);
