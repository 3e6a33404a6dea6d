#include "node/task/plugin/host/meter.h"

#include "base/clock.h"
#include "node/task/plugin/protocol.h"

#define INTERVAL_NS (250 * MILLISECOND_NS)
#define ANSWER_TIMEOUT_MS 3000
#define IDLE_MS 10000
#define SAMPLES_FOR_A_RATE 2
#define MAX_PERCENT 1e6
#define MAX_BYTES (INT64_C(1) << 52)

void meter_stop(struct meter *meter) {
    grpc_stream_cancel(TAKE(meter->stream));
    timer_stop(&meter->timer);
    meter->reader = NULL;
}

static void on_idle(void *ctx) {
    meter_stop(ctx);
}

static void answer(void *ctx) {
    struct meter *meter = ctx;
    struct driver_task *reader = TAKE(meter->reader);
    timer_start(&meter->timer, IDLE_MS, on_idle, meter);
    if (!meter->samples) {
        reader->events->on_measured(reader->ctx, NULL, &meter->err);
        return;
    }
    uint64_t now_ns = uv_hrtime();
    double share = (double)MIN(now_ns - meter->read_at_ns, (uint64_t)MINUTE_NS) / 100;
    meter->usage.user_cpu_ns += (int64_t)(meter->user_percent * share);
    meter->usage.system_cpu_ns += (int64_t)(meter->system_percent * share);
    meter->read_at_ns = now_ns;
    reader->events->on_measured(reader->ctx, &meter->usage, NULL);
}

static double sane_percent(double percent) {
    return percent > 0 ? MIN(percent, MAX_PERCENT) : 0; /* which NaN is not */
}

static int64_t bytes_of(const Drv__Memory *memory, Drv__Memory__Field field, uint64_t bytes) {
    for (size_t i = 0; i < memory->n_measured; i++)
        if (memory->measured[i] == field)
            return (int64_t)MIN(bytes, (uint64_t)MAX_BYTES);
    return -1;
}

static void take_sample(struct meter *meter, const Drv__Usage *usage) {
    static const Drv__Cpu no_cpu = DRV__CPU__INIT;
    static const Drv__Memory no_memory = DRV__MEMORY__INIT;
    const Drv__Cpu *cpu = usage->cpu ?: &no_cpu;
    const Drv__Memory *memory = usage->memory ?: &no_memory;
    meter->system_percent = sane_percent(cpu->system_mode);
    meter->user_percent =
        sane_percent(cpu->user_mode) ?: sane_percent(cpu->percent - meter->system_percent);
    struct task_usage *sum = &meter->usage;
    sum->rss_bytes = bytes_of(memory, DRV__MEMORY__FIELD__RSS, memory->rss);
    if (sum->rss_bytes < 0)
        sum->rss_bytes = bytes_of(memory, DRV__MEMORY__FIELD__USAGE, memory->usage);
    sum->cache_bytes = bytes_of(memory, DRV__MEMORY__FIELD__CACHE, memory->cache);
    sum->swap_bytes = bytes_of(memory, DRV__MEMORY__FIELD__SWAP, memory->swap);
    sum->max_bytes = bytes_of(memory, DRV__MEMORY__FIELD__MAX_USAGE, memory->max_usage);
    meter->samples++;
}

static void on_sample(void *ctx, void *message) {
    struct meter *meter = ctx;
    const Drv__Stats *stats = ((const Drv__StatsReply *)message)->stats;
    if (stats && stats->usage)
        take_sample(meter, stats->usage);
    grpc_message_free(message);
    if (meter->reader && meter->samples >= SAMPLES_FOR_A_RATE)
        answer(meter);
}

static void on_end(void *ctx, const struct grpc_status *status) {
    struct meter *meter = ctx;
    meter->stream = NULL;
    if (status->code != GRPC_OK)
        error_set(&meter->err, ERR_FAILED, "the driver gives no stats: %s", status->message);
    if (meter->reader)
        answer(meter);
}

void meter_read(struct meter *meter, struct grpc_connection *connection, char *task_id,
                struct driver_task *reader) {
    static const struct grpc_method method = {DRIVER_PATH("TaskStats"),
                                              &drv__stats_reply__descriptor};
    static const struct grpc_stream_events events = {on_sample, .on_end = on_end};
    if (!meter->stream) {
        Pb__Time interval = pb_time(INTERVAL_NS);
        Drv__Measure request = DRV__MEASURE__INIT;
        request.task_id = task_id;
        request.interval = &interval;
        meter->samples = 0;
        error_set(&meter->err, ERR_UNAVAILABLE, "the driver has sent no stats");
        meter->stream = grpc_stream_open(connection, &method, 0, &events, meter);
        grpc_stream_send(meter->stream, &request.base);
        grpc_stream_finish(meter->stream);
    }
    meter->reader = reader;
    timer_start(&meter->timer, meter->samples >= SAMPLES_FOR_A_RATE ? 0 : ANSWER_TIMEOUT_MS, answer,
                meter);
}

void meter_refuse(struct meter *meter, const struct error *err, struct driver_task *reader) {
    meter_stop(meter);
    meter->samples = 0;
    meter->err = *err;
    meter->reader = reader;
    timer_start(&meter->timer, 0, answer, meter);
}
