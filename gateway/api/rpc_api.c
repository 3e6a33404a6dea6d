#include "gateway/api/rpc_api.h"

#include <openssl/ssl.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/access/origin.h"
#include "gateway/cluster/companions.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/node_links.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/dispatch/pending_stream.h"
#include "net/listener.h"
#include "rpc/peer.h"
#include "shim/protocol.h"
#include "stream/native.h"
#include "stream/nomad/edge.h"
#include "stream/nomad/messages.h"

#define UNSET_HANDSHAKE_TIMEOUT_MS 30000
/* Anybody can make a link fail, so an address gets 100 warnings at once and then one a second. */
#define WARNING_COST 1000
#define WARNINGS_CAPACITY (200 * WARNING_COST)
#define WARNINGS_HALF_LIFE_MS 70000

struct rpc_api {
    struct server *server;
    struct listener *listener;
    SSL_CTX *tls;
    struct inbound *links;
    struct quota warnings;
    bool turns_away;
};

struct inbound {
    struct rpc_api *api;
    struct rpc_peer *peer;
    struct origin origin; /* once it is open */
    bool is_companion;    /* a gateway has no nodes, so a node's certificate can only be that */
    struct inbound *prev, *next;
};

static json_t *wrap_result(const struct endpoint *endpoint, const struct answer *answer) {
    json_t *reply = endpoint->reply_key ? json_pack("{sO}", endpoint->reply_key, answer->result)
                    : json_is_null(answer->result) ? json_object()
                                                   : json_copy(answer->result);
    if (json_is_object(reply)) {
        json_object_set_new(reply, "Index", json_integer(answer->index));
        json_object_set_new(reply, "KnownLeader", json_true());
        if (answer->next_token)
            json_set_text(reply, "NextToken", answer->next_token);
    }
    return reply;
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct rpc_request *request = ctx;
    const struct call *call = request->ctx;
    if (answer->err && !call->caller.is_forwarded) {
        rpc_fail(request, answer->err);
        return;
    }
    json_auto_t *reply =
        call->caller.is_forwarded ? forwarded_reply(answer) : wrap_result(call->endpoint, answer);
    rpc_reply(request, reply);
}

/* A server vouches for the caller whose call it forwards, as far as it is trusted itself. */
static struct caller caller_of(const struct inbound *link, const struct rpc_request *request) {
    struct rpc_peer *peer = request->peer;
    struct caller caller = {.origin = link->origin,
                            .role = peer->role,
                            .peer = peer,
                            .is_forwarded = is_forwarded(request->args)};
    text_copy(caller.source, sizeof(caller.source), peer->remote_host);
    if (peer->role == ROLE_NODE || !caller.is_forwarded)
        return caller;
    const char *told = json_text_at(request->args, "Source");
    /* Another region is named beside what it says of its caller. */
    AUTO_FREE char *source = peer->role == ROLE_SERVER
                                 ? xasprintf("%.200s", told)
                                 : xasprintf("%.100s via %s", told, peer->remote_host);
    text_copy(caller.source, sizeof(caller.source), source);
    text_copy(caller.origin.name, sizeof(caller.origin.name),
              json_text_at(request->args, "OriginName"));
    caller.origin.trust =
        MIN(MAX(json_int_at(request->args, "OriginTrust"), ORIGIN_UNKNOWN), link->origin.trust);
    return caller;
}

static struct incoming_call call_of(const struct inbound *link, const struct rpc_request *request) {
    struct server *server = link->api->server;
    const char *method =
        text_equal(request->method, NOMAD_EXEC_METHOD) ? EXEC_METHOD : request->method;
    return (struct incoming_call){server, endpoint_named(server, method), request->args,
                                  .caller = caller_of(link, request)};
}

static void on_call(void *ctx, struct rpc_request *request) {
    const struct inbound *link = ctx;
    struct incoming_call call = call_of(link, request);
    if (link->is_companion && !text_equal(request->method, COMPANION_REGISTER)) {
        rpc_fail(request, &(struct error){ERR_DENIED, ONLY_A_COMPANION});
        return;
    }
    if (!call.endpoint || call.endpoint->is_stream) {
        rpc_fail_unknown_method(request);
        return;
    }
    request->on_cancel = call_cancel;
    request->ctx = call_new(&call, on_answer, request);
    call_run(request->ctx);
}

static bool has_stream(void *ctx, const char *method) {
    const struct inbound *link = ctx;
    if (link->is_companion)
        return false;
    const struct endpoint *endpoint = endpoint_named(link->api->server, method);
    return endpoint ? endpoint->is_stream : text_equal(method, NOMAD_EXEC_METHOD);
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    struct incoming_call call = call_of(ctx, request);
    bool is_nomad = text_equal(request->method, NOMAD_EXEC_METHOD);
    call.frames = is_nomad ? nomad_edge_on_rpc_stream(stream, json_bool_at(call.args, "Tty"))
                           : frame_stream_on_rpc_stream(stream);
    pending_stream_start(&call, is_nomad, NULL);
}

