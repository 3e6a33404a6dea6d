#include "cli/agent/run.h"

#include <signal.h>

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/server.h"
#include "node/agent.h"

static const int handled_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

struct agent {
    struct run_options options;
    struct node_config node_config;
    struct strings servers; /* its own, then those of the settings */
    struct server *server;
    struct node_agent *node;
    struct signal_watch signals[ARRAY_SIZE(handled_signals)];
    struct deferred stop;
    bool is_stopping;
    struct error *err;
    int result;
};

static void stop_next_part(void *ctx) {
    struct agent *agent = ctx;
    if (agent->node)
        node_agent_stop(TAKE(agent->node), agent->options.is_dev, stop_next_part, agent);
    else if (agent->server)
        server_stop(TAKE(agent->server), stop_next_part, agent);
    else
        loop_stop();
}

static void on_signal(void *ctx, int number) {
    struct agent *agent = ctx;
    if (number == SIGXFSZ) /* the write fails instead, as on a full disk */
        return;
    /* To a dev agent it means that its terminal is gone. */
    if (number == SIGHUP && !agent->options.is_dev) {
        if (agent->server && agent->server->audit) {
            audit_reopen(agent->server->audit);
            log_info("SIGHUP reopens the audit log: restart the agent to apply new settings");
        } else {
            log_warn("SIGHUP is ignored: restart the agent to apply new settings");
        }
        return;
    }
    if (agent->is_stopping)
        return;
    log_info("stopping on SIG%s", sigabbrev_np(number));
    agent->is_stopping = true;
    defer(&agent->stop, stop_next_part, agent);
}

static int start_node(struct agent *agent) {
    if (agent->server) {
        struct address own = agent->server->rpc;
        if (address_is_wildcard(&own))
            text_copy(own.host, sizeof(own.host), strchr(own.host, ':') ? "::1" : "127.0.0.1");
        strings_adopt(&agent->servers, address_format(&own));
    }
    VEC_EACH (char, server, agent->node_config.servers)
        strings_add(&agent->servers, server);
    agent->node_config.servers = &agent->servers;
    agent->node = node_agent_start(&agent->node_config, agent->err);
    return agent->node ? 0 : -1;
}

static void add_sample_job(struct server *server) {
    json_t *task = json_pack("{ss ss s{ss s[s]}}", "Name", "sample", "Driver", "raw_exec", "Config",
                             "command", "sleep", "args", "infinity");
    server_call(server, "Job.Register",
                json_pack("{s{ss s[{ss s[o]}]}}", "Job", "ID", "sample", "TaskGroups", "Name",
                          "sample", "Tasks", task));
}

static void announce(const struct server *server) {
    if (!server) {
        log_info("agent ready: node");
        return;
    }
    AUTO_FREE char *http = address_format(&server->http);
    AUTO_FREE char *rpc = address_format(&server->rpc);
    log_info("agent ready: http=%s rpc=%s", http, rpc);
}

static void finish_starting(void *ctx, const struct error *server_failure) {
    struct agent *agent = ctx;
    if (server_failure) {
        *agent->err = *server_failure;
        agent->result = -1;
    } else if (!agent->is_stopping && agent->options.has_node) {
        agent->result = start_node(agent);
    }
    if (agent->result < 0 || agent->is_stopping) {
        agent->is_stopping = true;
        defer(&agent->stop, stop_next_part, agent);
        return;
    }
    if (agent->options.adds_sample)
        add_sample_job(agent->server);
    announce(agent->server);
}

int agent_run(const struct agent_plan *plan, struct run_options options, struct error *err) {
    struct agent agent = {.options = options, .node_config = plan->node, .err = err};
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
        signal_watch_start(&agent.signals[i], handled_signals[i], on_signal, &agent);
    if (options.has_server)
        agent.server = server_start(&plan->server, finish_starting, &agent);
    else
        finish_starting(&agent, NULL);
    loop_run();

    /* With its watch gone, a repeated signal would cut the clean-up short. */
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++) {
        sigaddset(&blocked, handled_signals[i]);
        pthread_sigmask(SIG_BLOCK, &blocked, NULL);
        signal_watch_stop(&agent.signals[i]);
    }
    loop_step();
    strings_clear(&agent.servers);
    return agent.result;
}
