#include "gateway/server.h"

#include "base/id.h"
#include "base/log.h"
#include "gateway/api/http_api.h"
#include "gateway/api/rpc_api.h"
#include "gateway/audit/disk_space.h"
#include "gateway/audit/log.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/members.h"
#include "gateway/cluster/node_links.h"
#include "gateway/cluster/store_partition.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/internal_call.h"
#include "gateway/dispatch/pending_stream.h"
#include "gateway/leader.h"
#include "gateway/session/keeper.h"
#include "gateway/storage/host/worker.h"

/* What only starting and stopping need. */
struct running_server {
    struct server server;
    void (*ready)(void *ctx, const struct error *err);
    callback_fn *stopped;
    void *ctx;
    struct deferred step;
    struct view_query first_start;
    struct internal_call *internal_call;
};

static struct running_server *running_of(struct server *server) {
    return CONTAINER_OF(server, struct running_server, server);
}

/* On the very first start, a job submitted at once would find no namespace. And other
 * servers must know where this one is before a node links to it. */
static void serve_once_initialised(void *ctx) {
    struct running_server *running = ctx;
    struct server *server = &running->server;
    view_query_clear(&running->first_start);
    view_track(server->view, &running->first_start);
    bool is_initialised =
        view_namespace(server->view, DEFAULT_NAMESPACE) && view_member(server->view, server->id);
    view_untrack(server->view);
    if (!is_initialised) {
        view_query_wait(&running->first_start, serve_once_initialised, running);
        return;
    }
    rpc_api_serve(server->rpc_api);
    http_api_serve(server->http_api);
    running->ready(running->ctx, NULL);
}

static void on_view_ready(void *ctx, const struct error *err) {
    struct running_server *running = ctx;
    struct server *server = &running->server;
    static const struct error unfinished = {
        ERR_CONFLICT, "the store holds an unfinished restore: let it finish, or run "
                      "\"orch operator snapshot restore\" again"};
    if (!err && view_marker(server->view, RESTORE_MARKER))
        err = &unfinished;
    struct error failure;
    if (!err)
        server->disk_space = disk_space_watch(server->config);
    if (!err && (!(server->audit = audit_open(server->config, server->disk_space, &failure)) ||
                 !(server->recordings = recordings_open(server, &failure))))
        err = &failure;
    if (err) {
        running->ready(running->ctx, err);
        return;
    }
    server->acls = acl_cache_new(server->view, server->config->acl_enabled);
    server->node_links = node_links_new(server);
    server->keeper = keeper_new(server);
    server->volume_worker = volume_worker_start(server);
    server->membership = membership_start(server);
    server->store_partition = store_partition_watch(server);
    server->leader = leader_start(server);
    serve_once_initialised(running);
}

static struct address advertised(struct address wanted, const struct address *listening) {
    wanted.port = wanted.port ? wanted.port : listening->port;
    return wanted;
}

static void on_start(void *ctx) {
    struct running_server *running = ctx;
    struct server *server = &running->server;
    struct error err;
    if (regions_open(server, &err) < 0 || !(server->http_api = http_api_open(server, &err)) ||
        !(server->rpc_api = rpc_api_open(server, &err))) {
        running->ready(running->ctx, &err);
        return;
    }
    server->http_advertise = advertised(server->config->http_advertise, &server->http);
    server->rpc_advertise = advertised(server->config->rpc_advertise, &server->rpc);
    server->view = view_open(&server->config->store, on_view_ready, running);
}

struct server *server_start(const struct server_config *config,
                            void (*ready)(void *ctx, const struct error *err), void *ctx) {
    struct running_server *running = NEW(struct running_server);
    *running = (struct running_server){{config, .id = id_new()}, .ready = ready, .ctx = ctx};
    running->server.metrics = metrics_new();
    accounts_init(&running->server.accounts, &config->connection_limits);
    defer(&running->step, on_start, running);
    return &running->server;
}

static void on_stopped(void *ctx) {
    struct running_server *running = ctx;
    running->stopped(running->ctx);
    metrics_free(running->server.metrics);
    free(running->server.id);
    free(running);
}

static void close_view(void *ctx) {
    struct running_server *running = ctx;
    if (running->server.view)
        view_close(running->server.view, on_stopped, running);
    else
        defer(&running->step, on_stopped, running);
}

void server_stop(struct server *server, callback_fn *done, void *ctx) {
    struct running_server *running = running_of(server);
    struct error err;
    /* This code makes callers resume, or start again, through another server. */
    error_set(&err, ERR_UNKNOWN_OUTCOME, "the server is shutting down");
    running->stopped = done;
    running->ctx = ctx;
    defer_cancel(&running->step);
    view_query_clear(&running->first_start);
    internal_call_cancel(TAKE(running->internal_call));
    arrivals_abort(server, &err);
    http_api_close(server->http_api);
    if (server->keeper)
        keeper_free(TAKE(server->keeper), &err);
    bridges_abort(&server->bridges, &err);
    if (server->volume_worker)
        volume_worker_stop(TAKE(server->volume_worker));
    rpc_api_close(server->rpc_api);
    if (server->leader) {
        leader_stop(server->leader);
        store_partition_stop(server->store_partition);
        membership_stop(server->membership);
        node_links_free(server->node_links);
        tree_clear(&server->legacy_links, free);
        acl_cache_free(server->acls);
    }
    regions_close(server);
    audit_close(TAKE(server->audit));
    disk_space_stop(TAKE(server->disk_space));
    accounts_deinit(&server->accounts);
    if (server->recordings)
        recordings_close(server->recordings, close_view, running);
    else
        close_view(running);
}

static void on_own_answer(void *ctx, const struct answer *answer) {
    ((struct running_server *)ctx)->internal_call = NULL;
    if (answer->err)
        log_error("%s", answer->err->message);
}

void server_call(struct server *server, const char *method, json_t *args) {
    struct running_server *running = running_of(server);
    running->internal_call = internal_call_start(server, method, args, on_own_answer, running);
}
