#pragma once

#include "gateway/core/endpoint.h"

/* A `run` handler: forgets now what the leader would forget after job_gc_threshold. A node removes
 * the allocations that the servers have forgotten. */
void system_gc(struct call *call);
