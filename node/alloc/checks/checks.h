/* Runs the checks of a node's allocations at their intervals, and keeps the latest results. */
#pragma once

#include "node/alloc/runner.h"

/* Starts the checks of the allocations that the runner has recovered. `on_change` is called when
 * one begins or ceases to pass. */
struct checks *checks_new(struct runner *runner, runner_change_fn *on_change, void *ctx);
void checks_free(struct checks *checks);
/* Call on every change of an allocation. Its checks run from when it is running until it has
 * finished. */
void checks_update(struct checks *checks, const struct alloc *alloc);
bool checks_all_pass(const struct checks *checks, const char *alloc_id);
/* A new object with the latest result of each check of that allocation, by the check's ID. */
json_t *checks_results(const struct checks *checks, const char *alloc_id);
