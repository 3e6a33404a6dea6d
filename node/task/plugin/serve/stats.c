/* TaskStats. CPU is a rate, so a message takes two samples. */
#include "base/clock.h"
#include "node/task/plugin/serve/private.h"

#define DEFAULT_INTERVAL_MS 1000
#define MIN_INTERVAL_MS 50

struct meter {
    struct served_task *task;
    struct grpc_stream *call;
    uint64_t interval_ms;
    struct timer timer; /* stopped while it waits for a sample */
    struct task_usage last;
    uint64_t last_ns; /* 0 before the first sample */
};

static void meter_free(struct meter *meter) {
    timer_stop(&meter->timer);
    vec_remove(&meter->task->meters, meter);
    free(meter);
}

static void refuse(struct grpc_stream *call, const struct error *err, bool recoverable) {
    CLEANUP(grpc_status_deinit) struct grpc_status status = grpc_status_of_error(err);
    plugin_status_mark(&status, recoverable);
    grpc_respond(call, &status);
}

static void measure(void *ctx) {
    struct served_task *task = ((struct meter *)ctx)->task;
    if (!task->is_measuring)
        served.driver->measure(task->run);
    task->is_measuring = true;
}

static double core_mhz(void) {
    static double mhz;
    uv_cpu_info_t *cores;
    int count;
    if (mhz == 0 && uv_cpu_info(&cores, &count) == 0) {
        for (int i = 0; i < count; i++)
            mhz += (double)cores[i].speed / count;
        uv_free_cpu_info(cores, count);
    }
    return mhz;
}

static uint64_t note_measured(Drv__Memory *memory, Drv__Memory__Field field, int64_t bytes) {
    if (bytes < 0)
        return 0;
    memory->measured[memory->n_measured++] = field;
    return (uint64_t)bytes;
}

static void send_stats(const struct meter *meter, const struct task_usage *now,
                       uint64_t elapsed_ns) {
    double percent_per_ns = 100.0 / (double)elapsed_ns;
    Drv__Cpu__Field cpu_fields[] = {DRV__CPU__FIELD__SYSTEM_MODE, DRV__CPU__FIELD__USER_MODE,
                                    DRV__CPU__FIELD__TOTAL_TICKS, DRV__CPU__FIELD__PERCENT};
    Drv__Cpu cpu = DRV__CPU__INIT;
    cpu.user_mode = percent_per_ns * (double)MAX(now->user_cpu_ns - meter->last.user_cpu_ns, 0);
    cpu.system_mode =
        percent_per_ns * (double)MAX(now->system_cpu_ns - meter->last.system_cpu_ns, 0);
    cpu.percent = cpu.user_mode + cpu.system_mode;
    cpu.total_ticks = cpu.percent / 100 * core_mhz();
    cpu.measured = cpu_fields;
    cpu.n_measured = ARRAY_SIZE(cpu_fields);

    Drv__Memory__Field memory_fields[4];
    Drv__Memory memory = DRV__MEMORY__INIT;
    memory.measured = memory_fields;
    memory.rss = note_measured(&memory, DRV__MEMORY__FIELD__RSS, now->rss_bytes);
    memory.cache = note_measured(&memory, DRV__MEMORY__FIELD__CACHE, now->cache_bytes);
    memory.swap = note_measured(&memory, DRV__MEMORY__FIELD__SWAP, now->swap_bytes);
    memory.max_usage = note_measured(&memory, DRV__MEMORY__FIELD__MAX_USAGE, now->max_bytes);

    Drv__Usage usage = DRV__USAGE__INIT;
    usage.cpu = &cpu;
    usage.memory = &memory;
    Pb__Time time = pb_time(clock_now_ns());
    Drv__Stats stats = DRV__STATS__INIT;
    stats.task_id = meter->task->config->id;
    stats.timestamp = &time;
    stats.usage = &usage;
    Drv__StatsReply reply = DRV__STATS_REPLY__INIT;
    reply.stats = &stats;
    grpc_stream_send(meter->call, &reply.base);
}

static void take_sample(struct meter *meter, const struct task_usage *usage) {
    uint64_t now_ns = uv_hrtime();
    if (meter->last_ns && !grpc_stream_queued(meter->call))
        send_stats(meter, usage, now_ns - meter->last_ns);
    timer_start(&meter->timer,
                meter->last_ns ? meter->interval_ms : MIN(meter->interval_ms, CPU_SAMPLE_MS),
                measure, meter);
    meter->last = *usage;
    meter->last_ns = now_ns;
}

void meters_report(void *ctx, const struct task_usage *usage, const struct error *err) {
    struct served_task *task = ctx;
    task->is_measuring = false;
    for (size_t i = task->meters.count; i-- > 0;) {
        struct meter *meter = task->meters.items[i];
        if (timer_is_running(&meter->timer))
            continue;
        if (!err) {
            take_sample(meter, usage);
            continue;
        }
        refuse(meter->call, err, true);
        meter_free(meter);
    }
}

void meters_end(struct served_task *task) {
    for (size_t i = task->meters.count; i-- > 0;) {
        struct meter *meter = task->meters.items[i];
        grpc_respond(meter->call, &(struct grpc_status){.code = GRPC_OK});
        meter_free(meter);
    }
    vec_clear(&task->meters);
}

static void on_cancelled(void *ctx, const struct grpc_status *status) {
    meter_free(ctx);
}

void serve_stats(struct grpc_stream *call, const void *request) {
    static const struct grpc_stream_events events = {.on_end = on_cancelled};
    const Drv__Measure *wanted = request;
    struct error err;
    struct served_task *task = served_task_running(wanted->task_id, &err);
    if (!task) {
        refuse(call, &err, false);
        return;
    }
    int64_t interval_ns = pb_time_ns(wanted->interval);
    struct meter *meter = NEW(struct meter);
    *meter = (struct meter){.task = task, .call = call, .interval_ms = DEFAULT_INTERVAL_MS};
    if (interval_ns)
        meter->interval_ms = (uint64_t)MAX(interval_ns / MILLISECOND_NS, MIN_INTERVAL_MS);
    vec_push(&task->meters, meter);
    grpc_listen(call, &events, meter);
    measure(meter);
}
