#include "base/text.h"
#include "gateway/access/acl_cache.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/backend/nomad/http/pool.h"
#include "gateway/session/rights.h"

#define RECHECK_MS 10000
#define REDIAL_MS 1000

static int read_rights(struct backend *backend, const struct principal *principal,
                       struct rights *rights, struct error *err) {
    *rights = (struct rights){.acl = nomad_acl_of(nomad_backend_of(backend), principal)};
    return 0;
}

/* Only Nomad knows the namespace of a log's allocation, and what a policy means that orch cannot
 * read. But its alloc-exec does not allow a listen. */
static void authorize(struct backend *backend, const struct principal *principal,
                      const struct permission *permission, struct operation *operation,
                      authorized_fn *done, void *ctx) {
    const struct acl *acl = nomad_acl_of(nomad_backend_of(backend), principal);
    struct error err;
    if ((permission->action == ACTION_READ_LOGS && !principal->is_management) ||
        (permission->action == ACTION_RUN_SESSION && !acl_is_complete(acl) &&
         permission->session->kind != EXEC_LISTEN))
        nomad_probe(backend, principal, permission, operation, done, ctx);
    else
        done(ctx,
             permission_check(backend->server, principal, acl, permission, &err) < 0 ? &err : NULL);
}

struct rpc_peer *nomad_open_link(const struct nomad_backend *nomad, struct error *err) {
    struct rpc_peer *link = rpc_pool_open_link(nomad->backend.server->pool, nomad->servers);
    if (!link)
        error_set(err, ERR_UNAVAILABLE, "the link to Nomad broke before anything was started");
    return link;
}

static struct frame_stream *open_logs(struct call *call, const struct log_query *query,
                                      struct error *err) {
    struct rpc_peer *link = nomad_open_link(nomad_backend_of(call->backend), err);
    if (!link)
        return NULL;
    json_t *args = record_encode(&log_query_type, query);
    json_set_text(args, "Region", call->region);
    json_set_text(args, "Namespace", call->namespace);
    json_set_text(args, "AuthToken", call->principal->secret);
    return nomad_log_stream(link, args, query->follow);
}

/* The leader marks the sessions of a gateway that is gone. */
static const char *find_loss(struct backend *backend, const struct session_info *stored) {
    return NULL;
}

static int check_health(struct backend *backend, struct error *err) {
    struct nomad_backend *nomad = nomad_backend_of(backend);
    if (rpc_pool_is_ready(backend->server->pool, nomad->servers))
        return http_pool_check(nomad->http, err);
    return error_set(err, ERR_UNAVAILABLE, "no Nomad server with a leader can be reached");
}

static void stay_connected(void *ctx);

static void on_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct nomad_backend *nomad = ctx;
    nomad->connect = NULL;
    timer_start_roughly(&nomad->redial, REDIAL_MS, stay_connected, nomad);
}

/* A load balancer sends no calls to an unhealthy gateway, so no call would dial again. */
static void stay_connected(void *ctx) {
    struct nomad_backend *nomad = ctx;
    nomad->connect =
        rpc_pool_connect(nomad->backend.server->pool, nomad->servers, on_connected, nomad);
}

static void backend_free(struct backend *backend, const struct error *why) {
    struct nomad_backend *nomad = nomad_backend_of(backend);
    plain_abort(nomad, why);
    shim_links_close(nomad);
    rpc_connect_cancel(nomad->connect);
    timer_stop(&nomad->redial);
    tree_clear(&nomad->entries, NULL);
    json_decref(nomad->last_resolved);
    relays_close(nomad);
    http_pool_free(nomad->http);
    nomad_forget_identities(nomad);
    acl_cache_free(nomad->acls);
    free(nomad);
}

struct backend *nomad_backend_new(struct server *server, const struct rpc_destination *servers) {
    static const struct backend_ops ops = {
        .authenticate = nomad_authenticate,
        .recall = nomad_recall,
        .read_rights = read_rights,
        .list_by_prefix = nomad_list_by_prefix,
        .list_of_job = nomad_list_of_job,
        .get_allocation = nomad_get_allocation,
        .locate = nomad_locate,
        .authorize = authorize,
        .start = nomad_start,
        .attach = nomad_attach,
        .open_logs = open_logs,
        .prepare_start = nomad_prepare_start,
        .find_loss = find_loss,
        .find_fate = nomad_find_fate,
        .make_home = nomad_make_home,
        .reach_shim = nomad_reach_shim,
        .recover = nomad_recover,
        .leave_shim = nomad_leave_shim,
        .call = nomad_call,
        .can_pass = nomad_can_pass,
        .pass = nomad_pass,
        .check_health = check_health,
        .free = backend_free,
    };
    struct nomad_backend *nomad = NEW(struct nomad_backend);
    *nomad = (struct nomad_backend){
        {&ops, server, servers->region, RECHECK_MS}, servers, .acls = acl_cache_new()};
    VEC_EACH (const struct remote_region, config, &server->config->remote_regions)
        if (text_equal(config->name, servers->region))
            nomad->config = config;
    nomad->http = http_pool_new(nomad->config, servers);
    if (text_equal(servers->region, server->config->region))
        stay_connected(nomad);
    return &nomad->backend;
}
