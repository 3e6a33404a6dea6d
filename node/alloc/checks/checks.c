#include "node/alloc/checks/checks.h"

#include "base/clock.h"
#include "base/tree.h"
#include "node/alloc/alloc_runner.h"
#include "node/alloc/checks/probe.h"
#include "node/alloc/task_runner.h"

struct checks {
    struct runner *runner;
    struct tree by_alloc; /* of a vec of monitors */
    runner_change_fn *on_change;
    void *ctx;
};

/* Runs one check repeatedly. `target` borrows from the allocation, which outlives the monitor. */
struct monitor {
    struct checks *checks;
    struct probe_target target;
    struct check *expanded; /* NULL if it has no references */
    bool passes;
    json_t *result;
    struct probe *probe;
    struct timer next;
    uint64_t started_ms;
};

static void run_probe(void *ctx);

static void on_result(void *ctx, const struct probe_result *result) {
    struct monitor *monitor = ctx;
    monitor->probe = NULL;
    json_object_update_new(monitor->result,
                           json_pack("{ss ss si sI}", "Status",
                                     result->passed ? "success" : "failure", "Output",
                                     result->output, "StatusCode", result->status_code, "Timestamp",
                                     (json_int_t)(clock_now_ns() / SECOND_NS)));
    uint64_t interval_ms = (uint64_t)(monitor->target.check->interval_ns / MILLISECOND_NS);
    uint64_t taken_ms = loop_now_ms() - monitor->started_ms;
    timer_start(&monitor->next, interval_ms - MIN(interval_ms, taken_ms), run_probe, monitor);
    if (monitor->passes == result->passed)
        return;
    monitor->passes = result->passed;
    const struct checks *checks = monitor->checks;
    checks->on_change(checks->ctx, runner_alloc(checks->runner, monitor->target.alloc_id));
}

static void run_probe(void *ctx) {
    struct monitor *monitor = ctx;
    monitor->started_ms = loop_now_ms();
    monitor->probe = probe_start(&monitor->target, on_result, monitor);
}

static const char *first_set(const char *own, const char *inherited) {
    return *own ? own : inherited;
}

/* A group's check that names no task has the variables of the first. */
static struct check *expand(const struct probe_target *target) {
    json_auto_t *written = record_encode(&check_type, target->check);
    AUTO_FREE char *text = json_dumps(written, 0);
    if (!text || !strstr(text, "${"))
        return NULL;
    struct error ignored; /* the task itself then fails to start */
    CLEANUP(vec_clear) struct vec tasks = {0};
    const struct alloc_runner *alloc = runner_find(target->runner, target->alloc_id, &ignored);
    if (!alloc || alloc_runner_list_tasks(alloc, target->task, &tasks, &ignored) < 0)
        return NULL;
    json_auto_t *expanded = task_runner_expand(tasks.items[0], written, &ignored);
    return expanded ? record_decode(&check_type, expanded, &ignored) : NULL;
}

static void add_monitors(struct vec *monitors, struct checks *checks, const struct alloc *alloc,
                         const struct vec *services, const char *task) {
    VEC_EACH (const struct service, service, services)
        VEC_EACH (const struct check, check, &service->checks) {
            struct monitor *monitor = NEW(struct monitor);
            monitor->checks = checks;
            monitor->target = (struct probe_target){
                checks->runner, alloc->id, first_set(check->task, first_set(service->task, task)),
                first_set(check->port_label, service->port_label), check};
            monitor->expanded = expand(&monitor->target);
            monitor->target.check = monitor->expanded ?: check;
            AUTO_FREE char *id = xasprintf("%.8s-%zu", alloc->id, monitors->count);
            monitor->result = json_pack(
                "{ss ss ss ss ss ss ss ss sI}", "ID", id, "Check",
                first_set(check->name, check->type), "Service", service->name, "Group", alloc->name,
                "Task", monitor->target.task, "Mode", "healthiness", "Status", "pending", "Output",
                "", "Timestamp", (json_int_t)(clock_now_ns() / SECOND_NS));
            timer_start(&monitor->next, 0, run_probe, monitor);
            vec_push(monitors, monitor);
        }
}

static void monitors_free(void *value) {
    struct vec *monitors = value;
    if (!monitors)
        return;
    VEC_EACH (struct monitor, monitor, monitors) {
        probe_cancel(monitor->probe);
        timer_stop(&monitor->next);
        json_decref(monitor->result);
        record_free(&check_type, monitor->expanded);
        free(monitor);
    }
    vec_clear(monitors);
    free(monitors);
}

void checks_update(struct checks *checks, const struct alloc *alloc) {
    const struct group *group = runner_group(checks->runner, alloc->id);
    if (alloc_is_finished(alloc))
        monitors_free(tree_remove(&checks->by_alloc, alloc->id));
    if (!group || alloc->status != CLIENT_RUNNING || tree_get(&checks->by_alloc, alloc->id))
        return;
    struct vec *monitors = NEW(struct vec);
    const struct task *only = group->tasks.count == 1 ? group->tasks.items[0] : NULL;
    add_monitors(monitors, checks, alloc, &group->services, only ? only->name : "");
    VEC_EACH (const struct task, task, &group->tasks)
        add_monitors(monitors, checks, alloc, &task->services, task->name);
    tree_put(&checks->by_alloc, alloc->id, monitors);
}

bool checks_all_pass(const struct checks *checks, const char *alloc_id) {
    const struct vec *monitors = tree_get(&checks->by_alloc, alloc_id);
    for (size_t i = 0; monitors && i < monitors->count; i++)
        if (!((struct monitor *)monitors->items[i])->passes)
            return false;
    return true;
}

json_t *checks_results(const struct checks *checks, const char *alloc_id) {
    const struct vec *monitors = tree_get(&checks->by_alloc, alloc_id);
    json_t *results = json_object();
    for (size_t i = 0; monitors && i < monitors->count; i++) {
        json_t *result = ((struct monitor *)monitors->items[i])->result;
        json_object_set(results, json_text_at(result, "ID"), result);
    }
    return results;
}

struct checks *checks_new(struct runner *runner, runner_change_fn *on_change, void *ctx) {
    struct checks *checks = NEW(struct checks);
    CLEANUP(vec_clear) struct vec allocs = {0};
    *checks = (struct checks){runner, .on_change = on_change, .ctx = ctx};
    runner_list_allocs(runner, &allocs);
    VEC_EACH (const struct alloc, alloc, &allocs)
        checks_update(checks, alloc);
    return checks;
}

void checks_free(struct checks *checks) {
    tree_clear(&checks->by_alloc, monitors_free);
    free(checks);
}
