/* Runs the tasks of one allocation, sums up their status and keeps it on disk. */
#pragma once

#include "base/loop.h"
#include "model/alloc.h"
#include "model/node.h"

/* What all the allocations of a node share. Its functions are called from the loop. */
struct alloc_host {
    const struct node *node;
    const char *data_dir;
    bool (*may_start)(struct alloc_host *host, const struct alloc *alloc);
    /* CLIENT_COMPLETE if an allocation here has completed that batch slot, else CLIENT_RUNNING if
     * one is running it, else CLIENT_PENDING. */
    enum client_status (*slot_status)(struct alloc_host *host, const char *slot);
    void (*on_change)(struct alloc_host *host, const struct alloc *alloc);
    /* After destroying or closing. The runner is freed when this returns. */
    void (*on_gone)(struct alloc_host *host, const struct alloc *alloc, bool was_destroyed);
    struct volumes *volumes; /* for node/storage/volumes/volumes.h */
    struct csi *csi;
};

/* Copies its arguments. The ID must be valid. */
struct alloc_runner *alloc_runner_start(struct alloc_host *host, const struct alloc *alloc,
                                        const struct job *job);
/* Blocks. ERR_NOT_FOUND if the allocation was never saved. */
MUST_USE struct alloc_runner *alloc_runner_recover(struct alloc_host *host, const char *id,
                                                   struct error *err);
/* Blocks. For an allocation whose saved state is damaged: rebuilds it from the servers' record and
 * the folders of its runs. Starts no batch task, which may have run already. */
struct alloc_runner *alloc_runner_rebuild(struct alloc_host *host, const struct alloc *alloc,
                                          const struct job *job);

const struct alloc *alloc_runner_alloc(const struct alloc_runner *runner);
/* NULL if the job is not fit to run. */
const struct group *alloc_runner_group(const struct alloc_runner *runner);
const char *alloc_runner_address(const struct alloc_runner *runner);
const char *alloc_runner_network(const struct alloc_runner *runner);
/* This allocation's progress with that batch slot, as for `slot_status`. */
enum client_status alloc_runner_slot_status(const struct alloc_runner *runner, const char *slot);
/* Makes the runner ask `may_start` again. */
void alloc_runner_wake(struct alloc_runner *runner);
void alloc_runner_stop(struct alloc_runner *runner);
void alloc_runner_destroy(struct alloc_runner *runner);
void alloc_runner_close(struct alloc_runner *runner, bool stop_tasks);

/* Whether the servers have no record of the allocation. Saved on disk. */
void alloc_runner_set_unknown(struct alloc_runner *runner, bool unknown);
bool alloc_runner_is_unknown(const struct alloc_runner *runner);

/* Whether its tasks, but for poststop ones, are ending for good. */
bool alloc_runner_is_stopping(const struct alloc_runner *runner);

/* Removes the folders of a finished allocation. `done` is always called, later. */
typedef void collected_fn(void *ctx, const struct error *err);
void alloc_runner_collect(struct alloc_runner *runner, collected_fn *done, void *ctx);
bool alloc_runner_is_collected(const struct alloc_runner *runner);

/* The task runners are valid until the caller returns to the loop. The name "" lists all tasks. */
MUST_USE struct task_runner *alloc_runner_task(const struct alloc_runner *runner, const char *name,
                                               struct error *err);
MUST_USE int alloc_runner_list_tasks(const struct alloc_runner *runner, const char *name,
                                     struct vec *tasks, struct error *err);
