/* Runs runc on the one container of a run, whose bundle and state are in `folder`. All block. */
#pragma once

#include <sys/types.h>

#include "base/record.h"

/* Returns the ID of the container's init, which the nearest subreaper inherits. `input` becomes
 * its stdin. */
MUST_USE pid_t runc_run(const char *runc, const char *folder, int input, struct error *err);
/* Kills what is left and removes the cgroups. Does nothing if there is no container. */
MUST_USE int runc_delete(const char *runc, const char *folder, struct error *err);
/* The folder of each cgroup by its controller, which is "" for version 2. */
MUST_USE int runc_cgroups(const char *folder, struct string_map *cgroups, struct error *err);
