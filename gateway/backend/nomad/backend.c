#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/cluster/forward.h"
#include "gateway/session/keeper.h"
#include "model/exec/plain_command.h"
#include "stream/native.h"
#include "stream/nomad/source.h"

#define RECHECK_MS 10000
#define METERING_MS 200
#define REDIAL_MS 1000

/* What the gateway buffers for a session is charged to its owner, also while the owner is away. */
struct metered_session {
    struct usage usage;
    struct nomad_backend *nomad;
    char *id;
};

/* Nomad's policies have no words for sessions, so only a management token has rights here. */
static int read_rights(struct backend *backend, const struct principal *principal,
                       struct rights *rights, struct error *err) {
    const struct nomad_backend *nomad = nomad_backend_of(backend);
    *rights =
        (struct rights){.acl = principal->is_management ? nomad->all_rights : nomad->no_rights};
    return 0;
}

/* Any gateway reaches any task, but a session lives in the one that started it. */
static bool locate(struct call *call) {
    struct server *server = call->server;
    if (!*call->target->session_id || keeper_find(server->keeper, call->target->session_id))
        return true;
    const char *keeper_id = call->session->keeper_id;
    if (text_equal(keeper_id, server->id) || !view_member(server->view, keeper_id))
        call_refuse(call, ERR_GONE, "the session ended with the gateway that ran it");
    else
        forward_to_member(call, keeper_id);
    return false;
}

/* Nomad knows no session IDs, so only the gateway that took the first attempt can tell a repeat. */
static int prepare_start(struct call *call, const struct session_start *start, struct error *err) {
    if (start->owner->attempt)
        return error_set(err, ERR_CONFLICT,
                         "the connection was lost, and the command may have started");
    start->info->is_in_nomad = true;
    return plain_command_check(start->spec, "Nomad", err);
}

/* A link should be up: Nomad has authenticated the caller a moment ago. */
static struct rpc_peer *open_link(const struct call *call, struct error *err) {
    struct rpc_peer *link =
        rpc_pool_open_link(call->server->pool, nomad_backend_of(call->backend)->servers);
    if (!link)
        error_set(err, ERR_UNAVAILABLE, "the link to Nomad broke before anything was started");
    return link;
}

static void metered_free(void *value) {
    struct metered_session *metered = value;
    usage_release(&metered->usage);
    free(metered->id);
    free(metered);
}

static void on_metering(void *ctx) {
    struct nomad_backend *nomad = ctx;
    for (struct tree_node *each = tree_first(&nomad->metered, "", ""), *next; each; each = next) {
        struct metered_session *metered = each->value;
        next = tree_next(each, "");
        if (tree_get(&nomad->homes.by_id, metered->id))
            usage_hold(&metered->usage, HELD_BY_RELAY,
                       sessions_held_bytes(&nomad->homes, metered->id, NOMAD_READ_AHEAD_BYTES));
        else
            metered_free(tree_remove(&nomad->metered, metered->id));
    }
    if (nomad->metered.count)
        timer_start_roughly(&nomad->metering, METERING_MS, on_metering, nomad);
}

static void on_evicted(struct usage *usage, const struct error *why) {
    const struct metered_session *metered = CONTAINER_OF(usage, struct metered_session, usage);
    keeper_terminate(metered->nomad->backend.server->keeper, metered->id, why);
}

static void start_metering(struct nomad_backend *nomad, const struct session_info *info) {
    struct metered_session *metered = NEW(struct metered_session);
    *metered = (struct metered_session){{.disconnect = on_evicted}, nomad, xstrdup(info->id)};
    usage_assign(&metered->usage, &nomad->backend.server->accounts->callers, session_account(info));
    struct metered_session *earlier = tree_put(&nomad->metered, info->id, metered);
    if (earlier)
        metered_free(earlier);
    if (!timer_is_running(&nomad->metering))
        timer_start_roughly(&nomad->metering, METERING_MS, on_metering, nomad);
}

static struct frame_stream *start(struct call *call, const struct session_start *start,
                                  struct error *err) {
    struct nomad_backend *nomad = nomad_backend_of(call->backend);
    json_auto_t *request = session_start_request(
        start->info, start->spec, &call->server->config->session_terms, start->owner);
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_decode_order(&nomad->homes, request, err);
    struct rpc_peer *link = order ? open_link(call, err) : NULL;
    if (!link)
        return NULL;
    json_auto_t *args = nomad_exec_arguments(call->backend, call->principal, start->info);
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    session_start(&nomad->homes, order, nomad_source_open(link, args, start->spec), ends[1]);
    start_metering(nomad, start->info);
    return ends[0];
}

static struct frame_stream *attach(struct call *call, const struct session_info *info,
                                   const struct participant *who, struct error *err) {
    json_auto_t *request = session_attach_request(info, who);
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    sessions_attach(&nomad_backend_of(call->backend)->homes, request, ends[1]);
    return ends[0];
}

static struct frame_stream *call_keeper(void *ctx, json_t *info) {
    struct keeper *keeper = ((struct server *)ctx)->keeper;
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    if (keeper && keeper_take_journal(keeper, json_text_at(info, "ID"),
                                      json_bool_at(info, "ReachesHost"), ends[1]))
        return ends[0];
    frame_stream_close(ends[0]);
    frame_stream_close(ends[1]);
    return NULL;
}

static struct frame_stream *open_logs(struct call *call, const struct log_query *query,
                                      struct error *err) {
    struct rpc_peer *link = open_link(call, err);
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
    if (rpc_pool_is_ready(backend->server->pool, nomad_backend_of(backend)->servers))
        return 0;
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
    struct error final = *why;
    final.code = ERR_GONE; /* no other server can take over what runs here */
    sessions_abort(&nomad->homes, &final);
    rpc_connect_cancel(nomad->connect);
    timer_stop(&nomad->redial);
    timer_stop(&nomad->metering);
    tree_clear(&nomad->metered, metered_free);
    tree_clear(&nomad->recalled, free);
    acl_free(nomad->all_rights);
    acl_free(nomad->no_rights);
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
        .locate = locate,
        .authorize = nomad_authorize,
        .start = start,
        .attach = attach,
        .open_logs = open_logs,
        .prepare_start = prepare_start,
        .find_loss = find_loss,
        .call = nomad_call,
        .check_health = check_health,
        .free = backend_free,
    };
    static const struct error unknown_route = {
        ERR_UNSUPPORTED, "orch does not pass this route on; call Nomad itself for it"};
    struct nomad_backend *nomad = NEW(struct nomad_backend);
    *nomad = (struct nomad_backend){{&ops, server, servers->region, RECHECK_MS, &unknown_route},
                                    servers,
                                    acl_new(true),
                                    acl_new(false),
                                    .homes = {.call_keeper = call_keeper, .ctx = server}};
    if (text_equal(servers->region, server->config->region))
        stay_connected(nomad);
    return &nomad->backend;
}
