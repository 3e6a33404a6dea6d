/* The calls that a server may make of a node, as a table. The server has authorised the caller. */
#pragma once

#include "node/sessions/relay.h"
#include "rpc/serve.h"

/* What handlers work with. It outlives every request. */
struct node_context {
    const struct node_config *config;
    struct runner *runner;
    struct relay *relay;
    struct reader *readers;
    struct checks *checks;
};

/* The three parts of an rpc_service. Each decodes the arguments, and then runs the handler. */
void node_serve_call(struct node_context *node, struct rpc_request *request);
bool node_has_stream(const char *method);
void node_serve_stream(struct node_context *node, const struct rpc_request *request,
                       struct channel *stream);

/* Ends every stream of a log or a file, and tells its caller why. */
void readers_abort(struct node_context *node, const struct error *err);

/* For handlers. Each borrows `args`, a record of the type in its row, until it returns. */

/* Ends with rpc_reply or rpc_fail. To answer later, set the request's `on_cancel` and `ctx`: it is
 * cancelled when the caller goes, the link is lost or the agent stops. */
typedef void node_unary_fn(struct node_context *node, struct rpc_request *request,
                           const void *args);
/* Owns `caller`. The stream fails when the link is lost, but only later when the agent stops: by
 * then `node` may be gone. */
typedef void node_stream_fn(struct node_context *node, struct frame_stream *caller,
                            const void *args);

struct alloc_args {
    char *alloc_id;
    char *task; /* empty for all */
};

struct signal_args {
    char *alloc_id, *task, *signal;
};

struct restart_args {
    char *alloc_id, *task_name;
    char *task;     /* the same, as a signal spells it; ignoring it would restart all tasks */
    bool all_tasks; /* also those that have ended */
};

struct exec_args {
    struct session_order *order;
    struct exec_spec *spec;
};

struct volume_args {
    struct host_volume *volume;
    bool replaces_namesake;
};

node_unary_fn node_handle_signal, node_handle_restart, node_handle_collect, node_handle_collect_all,
    node_handle_checks;
node_unary_fn node_handle_alloc_stats, node_handle_node_stats, node_handle_file_inquiry;
node_unary_fn node_handle_volume_create, node_handle_volume_register, node_handle_volume_delete;
node_unary_fn node_handle_csi_controller, node_handle_csi_node_detach;
node_stream_fn node_handle_exec_start, node_handle_exec_attach, node_handle_logs, node_handle_file;

/* For the stats calls: a percentage of one core, in MHz. */
double node_mhz_of(const struct node *node, double core_percent);
