/* Starts sessions, for commands and for forwarded ports, and attaches to them. The agent finds and
 * checks what a session is to drive, and its home opens that. */
#include "node/calls/calls.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "node/alloc/alloc_runner.h"
#include "node/alloc/task_runner.h"

/* On the host's network, any port but the allocation's own is the host's. */
static int plan_port(const struct runner *runner, const struct session_info *info, const char *name,
                     struct source_plan *plan, bool *reaches_host, struct error *err) {
    if (!runner_find(runner, info->alloc_id, err))
        return -1;
    const struct alloc *alloc = runner_alloc(runner, info->alloc_id);
    const char *network = runner_network(runner, info->alloc_id);
    uint16_t port = alloc_find_port(alloc, name);
    if (!network || alloc->status != CLIENT_RUNNING)
        return error_set(err, ERR_CONFLICT, "allocation %s is not running", alloc->id);
    if (!port)
        return error_set(err, ERR_INVALID,
                         "\"%s\" is neither a port's number nor a label of the allocation", name);
    *reaches_host |= !*network && !alloc_owns_port(alloc, port);
    if (*reaches_host && !info->reaches_host)
        return error_set(err, ERR_DENIED,
                         "Permission denied: a port of the host that is not the allocation's own "
                         "needs alloc-node-exec, which a policy can grant");
    AUTO_FREE char *number = xasprintf("%d", port);
    string_map_set(&plan->ports, name, number);
    const char *ip = runner_address(runner, alloc->id);
    if (!*network && alloc_owns_port(alloc, port) && !text_equal(ip, "127.0.0.1"))
        string_map_set(&plan->addresses, name, ip);
    text_replace(&plan->network, network);
    return 0;
}

static int plan_forward(const struct runner *runner, struct session_info *info,
                        const struct exec_spec *spec, struct source_plan *plan, struct error *err) {
    bool reaches_host = false;
    if (!spec->ports.count && plan_port(runner, info, spec->target, plan, &reaches_host, err) < 0)
        return -1;
    VEC_EACH (char, port, &spec->ports)
        if (plan_port(runner, info, port, plan, &reaches_host, err) < 0)
            return error_wrap(err, "port %s", port);
    info->reaches_host = reaches_host;
    return 0;
}

/* On the host's network, a listener on any port can pose as a service of the host. */
static int plan_listen(const struct runner *runner, struct session_info *info,
                       const struct exec_spec *spec, struct source_plan *plan, struct error *err) {
    struct alloc_runner *alloc = runner_find(runner, info->alloc_id, err);
    const struct task_runner *task = alloc ? alloc_runner_task(alloc, info->task, err) : NULL;
    const char *network = runner_network(runner, info->alloc_id);
    if (!task)
        return -1;
    if (!network || !task_runner_is_running(task))
        return error_set(err, ERR_CONFLICT, "task \"%s\" is not running", info->task);
    if (!*network && task_runner_runs_image(task))
        return error_set(err, ERR_UNSUPPORTED,
                         "this task's driver may give it a loopback that orch cannot reach; to "
                         "listen, give its group a network of its own");
    if (!*network && !info->reaches_host)
        return error_set(err, ERR_DENIED,
                         "Permission denied: listening on the host's network needs "
                         "alloc-node-exec, which a policy can grant");
    info->reaches_host = !*network;
    text_replace(&plan->network, network);
    plan->is_privileged = task_runner_is_privileged(task);
    return 0;
}

/* Leaves the plan empty for a plugin's task. */
static int plan_command(const struct runner *runner, struct session_info *info,
                        const struct exec_spec *spec, struct source_plan *plan, struct error *err) {
    struct alloc_runner *alloc = runner_find(runner, info->alloc_id, err);
    struct task_runner *task = alloc ? alloc_runner_task(alloc, info->task, err) : NULL;
    struct supervisor_address address;
    if (!task || task_runner_find_supervisor(task, spec, &info->reaches_host, &address, err) < 0)
        return -1;
    text_replace(&plan->supervisor, address.directory ?: "");
    if (!spec->tty || address.terminals < 0)
        return 0;
    struct stat status;
    if (fstat(address.terminals, &status) < 0)
        return error_errno(err, "reach the task's terminals");
    AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", getpid(), address.terminals);
    text_replace(&plan->terminals, path);
    plan->terminals_device = (int64_t)status.st_dev;
    return 0;
}

/* A supervisor lives as long as its task, so it may be of a release that sets no locale. */
static void add_locale(const struct runner *runner, const struct session_info *info,
                       struct string_map *variables) {
    struct error ignored;
    struct alloc_runner *alloc = runner_find(runner, info->alloc_id, &ignored);
    const struct string_map *own =
        task_runner_variables(alloc_runner_task(alloc, info->task, &ignored));
    for (const char *const *name = locale_variables; *name; name++)
        if (*(string_map_get(variables, *name) ?: string_map_get(own, *name) ?: ""))
            return;
    string_map_set(variables, "LANG", TERMINAL_LOCALE);
}

static int start_exec(struct node_context *node, const struct exec_args *args,
                      struct frame_stream *caller, struct error *err) {
    if (node->config->disable_remote_exec)
        return error_set(err, ERR_INVALID, REMOTE_EXEC_DISABLED);
    const struct session_order *order = args->order;
    const struct exec_spec *spec = args->spec;
    if (!order->info || !order->terms || !order->owner)
        return error_set(err, ERR_INVALID, "the request lacks its session, terms or participant");
    CLEANUP(source_plan_freep) struct source_plan *plan = record_new(&source_plan_type);
    if ((spec->kind == EXEC_FORWARD ? plan_forward
         : spec->kind == EXEC_LISTEN
             ? plan_listen
             : plan_command)(node->runner, order->info, spec, plan, err) < 0)
        return -1;
    if (spec->kind == EXEC_TOOLBOX)
        text_replace(&plan->toolbox, node->config->toolbox);
    bool is_in_plugin = !exec_kind_is_network(spec->kind) && !*plan->supervisor;
    CLEANUP(exec_spec_freep) struct exec_spec *whole = record_copy(&exec_spec_type, spec);
    if (spec->tty && *plan->supervisor)
        add_locale(node->runner, order->info, &whole->env);
    return relay_start(node->relay, order, whole, is_in_plugin ? NULL : plan, caller, err);
}

void node_handle_exec_start(struct node_context *node, struct frame_stream *caller,
                            const void *args) {
    struct error err;
    if (start_exec(node, args, caller, &err) < 0)
        frame_stream_fail(caller, &err);
}

void node_handle_exec_attach(struct node_context *node, struct frame_stream *caller,
                             const void *args) {
    relay_attach(node->relay, args, caller);
}
