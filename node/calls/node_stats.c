/* What the whole machine uses, in Nomad's shape. */
#include "base/clock.h"
#include "node/calls/calls.h"
#include "node/task/dir.h"
#include "node/task/driver/driver.h"

struct cpu_sample {
    uv_cpu_info_t *cores;
    int count;
};

struct node_stats_query {
    struct rpc_request *request; /* NULL once cancelled */
    const struct node *node;
    struct timer
        sample_interval; /* while this is not running, the rest belongs to another thread */

    char *data_dir;
    struct cpu_sample cpu[2];
    size_t samples;
    struct disk_usage disk;
    uint64_t total_bytes, available_bytes;
    double uptime_s;
    int result;
    struct error err;
};

double node_mhz_of(const struct node *node, double core_percent) {
    const char *cores = string_map_get(&node->attributes, "cpu.numcores");
    const char *mhz = string_map_get(&node->attributes, "cpu.totalcompute");
    return cores && mhz ? core_percent / 100 * strtod(mhz, NULL) / strtod(cores, NULL) : 0;
}

static void query_free(struct node_stats_query *query) {
    for (size_t i = 0; i < query->samples; i++)
        uv_free_cpu_info(query->cpu[i].cores, query->cpu[i].count);
    timer_stop(&query->sample_interval);
    free(query->data_dir);
    free(query);
}

static void measure(void *ctx) {
    struct node_stats_query *query = ctx;
    struct cpu_sample *cpu = &query->cpu[query->samples];
    int status = uv_cpu_info(&cpu->cores, &cpu->count);
    if (status < 0) {
        query->result =
            error_set(&query->err, ERR_FAILED, "measure the CPU: %s", uv_strerror(status));
        return;
    }
    query->samples++;
    query->total_bytes = uv_get_total_memory();
    query->available_bytes = MIN(uv_get_free_memory(), query->total_bytes);
    uv_uptime(&query->uptime_s);
    query->result = disk_measure(query->data_dir, &query->disk, &query->err);
}

static double growth(uint64_t before, uint64_t after) {
    return after > before ? (double)(after - before) : 0;
}

static json_t *render_core(int index, const struct uv_cpu_times_s *before,
                           const struct uv_cpu_times_s *after) {
    double user = growth(before->user + before->nice, after->user + after->nice);
    double system = growth(before->sys + before->irq, after->sys + after->irq);
    double scale = 100 / MAX(user + system + growth(before->idle, after->idle), 1);
    double total = (user + system) * scale;
    return json_pack("{so sf sf sf sf}", "CPU", json_sprintf("cpu%d", index), "User", user * scale,
                     "System", system * scale, "Idle", 100 - total, "Total", total);
}

static void reply(const struct node_stats_query *query) {
    const struct cpu_sample *cpu = query->cpu;
    const struct disk_usage *disk = &query->disk;
    json_t *cores = json_array();
    double percent = 0;
    for (int i = 0; i < MIN(cpu[0].count, cpu[1].count); i++) {
        json_t *core = render_core(i, &cpu[0].cores[i].cpu_times, &cpu[1].cores[i].cpu_times);
        percent += json_number_value(json_object_get(core, "Total"));
        json_array_append_new(cores, core);
    }
    json_t *memory = json_pack("{sI sI sI}", "Total", (json_int_t)query->total_bytes, "Available",
                               (json_int_t)query->available_bytes, "Used",
                               (json_int_t)(query->total_bytes - query->available_bytes));
    json_t *folder = json_pack("{ss sI sI sI sf sf}", "Device", "data_dir", "Size",
                               (json_int_t)disk->size_bytes, "Used", (json_int_t)disk->used_bytes,
                               "Available", (json_int_t)disk->available_bytes, "UsedPercent",
                               disk->used_percent, "InodesUsedPercent", disk->inodes_percent);
    json_auto_t *body = json_pack(
        "{s{so so sf s[O] so sI sI}}", "HostStats", "Memory", memory, "CPU", cores,
        "CPUTicksConsumed", node_mhz_of(query->node, percent), "DiskStats", folder, "AllocDirStats",
        folder, "Uptime", (json_int_t)query->uptime_s, "Timestamp", (json_int_t)clock_now_ns());
    rpc_reply(query->request, body);
}

static void take_sample(void *ctx);

static void on_measured(void *ctx) {
    struct node_stats_query *query = ctx;
    if (query->request && query->result == 0 && query->samples < 2) {
        timer_start(&query->sample_interval, CPU_SAMPLE_MS, take_sample, query);
        return;
    }
    if (query->request && query->result < 0)
        rpc_fail(query->request, &query->err);
    else if (query->request)
        reply(query);
    query_free(query);
}

static void take_sample(void *ctx) {
    loop_work(measure, on_measured, ctx);
}

static void on_cancel(void *ctx) {
    struct node_stats_query *query = ctx;
    query->request = NULL;
    if (timer_is_running(&query->sample_interval))
        query_free(query);
}

void node_handle_node_stats(struct node_context *node, struct rpc_request *request,
                            const void *args) {
    struct node_stats_query *query = NEW(struct node_stats_query);
    *query = (struct node_stats_query){request, runner_node(node->runner),
                                       .data_dir = xstrdup(node->config->data_dir)};
    request->on_cancel = on_cancel;
    request->ctx = query;
    take_sample(query);
}
