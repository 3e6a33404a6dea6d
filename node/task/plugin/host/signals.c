#include "node/task/plugin/host/signals.h"

#include <utlist.h>

#define SIGNAL_TIMEOUT_MS 15000 /* less than a server waits for the node's answer */

struct signal_call {
    struct signal_calls *calls;
    struct grpc_call *call;
    signalled_fn *done;
    void *ctx;
    struct signal_call *prev, *next;
};

static void conclude_signal(struct signal_call *signal, const struct error *err) {
    DL_DELETE(signal->calls->list, signal);
    signal->done(signal->ctx, err);
    free(signal);
}

static void on_signalled(void *ctx, const void *reply, const struct grpc_status *status) {
    struct error err;
    if (!reply) {
        plugin_call_error(status, &err);
        if (status->code == GRPC_UNAVAILABLE || status->code == GRPC_DEADLINE_EXCEEDED)
            err.code = ERR_UNKNOWN_OUTCOME;
        else if (err.code == ERR_DENIED) /* which would blame the caller's token */
            err.code = ERR_FAILED;
        error_wrap(&err, "the driver failed to signal the task");
    }
    conclude_signal(ctx, reply ? NULL : &err);
}

int signal_calls_start(struct signal_calls *calls, const struct plugin *plugin, char *task_id,
                       int number, signalled_fn *done, void *ctx, struct error *err) {
    static const struct grpc_method method = {DRIVER_PATH("SignalTask"), &pb__empty__descriptor};
    struct signal_call *signal;
    size_t count;
    DL_COUNT(calls->list, signal, count);
    if (count >= MAX_SIGNALS_UNDER_WAY)
        return error_set(err, ERR_FULL, "the driver has yet to deliver %zu signals", count);
    AUTO_FREE char *name = signal_name(number);
    Drv__Signal request = DRV__SIGNAL__INIT;
    request.task_id = task_id;
    request.signal = name;
    signal = NEW(struct signal_call);
    *signal = (struct signal_call){calls, .done = done, .ctx = ctx};
    signal->call = grpc_call(plugin->connection, &method, &request.base, SIGNAL_TIMEOUT_MS,
                             on_signalled, signal);
    DL_APPEND(calls->list, signal);
    return 0;
}

void signal_calls_cancel(struct signal_calls *calls) {
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the driver did not say whether it delivered the signal");
    struct signal_call *signal, *next;
    DL_FOREACH_SAFE (calls->list, signal, next) {
        grpc_call_cancel(signal->call);
        conclude_signal(signal, &err);
    }
}
