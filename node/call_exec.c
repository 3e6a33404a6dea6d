#include "node/calls.h"

static int start_exec(struct node_parts *node, const json_t *args, struct port *caller,
                      struct error *err) {
    if (node->config->disable_remote_exec)
        return error_set(err, ERR_INVALID, "remote exec is disabled on this node");
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_admit(&node->sessions, args, err);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = order ? record_decode(&exec_spec_type, args, err) : NULL;
    if (!spec)
        return -1;
    if (spec->kind == EXEC_FORWARD)
        return error_set(err, ERR_UNSUPPORTED, "this node cannot forward ports");
    struct session_info *info = order->info;
    struct source *source =
        runner_exec(node->runner, info->alloc_id, info->task, spec, &info->reaches_host, err);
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
