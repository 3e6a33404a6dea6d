#include "cli/agent/run.h"

#include <openssl/ssl.h>
#include <signal.h>

#include "auth/role.h"
#include "base/text.h"
#include "gateway/audit/log.h"
#include "gateway/server.h"
#include "node/agent.h"

static const int handled_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

struct agent {
    const struct agent_plan *plan;
    struct run_options options;
    struct node_config node_config;
    struct strings servers; /* the agent's own server, then the configured ones */
    struct server *server;
    struct node_agent *node;
    struct companion *companion;
    struct signal_watch signals[ARRAY_SIZE(handled_signals)];
    struct deferred stop;
    bool is_stopping;
    struct error *err;
    int result;
};

static void stop_next_part(void *ctx) {
    struct agent *agent = ctx;
    if (agent->companion)
        companion_stop(TAKE(agent->companion));
    if (agent->node)
        node_agent_stop(TAKE(agent->node), agent->options.is_dev, stop_next_part, agent);
    else if (agent->server)
        server_stop(TAKE(agent->server), stop_next_part, agent);
    else
        loop_stop();
}

static int check_role(const char *path, const X509 *certificate, const char *region,
                      bool (*suffices)(enum role role), const char *kind, struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    tls_names(certificate, &names);
    if (suffices(role_from_names(&names, region)))
        return 0;
    AUTO_FREE char *description = tls_describe(certificate);
    return error_set(err, ERR_INVALID,
                     "the certificate %s has the wrong name: it must be that of %s.%s.nomad (%s)",
                     path, kind, region, description);
}

static bool is_server(enum role role) {
    return role == ROLE_SERVER;
}

static bool may_register(enum role role) {
    return role == ROLE_SERVER || role == ROLE_NODE;
}

static bool may_link(enum role role) {
    return role != ROLE_NONE;
}

/* Refuses a certificate that every peer would refuse. What Nomad accepts depends on its settings.
 */
static int check_names(const void *ctx, const struct tls_files *files, const SSL_CTX *loaded,
                       struct error *err) {
    const struct agent *agent = ctx;
    const struct server_config *server = &agent->plan->server;
    const struct node_config *node = &agent->plan->node;
    const X509 *certificate = SSL_CTX_get0_certificate(loaded);
    const char *path = files->cert_file;
    if (agent->options.has_node && node->tls && text_equal(path, node->tls->cert_file) &&
        check_role(path, certificate, node->region, may_register, "client", err) < 0)
        return -1;
    if (agent->options.has_companion)
        return check_role(path, certificate, agent->plan->companion.region, may_register, "client",
                          err);
    if (!agent->options.has_server)
        return 0;
    bool serves_region = server->tls_rpc && text_equal(path, server->tls->cert_file);
    VEC_EACH (const struct remote_region, remote, &server->remote_regions) {
        serves_region &= !text_equal(remote->name, server->region);
        if (!remote->is_nomad && *path && text_equal(path, remote->tls.cert_file) &&
            check_role(path, certificate, remote->name, may_link, "server", err) < 0)
            return -1;
    }
    return serves_region ? check_role(path, certificate, server->region, is_server, "server", err)
                         : 0;
}

static void reload(struct agent *agent) {
    struct error err;
    int count = tls_reload(&err);
    if (count < 0)
        log_error("SIGHUP keeps the old certificates: %s", err.message);
    else if (count)
        log_info("SIGHUP has reloaded the certificates");
    if (agent->server && agent->server->audit) {
        audit_reopen(agent->server->audit);
        log_info("SIGHUP reopens the audit log: restart the agent to apply new settings");
    } else if (!count) {
        log_warn("SIGHUP is ignored: restart the agent to apply new settings");
    }
}

static void on_signal(void *ctx, int number) {
    struct agent *agent = ctx;
    if (number == SIGXFSZ) /* the write fails instead, as on a full disk */
        return;
    /* To a dev agent, SIGHUP means that its terminal is gone. */
    if (number == SIGHUP && !agent->options.is_dev) {
        reload(agent);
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

static void announce(const struct agent *agent) {
    const struct server *server = agent->server;
    if (!server) {
        log_info("agent ready: %s", agent->companion ? "companion" : "node");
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
    } else if (agent->options.has_companion) {
        agent->companion = companion_start(&agent->plan->companion, agent->err);
        agent->result = agent->companion ? 0 : -1;
    }
    if (agent->result < 0 || agent->is_stopping) {
        agent->is_stopping = true;
        defer(&agent->stop, stop_next_part, agent);
        return;
    }
    if (agent->options.adds_sample)
        add_sample_job(agent->server);
    announce(agent);
}

int agent_run(const struct agent_plan *plan, struct run_options options, struct error *err) {
    struct agent agent = {.plan = plan, .options = options, .node_config = plan->node, .err = err};
    tls_set_check(check_names, &agent);
    for (size_t i = 0; i < ARRAY_SIZE(handled_signals); i++)
        signal_watch_start(&agent.signals[i], handled_signals[i], on_signal, &agent);
    if (signal_stays_ignored(SIGHUP) && !options.is_dev)
        log_warn("SIGHUP was ignored at the start, as under nohup, so it will not reload anything");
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
    tls_set_check(NULL, NULL);
    strings_clear(&agent.servers);
    return agent.result;
}
