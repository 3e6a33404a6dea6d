/* Turns a group's volumes and a task's `volume_mount` blocks into the mounts for its driver. Needs
 * a preparation that is ready. Safe to repeat, because only a driver's `start` mounts anything. */
#pragma once

#include "node/alloc/preparation.h"
#include "node/task/env.h"
#include "node/task/mounts.h"

/* Fails unless the node has every volume of the group, mounted or not. Names all that it lacks. */
MUST_USE int mounts_check(const struct preparation *preparation, struct error *err);
/* Checks the same, and fills `mounts` for task_config. Clear it even after a failure. */
MUST_USE int mounts_plan(struct vec *mounts, const struct preparation *preparation,
                         const struct task_env *env, struct error *err);
