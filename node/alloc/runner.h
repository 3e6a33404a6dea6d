/* Runs a node's allocations and keeps their state on disk. Knows nothing of servers. */
#pragma once

#include "base/loop.h"
#include "home/source.h"
#include "model/alloc.h"
#include "model/node.h"
#include "node/task/node_config.h"

/* An allocation's status or task states changed. The record is valid during the call. With NULL,
 * it is the node's description that has changed. */
typedef void runner_change_fn(void *ctx, const struct alloc *alloc);

/* Locks the data directory, loads or makes the node's identity, and takes up the allocations and
 * tasks that an earlier agent left. */
MUST_USE struct runner *runner_open(const struct node_config *config, runner_change_fn *on_change,
                                    void *ctx, struct error *err);
/* Frees the runner, then calls `done`. Close every exec's source first. */
void runner_close(struct runner *runner, bool stop_tasks, callback_fn *done, void *ctx);

/* The node's description and the secret that proves its ID. Both live as long as the runner. */
const struct node *runner_node(const struct runner *runner);
const char *runner_node_secret(const struct runner *runner);
/* Whether an earlier agent ran its tasks so lately that its callers may still be trying. */
bool runner_has_just_taken_over(const struct runner *runner);
/* For node/storage/volumes/volumes.h. */
struct volumes *runner_volumes(const struct runner *runner);
/* For node/csi. */
struct csi *runner_csi(const struct runner *runner);

/* The records stay valid until the caller returns to the loop. */
const struct alloc *runner_alloc(const struct runner *runner, const char *id);
void runner_list_allocs(const struct runner *runner, struct vec *allocs);
/* NULL if the allocation is not here, or its job is not fit to run. */
const struct group *runner_group(const struct runner *runner, const char *alloc_id);
/* The path of its network namespace: "" for the host's, and NULL while a private one is not ready.
 */
const char *runner_network(const struct runner *runner, const char *alloc_id);

/* For node/alloc/alloc_runner.h, and as briefly valid. ERR_GONE if it has been collected. */
MUST_USE struct alloc_runner *runner_find(const struct runner *runner, const char *id,
                                          struct error *err);
/* Those that have files, but for the unknown ones, whose files only an operator may remove. */
void runner_list_uncollected(const struct runner *runner, struct vec *alloc_runners);

/* Whether its saved state could not be read. Starting it then takes up what is left of it. */
bool runner_is_damaged(const struct runner *runner, const char *id);
/* These three are idempotent. Starting copies its arguments, and waits for the allocation that
 * this one replaces to finish if that is on this node, and for any that is stopping on its ports.
 */
void runner_start_alloc(struct runner *runner, const struct alloc *alloc, const struct job *job);
void runner_stop_alloc(struct runner *runner, const char *id);
/* Stops it, then removes its files and forgets it. */
void runner_destroy_alloc(struct runner *runner, const char *id);
/* Names whom to tell when that is done, or with NULL nobody. */
void runner_on_destroyed(struct runner *runner, void (*tell)(void *ctx, const char *id), void *ctx);
/* Whether the servers have no record of it. */
void runner_set_unknown(struct runner *runner, const char *id, bool unknown);

/* Starts a command in a running task. `*reaches_host` says whether it may, and then whether it
 * does: without it, a driver that does not isolate files gives ERR_DENIED. A command that cannot be
 * found or run is no error: it writes the reason to its stderr and exits with 127 or 126. */
MUST_USE struct source *runner_exec(struct runner *runner, const char *alloc_id, const char *task,
                                    const struct exec_spec *spec, bool *reaches_host,
                                    struct error *err);
