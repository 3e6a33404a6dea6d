/* Starts sessions, for commands and for forwarded ports, and attaches to them. */
#include "node/calls/calls.h"

#include "base/process_limits.h"
#include "home/multiplexer.h"
#include "home/socket_source.h"

#define FORWARDING_MEMORY_BYTES (1024 * MIB)

/* Shared by the connections of all multiplexed forwards. */
static struct quota forwarding_descriptors = {.resource = "file descriptors"};
static struct quota forwarding_memory = {.resource = "memory for forwarded connections",
                                         .capacity = FORWARDING_MEMORY_BYTES};

/* What a multiplexed forward was granted at its start. */
struct forward {
    struct runner *runner;
    char *alloc_id;
    struct strings ports;
    bool reaches_host;
};

struct destination {
    const char *network;
    uint16_t port;
    bool is_host_port; /* on the host's network, any port but the allocation's own is the host's */
};

static int find_destination(struct runner *runner, const char *alloc_id, const char *target,
                            bool may_reach_host, struct destination *found, struct error *err) {
    if (!runner_find(runner, alloc_id, err))
        return -1;
    const struct alloc *alloc = runner_alloc(runner, alloc_id);
    const char *network = runner_network(runner, alloc_id);
    uint16_t port = alloc_find_port(alloc, target);
    *found =
        (struct destination){network, port, network && !*network && !alloc_owns_port(alloc, port)};
    if (!network || alloc->status != CLIENT_RUNNING)
        return error_set(err, ERR_CONFLICT, "allocation %s is not running", alloc_id);
    if (!port)
        return error_set(err, ERR_INVALID,
                         "\"%s\" is neither a port's number nor a label of the allocation", target);
    if (found->is_host_port && !may_reach_host)
        return error_set(err, ERR_DENIED, "Permission denied");
    return 0;
}

static struct source *forward_port(struct runner *runner, struct session_info *info,
                                   const struct exec_spec *spec, struct error *err) {
    struct destination to = {0};
    if (find_destination(runner, info->alloc_id, spec->target, info->reaches_host, &to, err) < 0)
        return NULL;
    info->reaches_host = to.is_host_port;
    return socket_source_dial(spec->is_trial ? 0 : to.port, to.network);
}

/* Checks the port again for each connection: once the allocation has ended, another may own its
 * ports. */
static struct source *dial_for_forward(void *ctx, const char *port, struct error *err) {
    const struct forward *forward = ctx;
    const struct alloc *alloc = runner_find(forward->runner, forward->alloc_id, err)
                                    ? runner_alloc(forward->runner, forward->alloc_id)
                                    : NULL;
    struct destination to = {0};
    if (!alloc || alloc_is_finished(alloc))
        error_set(err, ERR_INVALID, "allocation %s has ended", forward->alloc_id);
    else if (!strings_contain(&forward->ports, port))
        error_set(err, ERR_DENIED, "the session was not started for this port");
    else if (find_destination(forward->runner, forward->alloc_id, port, forward->reaches_host, &to,
                              err) == 0 &&
             descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) == 0)
        return socket_source_dial(to.port, to.network);
    return NULL;
}

static void forward_free(void *ctx) {
    struct forward *forward = ctx;
    free(forward->alloc_id);
    strings_clear(&forward->ports);
    free(forward);
}

static struct source *forward_ports(struct runner *runner, struct session_info *info,
                                    const struct exec_spec *spec, struct error *err) {
    static const struct multiplexer_dialer dialer = {dial_for_forward, forward_free,
                                                     &forwarding_descriptors, &forwarding_memory};
    bool reaches_host = false;
    VEC_EACH (char, port, &spec->ports) {
        struct destination to = {0};
        if (find_destination(runner, info->alloc_id, port, info->reaches_host, &to, err) < 0) {
            error_wrap(err, "port %s", port);
            return NULL;
        }
        reaches_host |= to.is_host_port;
    }
    info->reaches_host = reaches_host;
    struct forward *forward = NEW(struct forward);
    *forward = (struct forward){runner, xstrdup(info->alloc_id), .reaches_host = reaches_host};
    VEC_EACH (char, port, &spec->ports)
        strings_add(&forward->ports, port);
    forwarding_descriptors.capacity = (int64_t)descriptors_limit();
    return multiplexer_serve(&dialer, session_account(info), forward);
}

static struct source *start_source(struct runner *runner, struct session_info *info,
                                   const struct exec_spec *spec, struct error *err) {
    if (spec->kind != EXEC_FORWARD)
        return runner_exec(runner, info->alloc_id, info->task, spec, &info->reaches_host, err);
    return spec->ports.count ? forward_ports(runner, info, spec, err)
                             : forward_port(runner, info, spec, err);
}

static int start_exec(struct node_context *node, const struct exec_args *args,
                      struct frame_stream *caller, struct error *err) {
    if (node->config->disable_remote_exec)
        return error_set(err, ERR_INVALID, "remote exec is disabled on this node");
    const struct session_order *order = args->order;
    const struct exec_spec *spec = args->spec;
    if (sessions_check_order(&node->sessions, order, err) < 0 ||
        descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) < 0)
        return -1;
    /* The first try may have reached the earlier agent and left no record in the store. */
    if (order->owner->attempt && !spec->ports.count && runner_has_just_recovered(node->runner))
        return error_set(err, ERR_CONFLICT,
                         "the node's agent was restarted, and the command may have started");
    struct source *source = start_source(node->runner, order->info, spec, err);
    if (!source)
        return -1;
    session_start(&node->sessions, order, source, caller);
    return 0;
}

void node_handle_exec_start(struct node_context *node, struct frame_stream *caller,
                            const void *args) {
    struct error err;
    if (start_exec(node, args, caller, &err) < 0)
        frame_stream_fail(caller, &err);
}

void node_handle_exec_attach(struct node_context *node, struct frame_stream *caller,
                             const void *args) {
    sessions_attach_order(&node->sessions, args, caller);
}
