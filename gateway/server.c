#include "gateway/server.h"

#include "base/id.h"
#include "base/log.h"
#include "gateway/access/accounts.h"
#include "gateway/access/revoker.h"
#include "gateway/api/http_api.h"
#include "gateway/api/rpc_api.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/disk_space.h"
#include "gateway/audit/log.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/search/search.h"
#include "gateway/backend/nomad/backend.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/login/login.h"
#include "gateway/cluster/companions.h"
#include "gateway/cluster/members.h"
#include "gateway/cluster/node_links.h"
#include "gateway/cluster/store_partition.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/pending_stream.h"
#include "gateway/leader.h"
#include "gateway/requests/announcer.h"
#include "gateway/requests/endpoints.h"
#include "gateway/session/endpoints.h"
#include "gateway/session/keeper.h"
#include "gateway/storage/host/worker.h"
#include "model/job/time_zone.h"
#include "store/sqlite_library.h"

#define FULL_STORE_CHECK_MS 100

/* What only starting and stopping need. */
struct running_server {
    struct server server;
    void (*ready)(void *ctx, const struct error *err);
    callback_fn *stopped;
    void *ctx;
    struct deferred step;
    struct view_query first_start;
    struct timer full_store_check;
    struct internal_call *internal_call;
    struct http_api *http_api;
    struct rpc_api *rpc_api;
    struct membership *membership;
    struct store_partition *store_partition;
    struct announcer *announcer;
    struct leader *leader;
};

static struct running_server *running_of(struct server *server) {
    return CONTAINER_OF(server, struct running_server, server);
}

/* On the very first start, a job submitted at once would find no namespace. And other
 * servers must know where this one is before a node links to it. A full store allows neither
 * write, and must not keep operators out of their tasks. */
static void serve_once_initialised(void *ctx) {
    struct running_server *running = ctx;
    struct server *server = &running->server;
    view_query_clear(&running->first_start);
    timer_stop(&running->full_store_check);
    view_track(server->view, &running->first_start);
    bool is_initialised =
        view_namespace(server->view, DEFAULT_NAMESPACE) && view_member(server->view, server->id);
    view_untrack(server->view);
    if (!is_initialised && !view_is_full(server->view)) {
        timer_start(&running->full_store_check, FULL_STORE_CHECK_MS, serve_once_initialised,
                    running);
        view_query_wait(&running->first_start, serve_once_initialised, running);
        return;
    }
    rpc_api_serve(running->rpc_api);
    http_api_serve(running->http_api);
    running->ready(running->ctx, NULL);
}

void server_list_endpoints(struct vec *rows) {
    static const struct endpoint *const tables[] = {
        stream_endpoints,     journal_endpoints,      lifecycle_endpoints,
        acl_endpoints,        acl_role_endpoints,     auth_method_endpoints,
        deployment_endpoints, job_change_endpoints,   alloc_endpoints,
        node_rpc_endpoints,   evaluation_endpoints,   job_endpoints,
        namespace_endpoints,  metrics_endpoints,      node_pool_endpoints,
        node_endpoints,       operator_endpoints,     recording_endpoints,
        session_endpoints,    status_endpoints,       host_volume_endpoints,
        csi_volume_endpoints, csi_external_endpoints, csi_controller_endpoints,
        file_endpoints,       login_endpoints,        access_request_endpoints,
        search_endpoints,     companion_endpoints,    periodic_endpoints,
    };
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        for (const struct endpoint *row = tables[i]; row->method; row++)
            vec_push(rows, (void *)row);
}

/* The server's own region is orch's, unless that is a Nomad cluster. */
static void open_backends(struct server *server) {
    TREE_EACH (each, &server->regions, "") {
        const struct rpc_destination *region = each->value;
        if (region->is_nomad)
            tree_put(&server->backends, each->key, nomad_backend_new(server, region));
    }
    if (!backend_of(server, server->config->region))
        tree_put(&server->backends, server->config->region, orch_backend_new(server));
}

