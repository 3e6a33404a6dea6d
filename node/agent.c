#include "node/agent.h"

#include "node/alloc/checks/checks.h"
#include "node/alloc/collector.h"
#include "node/alloc/csi_claims.h"
#include "node/calls/calls.h"
#include "node/link/sync.h"
#include "node/link/uplink.h"
#include "stream/native.h"

struct node_agent {
    struct node_context context;
    struct collector *collector;
    struct uplink *uplink;
    struct rpc_peer *server; /* these two while linked */
    struct sync *sync;
};

static struct frame_stream *call_keeper(void *ctx, json_t *info) {
    const struct node_agent *agent = ctx;
    json_auto_t *args = json_pack("{sO}", "Session", info);
    return agent->server ? frame_stream_call(agent->server, JOURNAL_METHOD, args) : NULL;
}

static void on_call(void *ctx, struct rpc_request *request) {
    struct node_agent *agent = ctx;
    node_serve_call(&agent->context, request);
}

static bool has_stream(void *ctx, const char *method) {
    return node_has_stream(method);
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    struct node_agent *agent = ctx;
    node_serve_stream(&agent->context, request, stream);
}

static void describe(void *ctx, json_t *registration) {
    struct node_agent *agent = ctx;
    json_object_set_new(registration, "Sessions", sessions_ids(&agent->context.sessions));
}

static void on_linked(void *ctx, struct rpc_peer *server) {
    struct node_agent *agent = ctx;
    agent->server = server;
    agent->sync = sync_start(agent->context.runner, server);
    csi_claims_set_server(runner_csi(agent->context.runner), server);
    sessions_reopen_journals(&agent->context.sessions);
}

static void on_lost(void *ctx) {
    struct node_agent *agent = ctx;
    agent->server = NULL;
    sync_stop(TAKE(agent->sync));
    csi_claims_set_server(runner_csi(agent->context.runner), NULL);
}

static void on_alloc_change(void *ctx, const struct alloc *alloc) {
    struct node_agent *agent = ctx;
    if (!alloc) {
        uplink_update(agent->uplink);
        return;
    }
    checks_update(agent->context.checks, alloc);
    sync_report(agent->sync, alloc);
}

struct node_agent *node_agent_start(const struct node_config *config, struct error *err) {
    static const struct uplink_events events = {
        {on_call, has_stream, on_stream}, describe, on_linked, on_lost};
    struct node_agent *agent = NEW(struct node_agent);
    agent->context.config = config;
    agent->context.sessions = (struct sessions){.call_keeper = call_keeper, .ctx = agent};
    agent->context.runner = runner_open(config, on_alloc_change, agent, err);
    if (!agent->context.runner) {
        free(agent);
        return NULL;
    }
    agent->uplink = uplink_start(config, agent->context.runner, &events, agent, err);
    if (!agent->uplink) {
        runner_close(agent->context.runner, false, free, agent);
        return NULL;
    }
    agent->context.checks = checks_new(agent->context.runner);
    agent->collector = collector_start(config, agent->context.runner);
    return agent;
}

struct stopping {
    struct node_agent *agent;
    callback_fn *done;
    void *ctx;
};

static void on_runner_closed(void *ctx) {
    AUTO_FREE struct stopping *stopping = ctx;
    free(stopping->agent);
    stopping->done(stopping->ctx);
}

void node_agent_stop(struct node_agent *agent, bool stop_tasks, callback_fn *done, void *ctx) {
    struct error err;
    error_set(&err, ERR_FAILED, "the node's agent is shutting down");
    sessions_abort(&agent->context.sessions, &err);
    log_readers_abort(&agent->context, &err);
    checks_free(agent->context.checks);
    on_lost(agent);
    uplink_stop(agent->uplink);
    collector_stop(agent->collector);
    struct stopping *stopping = NEW(struct stopping);
    *stopping = (struct stopping){agent, done, ctx};
    runner_close(agent->context.runner, stop_tasks, on_runner_closed, stopping);
}
