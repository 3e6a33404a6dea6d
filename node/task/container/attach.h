/* Puts volumes into a container that runc has made, before anything of the task runs in it. */
#pragma once

#include "node/task/container/isolation.h"

/* Blocks. `init` is a process descriptor, and the current folder holds the bundle. The mounts
 * exist only in the container, and go with it. */
MUST_USE int attach_volumes(const struct isolation *isolation, int init, struct error *err);
