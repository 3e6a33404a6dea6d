/* Runs disk jobs in order and one at a time, so that however many there are, they take one thread
 * of the pool that the audit log and SQLite also need. */
#pragma once

#include "base/loop.h"

/* Embedded in what its callbacks get as `ctx`. `done` may free it. */
struct lane_job {
    struct lane_job *prev, *next;
    callback_fn *begin; /* optional: on the loop, when its turn comes */
    callback_fn *work, *done;
    void *ctx;
};

/* Starts zeroed. */
struct lane {
    struct lane_job *waiting, *running;
    callback_fn *on_drained;
    void *ctx;
    struct deferred drained;
};

void lane_add(struct lane *lane, struct lane_job *job);
/* Calls `done` once no job is left. It may free the lane. */
void lane_drain(struct lane *lane, callback_fn *done, void *ctx);
