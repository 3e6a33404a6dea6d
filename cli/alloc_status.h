#pragma once

#include "cli/output.h"

/* Shows a job's or a node's `object`, and then its allocations: with -json, as its member
 * "Allocations". */
void show_with_allocations(const struct invocation *invocation, const struct column *fields,
                           json_t *object, json_t *allocs);

/* Like api_find, in any namespace unless one is given. A whole ID that is not listed gets an entry
 * with just that, so that the call itself decides. */
MUST_USE json_t *find_alloc(const struct api *api, const char *prefix, struct error *err);
