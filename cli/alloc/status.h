#pragma once

#include "cli/core/output.h"

/* Shows a job's or a node's `object`, and then its allocations: with -json, as its member
 * "Allocations". */
void show_with_allocations(const struct invocation *invocation, const struct column *fields,
                           json_t *object, json_t *allocs);

/* Resource usage. */

/* Each consumes the result of a stats request. For a failed request it prints the cause and goes
 * on, as the rest of a status is still worth seeing. */
void print_alloc_usage(const struct invocation *invocation, json_t *stats, const struct error *err);
void print_node_usage(json_t *stats, const struct error *err);
