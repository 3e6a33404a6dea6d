/* Reads a task's use of CPU and memory from a plugin's TaskStats, which stays open while it is
 * asked for. The plugin gives rates of CPU; they are added up to the times that drivers report. */
#pragma once

#include "node/task/driver/driver.h"
#include "rpc/grpc/client.h"

/* Starts zeroed. */
struct meter {
    struct grpc_stream *stream;
    size_t samples;
    double user_percent, system_percent;
    struct task_usage usage;
    uint64_t read_at_ns;
    struct error err;
    struct driver_task *reader; /* while it waits */
    struct timer timer;
};

/* Both end in the task's on_measured. */
void meter_read(struct meter *meter, struct grpc_connection *connection, char *task_id,
                struct driver_task *reader);
void meter_refuse(struct meter *meter, const struct error *err, struct driver_task *reader);
void meter_stop(struct meter *meter);
