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
/* Whether this agent replaced another so recently that callers may still be retrying a start that
 * they sent to the old one. */
bool runner_has_just_recovered(const struct runner *runner);
/* For node/storage/volumes/volumes.h. */
struct volumes *runner_volumes(const struct runner *runner);
/* For node/storage/csi/. */
struct csi *runner_csi(const struct runner *runner);

/* The records stay valid until the caller returns to the loop. */
const struct alloc *runner_alloc(const struct runner *runner, const char *id);
void runner_list_allocs(const struct runner *runner, struct vec *allocs);
/* NULL if the allocation is not here, or its job is not fit to run. */
const struct group *runner_group(const struct runner *runner, const char *alloc_id);
/* The path of its network namespace: "" for the host's, and NULL while a private one is not ready.
 */
const char *runner_network(const struct runner *runner, const char *alloc_id);
/* The IP that its tasks were given for their ports. Empty if there is no such allocation. */
const char *runner_address(const struct runner *runner, const char *alloc_id);

/* Valid until the caller returns to the loop. ERR_GONE if the allocation has been collected. */
MUST_USE struct alloc_runner *runner_find(const struct runner *runner, const char *id,
                                          struct error *err);
/* The allocations that have files, except those unknown to the servers, whose files only an
 * operator may remove. */
void runner_list_uncollected(const struct runner *runner, struct vec *alloc_runners);

/* Whether the allocation's saved state could not be read. Starting it then rebuilds that state. */
bool runner_is_damaged(const struct runner *runner, const char *id);
/* Starting, stopping and destroying are idempotent. Starting copies its arguments. The tasks wait
 * until the allocation that this one replaces has finished on this node, and any that is stopping
 * on the same ports. */
void runner_start_alloc(struct runner *runner, const struct alloc *alloc, const struct job *job);
void runner_stop_alloc(struct runner *runner, const char *id);
/* Stops the allocation, removes its files and forgets it. */
void runner_destroy_alloc(struct runner *runner, const char *id);
/* Sets the callback for a finished destruction. NULL removes it. */
void runner_on_destroyed(struct runner *runner, void (*on_destroyed)(void *ctx, const char *id),
                         void *ctx);
/* Notes whether the servers have no record of the allocation. */
void runner_set_unknown(struct runner *runner, const char *id, bool unknown);

/* Starts a command in a running task. On entry `*reaches_host` says whether the command may reach
 * the host, and on return whether it does. If it may not, a driver that does not isolate files
 * gives ERR_DENIED. A command that cannot be found or run is no error: it writes the reason to its
 * stderr and exits with 127 or 126. */
MUST_USE struct source *runner_exec(struct runner *runner, const char *alloc_id, const char *task,
                                    const struct exec_spec *spec, bool *reaches_host,
                                    struct error *err);
