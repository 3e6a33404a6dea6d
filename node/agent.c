#include "node/agent.h"

#include "node/alloc/checks/checks.h"
#include "node/alloc/collector.h"
#include "node/alloc/csi_claims.h"
#include "node/calls/calls.h"
#include "node/link/sync.h"
#include "node/link/uplink.h"

struct node_agent {
    struct node_context context;
    struct collector *collector;
    struct uplink *uplink;
    struct sync *sync; /* while linked */
};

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

static void list_sessions(void *ctx) {
    struct node_agent *agent = ctx;
    relay_list(agent->context.relay);
}

static void on_sessions_listed(void *ctx, json_t *ids) {
    struct node_agent *agent = ctx;
    uplink_register(agent->uplink, ids);
}

static void on_home_lost(void *ctx, const struct error *err) {
    struct node_agent *agent = ctx;
    uplink_register_again(agent->uplink, err);
}

static void on_linked(void *ctx, struct rpc_peer *server) {
    struct node_agent *agent = ctx;
    agent->sync = sync_start(agent->context.runner, agent->context.checks, server);
    csi_claims_set_server(runner_csi(agent->context.runner), server);
    relay_set_server(agent->context.relay, server);
}

static void on_lost(void *ctx) {
    struct node_agent *agent = ctx;
    relay_set_server(agent->context.relay, NULL);
    sync_stop(TAKE(agent->sync));
    csi_claims_set_server(runner_csi(agent->context.runner), NULL);
}

static void on_alloc_change(void *ctx, const struct alloc *alloc) {
    struct node_agent *agent = ctx;
    if (!alloc) {
        uplink_update(agent->uplink);
        return;
    }
    relay_note_alloc(agent->context.relay, alloc);
    checks_update(agent->context.checks, alloc);
    sync_report(agent->sync, alloc);
}

static void on_check_change(void *ctx, const struct alloc *alloc) {
    const struct node_agent *agent = ctx;
    sync_report(agent->sync, alloc);
}

struct node_agent *node_agent_start(const struct node_config *config, struct error *err) {
    static const struct uplink_events events = {
        {on_call, has_stream, on_stream}, list_sessions, on_linked, on_lost};
    static const struct relay_events relay_events = {on_sessions_listed, on_home_lost};
    struct node_agent *agent = NEW(struct node_agent);
    agent->context.config = config;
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
    agent->context.relay = relay_open(config, agent->context.runner, &relay_events, agent);
    agent->context.checks = checks_new(agent->context.runner, on_check_change, agent);
    agent->collector = collector_start(config, agent->context.runner);
    return agent;
}

struct stopping {
    struct node_agent *agent;
    bool stops_tasks;
    callback_fn *done;
    void *ctx;
};

static void on_runner_closed(void *ctx) {
    AUTO_FREE struct stopping *stopping = ctx;
    free(stopping->agent);
    stopping->done(stopping->ctx);
}

static void on_relay_stopped(void *ctx) {
    struct stopping *stopping = ctx;
    struct node_agent *agent = stopping->agent;
    readers_abort(&agent->context,
                  &(struct error){ERR_FAILED, "the node's agent is shutting down"});
    checks_free(agent->context.checks);
    on_lost(agent);
    uplink_stop(agent->uplink);
    relay_free(agent->context.relay);
    collector_stop(agent->collector);
    runner_close(agent->context.runner, stopping->stops_tasks, on_runner_closed, stopping);
}

void node_agent_stop(struct node_agent *agent, bool stop_tasks, callback_fn *done, void *ctx) {
    struct stopping *stopping = NEW(struct stopping);
    *stopping = (struct stopping){agent, stop_tasks, done, ctx};
    relay_stop(agent->context.relay, stop_tasks, on_relay_stopped, stopping);
}
