/* How far a job has got. It is worked out from its allocations at each read, never stored. */
#pragma once

#include "store/tables.h"

struct group_progress {
    int64_t queued; /* wanted, but on no node */
    int64_t by_status[CLIENT_LOST + 1];
    int64_t by_health[HEALTH_UNHEALTHY + 1]; /* of those that are live */
};

/* False for an allocation that is left from a purged job with the same ID. */
static inline bool job_owns_alloc(const struct job *job, const struct alloc *alloc) {
    return alloc->stamp.create_index >= job->stamp.create_index;
}

struct group_progress group_progress(struct view *view, const struct job *job,
                                     const struct group *group);
/* "pending", "running" or "dead". */
const char *job_status(struct view *view, const struct job *job);
bool job_is_dead(struct view *view, const struct job *job);
