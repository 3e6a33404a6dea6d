/* Runs one check once: an HTTP request, a TCP connection, or a script in the task. */
#pragma once

#include "node/alloc/runner.h"

/* Borrowed for the call. */
struct probe_result {
    bool passed;
    const char *output;
    int status_code; /* of an HTTP answer; otherwise 0 */
};

struct probe_target {
    struct runner *runner;
    const char *alloc_id, *task, *port_label;
    const struct check *check;
};

/* Calls `done` once and within the check's timeout, unless it is cancelled before. */
struct probe *probe_start(const struct probe_target *target,
                          void (*done)(void *ctx, const struct probe_result *result), void *ctx);
/* Takes NULL. A script is hung up. */
void probe_cancel(struct probe *probe);
