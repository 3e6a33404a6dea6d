/* Calls about an allocation: signalling and restarting its tasks, its checks, and collecting it. */
#include "node/alloc/alloc_runner.h"
#include "node/alloc/checks/checks.h"
#include "node/alloc/task_runner.h"
#include "node/calls/calls.h"

static void answer(struct rpc_request *request, const struct error *err) {
    json_auto_t *reply = json_pack("{si}", "Index", 0);
    if (err)
        rpc_fail(request, err);
    else
        rpc_reply(request, reply);
}

/* Operations that are answered together, with the last error. They go on if their caller leaves. */
struct batch {
    struct rpc_request *request; /* NULL once cancelled */
    size_t pending;
    bool failed;
    struct error err;
};

static void on_cancel(void *ctx) {
    ((struct batch *)ctx)->request = NULL;
}

/* Call batch_settle once for each operation, and once more when all have been started. */
static struct batch *batch_new(struct rpc_request *request) {
    struct batch *batch = NEW(struct batch);
    *batch = (struct batch){request, .pending = 1};
    request->on_cancel = on_cancel;
    request->ctx = batch;
    return batch;
}

static void batch_settle(void *ctx, const struct error *err) {
    struct batch *batch = ctx;
    if (err) {
        batch->failed = true;
        batch->err = *err;
    }
    if (--batch->pending)
        return;
    if (batch->request)
        answer(batch->request, batch->failed ? &batch->err : NULL);
    free(batch);
}

/* Lists the named task, which must be running, or with no name all running tasks. */
static int find_running(struct node_context *node, const char *id, const char *name,
                        struct vec *running, struct error *err) {
    CLEANUP(vec_clear) struct vec tasks = {0};
    struct alloc_runner *alloc = runner_find(node->runner, id, err);
    if (!alloc || alloc_runner_list_tasks(alloc, name, &tasks, err) < 0)
        return -1;
    VEC_EACH (struct task_runner, task, &tasks)
        if (task_runner_is_running(task))
            vec_push(running, task);
    if (running->count)
        return 0;
    return *name ? error_set(err, ERR_CONFLICT, "task \"%s\" is not running", name)
                 : error_set(err, ERR_CONFLICT, "no task of allocation %s is running", id);
}

struct task_signal {
    struct batch *batch;
    const char *task; /* its name, which outlives the answer */
};

static void on_signalled(void *ctx, const struct error *err) {
    AUTO_FREE struct task_signal *signal = ctx;
    struct error named = err ? *err : (struct error){0};
    if (err)
        error_wrap(&named, "task \"%s\"", signal->task);
    batch_settle(signal->batch, err ? &named : NULL);
}

static int signal_tasks(struct node_context *node, const struct signal_args *args,
                        struct batch *batch, struct error *err) {
    const char *name = args->signal;
    int number = signal_from_name(name);
    if (!*name)
        return error_set(err, ERR_INVALID, "missing Signal");
    if (!number)
        return error_set(err, ERR_INVALID, "unknown signal \"%s\"", name);
    CLEANUP(vec_clear) struct vec tasks = {0};
    if (find_running(node, args->alloc_id, args->task, &tasks, err) < 0)
        return -1;
    VEC_EACH (struct task_runner, task, &tasks) {
        struct task_signal *signal = NEW(struct task_signal);
        *signal = (struct task_signal){batch, task_runner_name(task)};
        batch->pending++;
        if (task_runner_signal(task, number, on_signalled, signal, err) < 0)
            on_signalled(signal, err);
    }
    return 0;
}

void node_handle_signal(struct node_context *node, struct rpc_request *request, const void *args) {
    struct error err;
    struct batch *batch = batch_new(request);
    batch_settle(batch, signal_tasks(node, args, batch, &err) < 0 ? &err : NULL);
}

/* `nomad job restart` goes on to the next allocation at the answer. */
static int restart_tasks(struct node_context *node, const struct restart_args *args,
                         struct batch *batch, struct error *err) {
    const char *name = *args->task_name ? args->task_name : args->task, *id = args->alloc_id;
    if (*name && args->all_tasks)
        return error_set(err, ERR_INVALID, "AllTasks cannot go with the name of a task");
    CLEANUP(vec_clear) struct vec tasks = {0};
    if (find_running(node, id, name, &tasks, err) < 0)
        return -1;
    struct alloc_runner *alloc = runner_find(node->runner, id, err);
    if (alloc_runner_is_stopping(alloc))
        return error_set(err, ERR_CONFLICT, "allocation %s is stopping", id);
    vec_clear(&tasks);
    if (alloc_runner_list_tasks(alloc, name, &tasks, err) < 0)
        return -1;
    /* A task that has had its turn would start beside the prestart tasks that run again. */
    VEC_EACH (struct task_runner, task, &tasks)
        if (args->all_tasks && task_runner_is_starting(task))
            return error_set(err, ERR_CONFLICT, "task \"%s\" is starting; try again once it runs",
                             task_runner_name(task));
    VEC_EACH (struct task_runner, task, &tasks) {
        bool is_running = task_runner_is_running(task);
        if (args->all_tasks || is_running)
            task_runner_restart(task, args->all_tasks);
        batch->pending += is_running;
        if (is_running)
            task_runner_await_restart(task, batch_settle, batch);
    }
    return 0;
}

void node_handle_restart(struct node_context *node, struct rpc_request *request, const void *args) {
    struct error err;
    struct batch *batch = batch_new(request);
    batch_settle(batch, restart_tasks(node, args, batch, &err) < 0 ? &err : NULL);
}

static void collect_finished(struct rpc_request *request, const struct vec *allocs) {
    struct batch *batch = batch_new(request);
    VEC_EACH (struct alloc_runner, alloc, allocs)
        if (alloc_is_finished(alloc_runner_alloc(alloc))) {
            batch->pending++;
            alloc_runner_collect(alloc, batch_settle, batch);
        }
    batch_settle(batch, NULL);
}

void node_handle_collect(struct node_context *node, struct rpc_request *request,
                         const void *decoded) {
    const struct alloc_args *args = decoded;
    const char *id = args->alloc_id;
    struct error err;
    struct alloc_runner *alloc = runner_find(node->runner, id, &err);
    if (alloc && alloc_is_finished(alloc_runner_alloc(alloc))) {
        collect_finished(request, &(struct vec){.items = (void *[]){alloc}, .count = 1});
        return;
    }
    if (alloc)
        error_set(&err, ERR_CONFLICT, "allocation %s has not finished; stop its job first", id);
    answer(request, err.code == ERR_GONE ? NULL : &err);
}

void node_handle_collect_all(struct node_context *node, struct rpc_request *request,
                             const void *args) {
    CLEANUP(vec_clear) struct vec allocs = {0};
    runner_list_uncollected(node->runner, &allocs);
    collect_finished(request, &allocs);
}

void node_handle_checks(struct node_context *node, struct rpc_request *request,
                        const void *decoded) {
    const struct alloc_args *args = decoded;
    json_auto_t *reply = json_pack("{so}", "Results", checks_results(node->checks, args->alloc_id));
    rpc_reply(request, reply);
}
