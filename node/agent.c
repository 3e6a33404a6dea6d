#include "node/agent.h"

#include "base/text.h"
#include "node/sync.h"
#include "node/uplink.h"
#include "stream/session.h"

struct node_agent {
    const struct node_config *config;
    struct runner *runner;
    struct uplink *uplink;
    struct rpc_peer *server; /* these two while linked */
    struct sync *sync;
    struct sessions sessions;
};

static int start_exec(struct node_agent *agent, const json_t *args, struct port *caller,
                      struct error *err) {
    if (agent->config->disable_remote_exec)
        return error_set(err, ERR_INVALID, "remote exec is disabled on this node");
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_admit(&agent->sessions, args, err);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = order ? record_decode(&exec_spec_type, args, err) : NULL;
    if (!spec)
        return -1;
    struct session_info *info = order->info;
    struct source *source =
        runner_exec(agent->runner, info->alloc_id, info->task, spec, &info->reaches_host, err);
    if (!source)
        return -1;
    session_start(&agent->sessions, order, source, caller);
    return 0;
}

static struct port *call_keeper(void *ctx, json_t *info) {
    const struct node_agent *agent = ctx;
    json_auto_t *args = json_pack("{sO}", "Session", info);
    return agent->server ? port_call(agent->server, JOURNAL_METHOD, args) : NULL;
}

static void on_call(void *ctx, struct rpc_request *request) {
    rpc_fail_unknown_method(request);
}

static bool has_stream(void *ctx, const char *method) {
    return text_equal(method, EXEC_METHOD) || text_equal(method, ATTACH_METHOD);
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    struct port *caller = port_on_rpc_stream(stream);
    struct node_agent *agent = ctx;
    struct error err;
    if (text_equal(request->method, ATTACH_METHOD))
        sessions_attach(&agent->sessions, request->args, caller);
    else if (start_exec(agent, request->args, caller, &err) < 0)
        port_fail(caller, &err);
}

static void describe(void *ctx, json_t *registration) {
    struct node_agent *agent = ctx;
    json_object_set_new(registration, "Sessions", sessions_ids(&agent->sessions));
}

static void on_linked(void *ctx, struct rpc_peer *server) {
    struct node_agent *agent = ctx;
    agent->server = server;
    agent->sync = sync_start(agent->runner, server);
    sessions_report(&agent->sessions);
}

static void on_lost(void *ctx) {
    struct node_agent *agent = ctx;
    agent->server = NULL;
    sync_stop(TAKE(agent->sync));
}

static void on_alloc_change(void *ctx, const struct alloc *alloc) {
    sync_report(((struct node_agent *)ctx)->sync, alloc);
}

struct node_agent *node_agent_start(const struct node_config *config, struct error *err) {
    static const struct uplink_events events = {
        {on_call, has_stream, on_stream}, describe, on_linked, on_lost};
    struct node_agent *agent = NEW(struct node_agent);
    agent->config = config;
    agent->sessions = (struct sessions){.call_keeper = call_keeper, .ctx = agent};
    agent->runner = runner_open(config, on_alloc_change, agent, err);
    if (!agent->runner) {
        free(agent);
        return NULL;
    }
    agent->uplink = uplink_start(config, agent->runner, &events, agent, err);
    if (!agent->uplink) {
        runner_close(agent->runner, false, free, agent);
        return NULL;
    }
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
    sessions_abort(&agent->sessions, &err);
    on_lost(agent);
    uplink_stop(agent->uplink);
    struct stopping *stopping = NEW(struct stopping);
    *stopping = (struct stopping){agent, done, ctx};
    runner_close(agent->runner, stop_tasks, on_runner_closed, stopping);
}
