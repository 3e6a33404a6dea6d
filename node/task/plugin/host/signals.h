/* The calls of SignalTask that are under way for one task. */
#pragma once

#include "node/task/plugin/host/plugin.h"

/* Starts zeroed. */
struct signal_calls {
    struct signal_call *list;
};

/* The plugin must be ready. Unless this fails, `done` is called once. */
MUST_USE int signal_calls_start(struct signal_calls *calls, const struct plugin *plugin,
                                char *task_id, int number, signalled_fn *done, void *ctx,
                                struct error *err);
/* Ends each with ERR_UNKNOWN_OUTCOME. Not for when the task ends: a signal that ends it may be
 * answered after WaitTask is. */
void signal_calls_cancel(struct signal_calls *calls);
