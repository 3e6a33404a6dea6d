/* Which allocations use a host volume, and whether a volume of either type can take another. */
#pragma once

#include "gateway/scheduler/plan.h"

/* Adds the unfinished allocations that ask for the volume, borrowed from the view. Every placement
 * writes the volume's record, so a write that relies on this list fails if a placement comes
 * between. */
void host_volume_users(struct view *view, const struct host_volume *volume, struct vec *allocs);

/* The rest is for placement. An obstacle is NULL, or else a reason, to free. */

/* Whether the node has the volumes that all the group's allocations share, in whatever state. */
char *volumes_absence(const struct plan *plan, const struct group *group, const struct node *node);
/* Whether the allocation with this index can have its volumes there. Adds to `rivals` the
 * allocations that would have to finish first, which is no obstacle in itself. */
char *volumes_obstacle(const struct plan *plan, const struct group *group, int64_t index,
                       const struct node *node, struct vec *rivals);
/* Takes at most VOLUME_OPS operations for each of the group's volumes. */
#define VOLUME_OPS 2
void volumes_claim(struct plan *plan, const struct group *group, const struct alloc *alloc,
                   const struct node *node);
