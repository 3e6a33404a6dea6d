/* The calls that a server may make of a node, as a table. The server has judged the caller. */
#pragma once

#include "home/session.h"
#include "node/alloc/runner.h"
#include "rpc/serve.h"

/* What handlers work with. It outlives every request. */
struct node_parts {
    const struct node_config *config;
    struct runner *runner;
    struct sessions sessions;
    struct log_reader *log_readers;
    struct checks *checks;
};

/* Ends with rpc_reply or rpc_fail. To answer later, set the request's `on_cancel` and `ctx`: it is
 * cancelled when the caller goes, the link is lost or the agent stops. */
typedef void node_unary_fn(struct node_parts *node, struct rpc_request *request);
/* Owns `stream` and borrows `args`. The stream fails when the link is lost, but only later when the
 * agent stops: by then `node` may be gone. */
typedef void node_stream_fn(struct node_parts *node, const json_t *args, struct channel *stream);

struct node_call {
    const char *method;
    /* Exactly one. */
    node_unary_fn *unary;
    node_stream_fn *stream;
};

/* NULL if there is none. */
const struct node_call *node_call_named(const char *method);

/* For the stats calls: what a share of one core comes to. */
double node_mhz_of(const struct node *node, double core_percent);

node_unary_fn call_signal, call_restart, call_collect, call_collect_all;
node_unary_fn call_alloc_stats, call_node_stats;
node_stream_fn call_exec_start;
node_stream_fn call_exec_attach;
node_stream_fn call_logs;
node_unary_fn call_checks;
node_unary_fn call_volume_create, call_volume_register, call_volume_delete;
node_unary_fn call_csi_controller, call_csi_node_detach;
