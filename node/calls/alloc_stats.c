/* What an allocation's tasks use, in Nomad's shape. CPU is a rate, so each is sampled twice. */
#include "base/clock.h"
#include "node/alloc/alloc_runner.h"
#include "node/alloc/task_runner.h"
#include "node/calls/calls.h"

struct sampled_task {
    struct alloc_stats_query *query;
    char *name;
    int64_t run; /* the samples of two runs cannot be compared */
    size_t count;
    struct task_usage samples[2];
    uint64_t taken_ns[2];
};

struct alloc_stats_query {
    struct rpc_request *request; /* NULL once cancelled */
    struct runner *runner;
    char *alloc_id;
    struct vec tasks;
    size_t pending, round;
    struct timer sample_interval;
    bool failed;
    struct error err;
};

struct load {
    double user_percent, system_percent; /* of one core */
    struct task_usage memory;
};

static void query_free(struct alloc_stats_query *query) {
    VEC_EACH (struct sampled_task, task, &query->tasks) {
        free(task->name);
        free(task);
    }
    vec_clear(&query->tasks);
    timer_stop(&query->sample_interval);
    free(query->alloc_id);
    free(query);
}

/* The sum can fall when a process leaves a task. */
static double percent_of(int64_t cpu_ns, uint64_t elapsed_ns) {
    return 100.0 * (double)MAX(cpu_ns, 0) / (double)elapsed_ns;
}

static struct load load_of(const struct sampled_task *task) {
    const struct task_usage *first = &task->samples[0], *last = &task->samples[1];
    uint64_t elapsed_ns = task->taken_ns[1] - task->taken_ns[0];
    return (struct load){percent_of(last->user_cpu_ns - first->user_cpu_ns, elapsed_ns),
                         percent_of(last->system_cpu_ns - first->system_cpu_ns, elapsed_ns), *last};
}

static void add_bytes(int64_t *sum, int64_t bytes) {
    if (bytes >= 0)
        *sum = MAX(*sum, 0) + bytes;
}

static void add_load(struct load *sum, const struct load *load) {
    sum->user_percent += load->user_percent;
    sum->system_percent += load->system_percent;
    add_bytes(&sum->memory.rss_bytes, load->memory.rss_bytes);
    add_bytes(&sum->memory.cache_bytes, load->memory.cache_bytes);
    add_bytes(&sum->memory.swap_bytes, load->memory.swap_bytes);
    add_bytes(&sum->memory.max_bytes, load->memory.max_bytes);
}

static void put_bytes(json_t *memory, const char *key, const char *title, int64_t bytes) {
    json_object_set_new(memory, key, json_integer(MAX(bytes, 0)));
    if (bytes >= 0)
        json_array_append_new(json_object_get(memory, "Measured"), json_string(title));
}

static json_t *render_load(const struct load *load, const struct node *node) {
    const struct task_usage *usage = &load->memory;
    json_t *memory = json_pack("{s[]}", "Measured");
    put_bytes(memory, "RSS", "RSS", usage->rss_bytes);
    put_bytes(memory, "Cache", "Cache", usage->cache_bytes);
    put_bytes(memory, "Swap", "Swap", usage->swap_bytes);
    put_bytes(memory, "MaxUsage", "Max Usage", usage->max_bytes);
    double percent = load->user_percent + load->system_percent;
    return json_pack("{s{so s{sf sf sf sf s[sss]}} sI}", "ResourceUsage", "MemoryStats", memory,
                     "CpuStats", "Percent", percent, "UserMode", load->user_percent, "SystemMode",
                     load->system_percent, "TotalTicks", node_mhz_of(node, percent), "Measured",
                     "System Mode", "User Mode", "Percent", "Timestamp",
                     (json_int_t)clock_now_ns());
}

static void reply(const struct alloc_stats_query *query) {
    const struct node *node = runner_node(query->runner);
    struct load sum = {.memory = {0, 0, -1, -1, -1, -1}};
    json_t *tasks = json_object();
    VEC_EACH (const struct sampled_task, task, &query->tasks) {
        if (task->count < 2) /* it has ended meanwhile */
            continue;
        struct load load = load_of(task);
        add_load(&sum, &load);
        json_object_set_new(tasks, task->name, render_load(&load, node));
    }
    json_t *stats = render_load(&sum, node);
    json_object_set_new(stats, "Tasks", tasks);
    json_auto_t *body = json_pack("{so}", "Stats", stats);
    rpc_reply(query->request, body);
}

static void take_samples(void *ctx);

static void settle(struct alloc_stats_query *query) {
    if (--query->pending)
        return;
    if (query->request && !query->failed && query->tasks.count && ++query->round < 2) {
        timer_start(&query->sample_interval, CPU_SAMPLE_MS, take_samples, query);
        return;
    }
    if (query->request && query->failed)
        rpc_fail(query->request, &query->err);
    else if (query->request)
        reply(query);
    query_free(query);
}

static void on_measured(void *ctx, const struct task_usage *usage, const struct error *err) {
    struct sampled_task *task = ctx;
    if (err) {
        task->query->failed = true;
        task->query->err = *err;
        error_wrap(&task->query->err, "measure task \"%s\"", task->name);
    } else if (usage) {
        task->taken_ns[task->count] = uv_hrtime();
        task->samples[task->count++] = *usage;
    }
    settle(task->query);
}

static void take_samples(void *ctx) {
    struct alloc_stats_query *query = ctx;

    struct error gone;
    struct alloc_runner *alloc = runner_find(query->runner, query->alloc_id, &gone);
    query->pending++;
    VEC_EACH (struct sampled_task, sampled, &query->tasks) {
        struct task_runner *task = alloc ? alloc_runner_task(alloc, sampled->name, &gone) : NULL;
        if (task && task_runner_is_running(task) && task_runner_restarts(task) == sampled->run) {
            query->pending++;
            task_runner_measure(task, on_measured, sampled);
        }
    }
    settle(query);
}

static void on_cancel(void *ctx) {
    struct alloc_stats_query *query = ctx;
    query->request = NULL;
    if (!query->pending)
        query_free(query);
}

void node_handle_alloc_stats(struct node_context *node, struct rpc_request *request,
                             const void *decoded) {
    const struct alloc_args *args = decoded;
    struct error err;
    CLEANUP(vec_clear) struct vec tasks = {0};
    struct alloc_runner *alloc = runner_find(node->runner, args->alloc_id, &err);
    if (!alloc || alloc_runner_list_tasks(alloc, args->task, &tasks, &err) < 0) {
        rpc_fail(request, &err);
        return;
    }
    struct alloc_stats_query *query = NEW(struct alloc_stats_query);
    *query = (struct alloc_stats_query){request, .runner = node->runner,
                                        .alloc_id = xstrdup(args->alloc_id)};
    request->on_cancel = on_cancel;
    request->ctx = query;
    VEC_EACH (const struct task_runner, task, &tasks) {
        if (!task_runner_is_running(task))
            continue;
        struct sampled_task *sampled = NEW(struct sampled_task);
        *sampled = (struct sampled_task){query, xstrdup(task_runner_name(task)),
                                         .run = task_runner_restarts(task)};
        vec_push(&query->tasks, sampled);
    }
    take_samples(query);
}
