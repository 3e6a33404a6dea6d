/* What the whole machine uses, in Nomad's shape. */
#include "base/clock.h"
#include "node/calls/calls.h"
#include "node/task/disk.h"
#include "node/task/driver/driver.h"

struct cpu_sample {
    uv_cpu_info_t *cores;
    int count;
};

struct host_survey {
    struct rpc_request *request; /* NULL once cancelled */
    const struct node *node;
    struct timer gap; /* while this is not running, the rest belongs to another thread */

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
    return cores ? core_percent / 100 * (double)node->resources->cpu_mhz / strtod(cores, NULL) : 0;
}

static void survey_free(struct host_survey *survey) {
    for (size_t i = 0; i < survey->samples; i++)
        uv_free_cpu_info(survey->cpu[i].cores, survey->cpu[i].count);
    timer_stop(&survey->gap);
    free(survey->data_dir);
    free(survey);
}

static void measure(void *ctx) {
    struct host_survey *survey = ctx;
    struct cpu_sample *cpu = &survey->cpu[survey->samples];
    int status = uv_cpu_info(&cpu->cores, &cpu->count);
    if (status < 0) {
        survey->result =
            error_set(&survey->err, ERR_FAILED, "measure the CPU: %s", uv_strerror(status));
        return;
    }
    survey->samples++;
    survey->total_bytes = uv_get_total_memory();
    survey->available_bytes = MIN(uv_get_free_memory(), survey->total_bytes);
    uv_uptime(&survey->uptime_s);
    survey->result = disk_measure(survey->data_dir, &survey->disk, &survey->err);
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

static void reply(const struct host_survey *survey) {
    const struct cpu_sample *cpu = survey->cpu;
    const struct disk_usage *disk = &survey->disk;
    json_t *cores = json_array();
    double percent = 0;
    for (int i = 0; i < MIN(cpu[0].count, cpu[1].count); i++) {
        json_t *core = render_core(i, &cpu[0].cores[i].cpu_times, &cpu[1].cores[i].cpu_times);
        percent += json_number_value(json_object_get(core, "Total"));
        json_array_append_new(cores, core);
    }
    json_t *memory = json_pack("{sI sI sI}", "Total", (json_int_t)survey->total_bytes, "Available",
                               (json_int_t)survey->available_bytes, "Used",
                               (json_int_t)(survey->total_bytes - survey->available_bytes));
    json_t *folder = json_pack("{ss sI sI sI sf sf}", "Device", "data_dir", "Size",
                               (json_int_t)disk->size_bytes, "Used", (json_int_t)disk->used_bytes,
                               "Available", (json_int_t)disk->available_bytes, "UsedPercent",
                               disk->used_percent, "InodesUsedPercent", disk->inodes_percent);
    json_auto_t *body =
        json_pack("{s{so so sf s[O] so sI sI}}", "HostStats", "Memory", memory, "CPU", cores,
                  "CPUTicksConsumed", node_mhz_of(survey->node, percent), "DiskStats", folder,
                  "AllocDirStats", folder, "Uptime", (json_int_t)survey->uptime_s, "Timestamp",
                  (json_int_t)clock_now_ns());
    rpc_reply(survey->request, body);
}

static void take_sample(void *ctx);

static void on_measured(void *ctx) {
    struct host_survey *survey = ctx;
    if (survey->request && survey->result == 0 && survey->samples < 2) {
        timer_start(&survey->gap, CPU_SAMPLE_MS, take_sample, survey);
        return;
    }
    if (survey->request && survey->result < 0)
        rpc_fail(survey->request, &survey->err);
    else if (survey->request)
        reply(survey);
    survey_free(survey);
}

static void take_sample(void *ctx) {
    loop_work(measure, on_measured, ctx);
}

static void on_cancel(void *ctx) {
    struct host_survey *survey = ctx;
    survey->request = NULL;
    if (timer_is_running(&survey->gap))
        survey_free(survey);
}

void node_handle_node_stats(struct node_context *node, struct rpc_request *request,
                            const void *args) {
    struct host_survey *survey = NEW(struct host_survey);
    *survey = (struct host_survey){request, runner_node(node->runner),
                                   .data_dir = xstrdup(node->config->data_dir)};
    request->on_cancel = on_cancel;
    request->ctx = survey;
    take_sample(survey);
}
