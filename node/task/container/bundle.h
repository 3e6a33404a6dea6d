/* The OCI bundle from which runc creates a container. */
#pragma once

#include "node/task/container/isolation.h"

#define BUNDLE_ROOT "root"

/* Blocks. Writes config.json, and the empty root that the binds fill, into the current folder. Also
 * makes room for the container's cgroup. */
MUST_USE int bundle_write(const struct isolation *isolation, struct error *err);
