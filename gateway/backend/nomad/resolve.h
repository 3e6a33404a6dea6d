/* Finds the task that an exec means, by asking Nomad with the caller's token. */
#pragma once

#include "gateway/core/endpoint.h"
#include "rpc/pool.h"

struct nomad_target {
    const char *alloc_id, *job_id, *namespace, *task, *node_id, *node_name;
    const char *driver;
};

/* Gets a target, borrowed, or an error. */
typedef void nomad_resolved_fn(void *ctx, const struct nomad_target *target,
                               const struct error *err);

/* Reads the call's "AllocID", "JobID" and "Task" as TARGET_ANY_ALLOC does. Calls `done` once and
 * later, unless it is cancelled before; or returns NULL with an error. */
MUST_USE struct nomad_resolve *nomad_resolve(const struct call *call,
                                             const struct rpc_destination *nomad,
                                             nomad_resolved_fn *done, void *ctx, struct error *err);
/* Takes NULL. */
void nomad_resolve_cancel(struct nomad_resolve *resolve);
