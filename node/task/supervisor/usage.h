/* What a task's processes use: measured by the supervisor, and asked for by the agent. */
#pragma once

#include "node/task/container/container.h"
#include "node/task/driver/driver.h"

/* In the supervisor: answers MESSAGE_MEASURE on `connection`. `container` may be NULL. */
void usage_report(int connection, const struct container *container);

typedef void usage_fn(void *ctx, const struct task_usage *usage, const struct error *err);

/* In the agent. Starts zeroed. */
struct usage_request {
    int connection;
    struct watch watch;
    struct timer timeout; /* runs while the request is under way */
    struct error err;
    usage_fn *done;
    void *ctx;
};

/* Calls `done` once, unless the request is cancelled. `directory` is the supervisor's. */
void usage_request_start(struct usage_request *request, int directory, usage_fn *done, void *ctx);
/* Always safe. */
void usage_request_cancel(struct usage_request *request);