static void forget(struct inbound *link) {
    DL_DELETE(link->api->links, link);
    node_links_drop(link->api->server->node_links, link->peer);
    companions_drop(link->api->server->companions, link->peer);
    free_later(link);
}

/* Any of Nomad's clients can make such links, so they are charged as a caller's are. */
static void admit_companion(struct inbound *link) {
    struct rpc_peer *peer = link->peer;
    AUTO_FREE char *address = address_account(peer->remote_host);
    AUTO_FREE char *account = xasprintf("companion at %s", address);
    usage_assign(peer->link->usage, &link->api->server->accounts->callers, account);
    link->is_companion = peer->asks_little = true;
}

/* Without TLS a link counts as a server's, so only the operator's own processes may make one. */
static void on_open(void *ctx, struct rpc_peer *peer) {
    struct inbound *link = ctx;
    const struct server_config *config = link->api->server->config;
    link->origin = origin_of_link(peer->link, config);
    if (peer->role == ROLE_NODE && config->is_gateway)
        admit_companion(link);
    else if (config->tls_rpc || config->insecure || link->origin.trust >= ORIGIN_SUDO_USER)
        usage_release(peer->link->usage);
    else
        rpc_peer_fail(peer, ERR_DENIED,
                      "without tls { rpc = true }, only root and the agent's user may link");
}

static bool may_warn(struct rpc_api *api, const char *host) {
    AUTO_FREE char *account = address_account(host);
    struct error ignored;
    quota_decay(&api->warnings);
    if (quota_check(&api->warnings, account, WARNING_COST, &ignored) < 0)
        return false;
    quota_charge(&api->warnings, account, WARNING_COST);
    return true;
}

static void on_closed(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct inbound *link = ctx;
    bool is_usual = err->code == ERR_UNAVAILABLE || err->code == ERR_FULL;
    bool warns = !is_usual && may_warn(link->api, peer->remote_host);
    log_at(warns ? LOG_WARN : LOG_DEBUG, "link from %s ended: %s", peer->remote_host, err->message);
    forget(link);
}

static void on_handshake_timeout(void *ctx) {
    rpc_peer_fail(((struct inbound *)ctx)->peer, ERR_UNAVAILABLE,
                  "no handshake within rpc_handshake_timeout");
}

static void on_accepted(void *ctx, int fd) {
    static const struct rpc_peer_events events = {
        {on_call, has_stream, on_stream}, .on_open = on_open, .on_closed = on_closed};
    struct rpc_api *api = ctx;
    if (api->turns_away) {
        fd_close(&fd);
        return;
    }
    const struct server_config *config = api->server->config;
    struct inbound *link = NEW(struct inbound);
    struct rpc_peer_options options = {
        .tls = api->tls, .region = config->region, .events = &events, .ctx = link};
    struct rpc_peer *peer = rpc_peer_accept(fd, &options);
    *link = (struct inbound){api, .peer = peer};
    DL_APPEND(api->links, link);
    AUTO_FREE char *account = address_account(peer->remote_host);
    usage_assign(peer->link->usage, &api->server->accounts->handshakes, account);
    /* Replaces the peer's default handshake timeout; opening the link stops either. */
    uint64_t timeout_ms = (uint64_t)config->connection_limits.rpc_handshake_ns / MILLISECOND_NS;
    timer_start(&peer->timer, timeout_ms ?: UNSET_HANDSHAKE_TIMEOUT_MS, on_handshake_timeout, link);
}

struct rpc_api *rpc_api_open(struct server *server, struct error *err) {
    const struct server_config *config = server->config;
    struct rpc_api *api = NEW(struct rpc_api);
    api->server = server;
    api->warnings =
        (struct quota){"warnings", WARNINGS_CAPACITY, .half_life_ms = WARNINGS_HALF_LIFE_MS};
    server->rpc = config->rpc;
    if ((config->tls_rpc && !(api->tls = tls_context_new(config->tls, TLS_ACCEPT_MUTUAL, err))) ||
        !(api->listener = listener_open(&server->rpc, err))) {
        error_wrap(err, "RPC port");
        rpc_api_close(TAKE(api));
    }
    return api;
}

void rpc_api_serve(struct rpc_api *api) {
    listener_accept(api->listener, on_accepted, api);
}

void rpc_api_turn_away(struct rpc_api *api, bool turns_away) {
    api->turns_away = turns_away;
    while (turns_away && api->links) {
        struct inbound *link = api->links;
        rpc_peer_close(link->peer);
        forget(link);
    }
}

void rpc_api_close(struct rpc_api *api) {
    if (!api)
        return;
    listener_close(api->listener);
    rpc_api_turn_away(api, true);
    SSL_CTX_free(api->tls);
    quota_deinit(&api->warnings);
    free(api);
}