static void on_partition_change(struct server *server, bool is_cut_off) {
    rpc_api_turn_away(running_of(server)->rpc_api, is_cut_off);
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
                 !(server->recordings = recordings_open(server, &failure)) ||
                 archive_open(server, &failure) < 0))
        err = &failure;
    if (err) {
        running->ready(running->ctx, err);
        return;
    }
    server->search = search_open(server);
    server->revoker = revoker_new(server->config);
    server->node_links = node_links_new(server);
    server->keeper = keeper_new(server);
    open_backends(server);
    server->volume_worker = volume_worker_start(server);
    running->membership = membership_start(server);
    running->store_partition = store_partition_watch(server, on_partition_change);
    running->announcer = announcer_start(server);
    running->leader = leader_start(server);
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
    if (sqlite_load(&err) < 0 || regions_open(server, &err) < 0 ||
        !(running->http_api = http_api_open(server, &err)) ||
        !(running->rpc_api = rpc_api_open(server, &err))) {
        running->ready(running->ctx, &err);
        return;
    }
    server->http_advertise = advertised(server->config->http_advertise, &server->http);
    server->rpc_advertise = advertised(server->config->rpc_advertise, &server->rpc);
    if (!server->config->is_gateway)
        time_zones_load();
    server->view = view_open(&server->config->store, on_view_ready, running);
}

struct server *server_start(const struct server_config *config,
                            void (*ready)(void *ctx, const struct error *err), void *ctx) {
    struct running_server *running = NEW(struct running_server);
    *running = (struct running_server){{config, .id = id_new()}, .ready = ready, .ctx = ctx};
    running->server.metrics = metrics_new();
    running->server.accounts = accounts_new(&config->connection_limits);
    running->server.logins = logins_new();
    running->server.companions = companions_new();
    server_list_endpoints(&running->server.endpoints);
    defer(&running->step, on_start, running);
    return &running->server;
}

static void on_stopped(void *ctx) {
    struct running_server *running = ctx;
    running->stopped(running->ctx);
    metrics_free(running->server.metrics);
    vec_clear(&running->server.endpoints);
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

static void close_archive(void *ctx) {
    struct running_server *running = ctx;
    if (running->server.archive)
        archive_close(running->server.archive, close_view, running);
    else
        close_view(running);
}

static void close_recordings(void *ctx) {
    struct running_server *running = ctx;
    recordings_close(running->server.recordings, close_archive, running);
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
    timer_stop(&running->full_store_check);
    internal_call_cancel(TAKE(running->internal_call));
    pending_streams_abort(server, &err);
    http_api_close(running->http_api);
    keeper_free(TAKE(server->keeper), &err);
    bridges_abort(&server->bridges, &err);
    if (server->volume_worker)
        volume_worker_stop(TAKE(server->volume_worker));
    rpc_api_close(running->rpc_api);
    if (running->leader) {
        leader_stop(running->leader);
        store_partition_stop(running->store_partition);
        membership_stop(running->membership);
        node_links_free(server->node_links);
    }
    TREE_EACH (each, &server->backends, "") {
        struct backend *backend = each->value;
        backend->ops->free(backend, &err);
    }
    tree_clear(&server->backends, NULL);
    revoker_free(server->revoker);
    regions_close(server);
    announcer_stop(running->announcer);
    audit_close(TAKE(server->audit));
    disk_space_stop(TAKE(server->disk_space));
    logins_free(server->logins);
    companions_free(server->companions);
    accounts_free(server->accounts);
    if (server->search)
        search_close(server->search, close_recordings, running);
    else if (server->recordings)
        close_recordings(running);
    else
        close_view(running);
}

static void on_internal_answer(void *ctx, const struct answer *answer) {
    ((struct running_server *)ctx)->internal_call = NULL;
    if (answer->err)
        log_error("%s", answer->err->message);
}

void server_call(struct server *server, const char *method, json_t *args) {
    struct running_server *running = running_of(server);
    running->internal_call = internal_call_start(server, method, args, on_internal_answer, running);
}
