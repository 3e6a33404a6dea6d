/* Prints the answers of the two stats calls. */
#pragma once

#include "cli/core/output.h"

/* Each takes a request's result. One that failed gets a line that says why, as the rest of a status
 * is still worth seeing. */
void print_alloc_usage(const struct invocation *invocation, json_t *stats, const struct error *err);
void print_node_usage(json_t *stats, const struct error *err);
