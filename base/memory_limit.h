/* How much memory this process may use. */
#pragma once

#include <stdint.h>

/* The least of the machine's memory, the process's resource limits, and the limits of its cgroup
 * and of those above it. libuv 1.44 reads only the topmost cgroup, and only of version 1. */
uint64_t memory_limit_bytes(void);
