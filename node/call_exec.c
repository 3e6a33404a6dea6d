#include "node/calls.h"

#include "base/descriptors.h"
#include "stream/socket_source.h"

/* On the host's network, any port but the allocation's own is the host's. */
static struct source *forward_port(struct runner *runner, struct session_info *info,
                                   const struct exec_spec *spec, struct error *err) {
    if (!runner_find(runner, info->alloc_id, err))
        return NULL;
    const struct alloc *alloc = runner_alloc(runner, info->alloc_id);
    const char *network = runner_network(runner, alloc->id);
    uint16_t port = alloc_find_port(alloc, spec->target);
    bool may_reach_host = info->reaches_host;
    info->reaches_host = network && !*network && !alloc_owns_port(alloc, port);
    if (!network || alloc->status != CLIENT_RUNNING)
        error_set(err, ERR_CONFLICT, "allocation %s is not running", alloc->id);
    else if (!port)
        error_set(err, ERR_INVALID,
                  "\"%s\" is neither a port's number nor a label of the allocation", spec->target);
    else if (info->reaches_host && !may_reach_host)
        error_set(err, ERR_DENIED, "Permission denied");
    else
        return socket_source_dial(spec->is_trial ? 0 : port, network);
    return NULL;
}

static int start_exec(struct node_parts *node, const json_t *args, struct port *caller,
                      struct error *err) {
    if (node->config->disable_remote_exec)
        return error_set(err, ERR_INVALID, "remote exec is disabled on this node");
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_admit(&node->sessions, args, err);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = order ? record_decode(&exec_spec_type, args, err) : NULL;
    if (!spec || descriptors_check(DESCRIPTORS_KEPT_FROM_WORK, "the node", err) < 0)
        return -1;
    /* The first try may have reached the earlier agent and left no record in the store. */
    if (order->owner->attempt && runner_has_just_taken_over(node->runner))
        return error_set(err, ERR_CONFLICT,
                         "the node's agent was restarted, and the command may have started");
    struct session_info *info = order->info;
    struct source *source =
        spec->kind == EXEC_FORWARD
            ? forward_port(node->runner, info, spec, err)
            : runner_exec(node->runner, info->alloc_id, info->task, spec, &info->reaches_host, err);
    if (!source)
        return -1;
    session_start(&node->sessions, order, source, caller);
    return 0;
}

void call_exec_start(struct node_parts *node, const json_t *args, struct channel *stream) {
    struct port *caller = port_on_rpc_stream(stream);
    struct error err;
    if (start_exec(node, args, caller, &err) < 0)
        port_fail(caller, &err);
}

void call_exec_attach(struct node_parts *node, const json_t *args, struct channel *stream) {
    sessions_attach(&node->sessions, args, port_on_rpc_stream(stream));
}
