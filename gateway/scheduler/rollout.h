/* Replacing a group's allocations a few at a time, for a new version or a drain. The next one's
 * turn comes when fewer than `max_parallel` slots are without a healthy allocation. */
#pragma once

#include "gateway/scheduler/plan.h"

/* Whether the allocation has become healthy, or runs and is not judged. */
bool alloc_is_proven(const struct alloc *alloc);
/* Notes the group's progress for its deployment. `holders` has NULL for a slot that was never
 * filled. `beyond` counts slots that have no node to take them. Returns how many holders are not
 * proven. */
int64_t rollout_survey(struct plan *plan, const struct group *group, const struct vec *holders,
                       int64_t beyond);
/* Whether a live holder is to be replaced without waiting for a turn. */
bool rollout_skips_turn(const struct plan *plan, const struct group *group,
                        const struct alloc *holder);
/* Whether a live holder must leave its node. Batch work may go on until the drain's deadline. */
bool rollout_must_move(const struct plan *plan, const struct alloc *holder);
bool rollout_has_turn(const struct plan *plan, const struct group *group,
                      const struct alloc *holder, int64_t unproven);
