#include "node/uplink.h"

#include <openssl/ssl.h>

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "rpc/call.h"
#include "rpc/wire.h"

#define FIRST_DELAY_MS 100
#define MAX_DELAY_MS 3000
#define REGISTER_TIMEOUT_MS 15000
#define STEADY_AFTER_MS 2000

struct uplink {
    const struct node_config *config;
    const struct runner *runner;
    const struct uplink_events *events;
    void *ctx;
    SSL_CTX *tls;
    struct rpc_peer *peer;
    struct rpc_call *registration;
    struct timer redial;
    size_t turn; /* through the servers */
    uint64_t delay_ms, linked_at_ms;
    struct error last_logged;
};

static const char *current_server(const struct uplink *uplink) {
    const struct strings *servers = uplink->config->servers;
    return servers->items[uplink->turn % servers->count];
}

static void dial(void *ctx);

static void hang_up(struct uplink *uplink) {
    rpc_call_cancel(TAKE(uplink->registration));
    if (uplink->peer)
        rpc_peer_close(TAKE(uplink->peer));
}

static void try_next(struct uplink *uplink, const struct error *err) {
    hang_up(uplink);
    if (!text_equal(err->message, uplink->last_logged.message))
        log_warn("no link to server %s: %s", current_server(uplink), err->message);
    uplink->last_logged = *err;
    if (uplink->linked_at_ms) {
        if (loop_now_ms() - uplink->linked_at_ms >= STEADY_AFTER_MS)
            uplink->delay_ms = FIRST_DELAY_MS;
        uplink->linked_at_ms = 0;
        uplink->events->on_lost(uplink->ctx);
    }
    timer_start(&uplink->redial, random_jitter(uplink->delay_ms), dial, uplink);
    if (++uplink->turn % uplink->config->servers->count == 0)
        uplink->delay_ms = MIN(uplink->delay_ms * 2, MAX_DELAY_MS);
}

static void on_registered(void *ctx, json_t *reply, const struct error *err) {
    struct uplink *uplink = ctx;
    uplink->registration = NULL;
    if (err) {
        try_next(uplink, err);
        return;
    }
    log_info("linked to server %s", current_server(uplink));
    uplink->last_logged = (struct error){0};
    uplink->linked_at_ms = loop_now_ms();
    uplink->events->on_linked(uplink->ctx, uplink->peer);
}

static void on_open(void *ctx, struct rpc_peer *peer) {
    struct uplink *uplink = ctx;
    json_auto_t *args =
        json_pack("{so ss ss}", "Node", record_encode(&node_type, runner_node(uplink->runner)),
                  "SecretID", runner_node_secret(uplink->runner), "Region", uplink->config->region);
    uplink->registration =
        rpc_call(peer, "Node.Register", args, REGISTER_TIMEOUT_MS, on_registered, uplink);
}

static void on_closed(void *ctx, struct rpc_peer *peer, const struct error *err) {
    try_next(ctx, err);
}

static void on_call(void *ctx, struct rpc_request *request) {
    struct uplink *uplink = ctx;
    uplink->events->service.on_call(uplink->ctx, request);
}

static bool has_stream(void *ctx, const char *method) {
    struct uplink *uplink = ctx;
    return uplink->events->service.has_stream(uplink->ctx, method);
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    struct uplink *uplink = ctx;
    uplink->events->service.on_stream(uplink->ctx, request, stream);
}

static void dial(void *ctx) {
    static const struct rpc_peer_events events = {
        {on_call, has_stream, on_stream}, on_open, on_closed};
    struct uplink *uplink = ctx;
    struct rpc_peer_options options = {
        .tls = uplink->tls, .region = uplink->config->region, .events = &events, .ctx = uplink};
    struct address address;
    struct error err;
    if (address_parse(current_server(uplink), RPC_PORT, &address, &err) < 0)
        try_next(uplink, &err);
    else
        uplink->peer = rpc_peer_dial(&address, &options);
}

struct uplink *uplink_start(const struct node_config *config, const struct runner *runner,
                            const struct uplink_events *events, void *ctx, struct error *err) {
    SSL_CTX *tls = NULL;
    if (!config->servers->count) {
        error_set(err, ERR_INVALID, "client.servers lists no server");
        return NULL;
    }
    if (config->tls && !(tls = tls_context_new(config->tls, TLS_DIAL, err)))
        return NULL;
    struct uplink *uplink = NEW(struct uplink);
    *uplink = (struct uplink){config, runner, events, ctx, tls, .delay_ms = FIRST_DELAY_MS};
    uplink->turn = random_jitter(2 * config->servers->count); /* spreads nodes over the servers */
    dial(uplink);
    return uplink;
}

void uplink_stop(struct uplink *uplink) {
    if (!uplink)
        return;
    hang_up(uplink);
    timer_stop(&uplink->redial);
    SSL_CTX_free(uplink->tls);
    free(uplink);
}
