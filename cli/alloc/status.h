#pragma once

#include "cli/core/output.h"

/* Shows a job's or a node's `object`, and then its allocations: with -json, as its member
 * "Allocations". */
void show_with_allocations(const struct invocation *invocation, const struct column *fields,
                           json_t *object, json_t *allocs);
