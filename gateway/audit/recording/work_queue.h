/* Runs disk jobs in order and one at a time, so that however many there are, they take one thread
 * of the pool that the audit log and SQLite also need. */
#pragma once

#include "base/loop.h"

/* Embedded in the object that its callbacks get as `ctx`. `done` may free that object. */
struct work_item {
    struct work_item *prev, *next;
    callback_fn *begin; /* optional: on the loop, when its turn comes */
    callback_fn *work, *done;
    void *ctx;
};

/* Starts zeroed. */
struct work_queue {
    bool is_in_background; /* takes no thread of the pool, but one of its own at a low priority */
    struct work_item *waiting, *running;
    callback_fn *on_drained;
    void *ctx;
    struct deferred drained;
};

void work_queue_add(struct work_queue *work_queue, struct work_item *job);
/* Removes a job that was added and is not done. False if it has begun. */
bool work_queue_withdraw(struct work_queue *work_queue, struct work_item *job);
/* Calls `done` once no job is left. It may free the work_queue. */
void work_queue_drain(struct work_queue *work_queue, callback_fn *done, void *ctx);
