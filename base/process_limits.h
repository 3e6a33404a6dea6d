/* The process's limits on file descriptors and memory. The last few descriptors are reserved, so
 * that running work can still write its files and reconnect its links. */
#pragma once

#include "base/error.h"
#include <stdint.h>

#define DESCRIPTORS_RESERVED_FROM_WORK 64
/* Connections may go further than new work: for links between agents, and to tell callers why they
 * are refused. */
#define DESCRIPTORS_RESERVED_FROM_CONNECTIONS 32

size_t descriptors_limit(void);
/* Fails with ERR_FULL unless `reserved` descriptors are free. `who` starts the message. */
MUST_USE int descriptors_check(size_t reserved, const char *who, struct error *err);

/* How much memory this process may use: the least of the machine's memory, the process's resource
 * limits, and the limits of its cgroup and of those above it. libuv 1.44 reads only the topmost
 * cgroup, and only of version 1. */
uint64_t memory_limit_bytes(void);
