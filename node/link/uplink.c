#include "node/link/uplink.h"

#include <openssl/ssl.h>

#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "net/dial.h"
#include "rpc/call.h"
#include "rpc/wire.h"

#define REGISTER_TIMEOUT_MS 15000
#define UPDATE_PAUSE_MS 250
#define UPDATE_RETRY_MS 3000
#define STEADY_AFTER_MS 2000
#define WATCH_TIMEOUT_MS 600000
#define MAX_DISCOVERED_SERVERS 64
/* A node that knows other servers leaves a silent server after this time. */
#define FAILOVER_SILENCE_MS 4000

enum uplink_state {
    UPLINK_WAITING, /* for the next attempt */
    UPLINK_DIALLING,
    UPLINK_LISTING, /* the node's sessions, for the registration */
    UPLINK_REGISTERING,
    UPLINK_LINKED,
};

struct uplink {
    const struct node_config *config;
    const struct runner *runner;
    const struct uplink_events *events;
    void *ctx;
    SSL_CTX *tls;
    enum uplink_state state;
    struct rpc_peer *peer;
    struct rpc_call *call; /* the registration, and then the watch on the servers */
    struct rpc_call *update;
    struct timer update_pause;
    bool is_outdated;          /* the servers have an old description of the node */
    struct strings discovered; /* the other servers, as listed by the last one linked to */
    char *address;
    struct redial redial;
    struct timer pause;
    size_t next_index; /* into the discovered servers, followed by those of the settings */
    uint64_t linked_at_ms;
    struct error last_logged;
};

static size_t server_count(const struct uplink *uplink) {
    return uplink->discovered.count + uplink->config->servers->count;
}

static const char *next_server(struct uplink *uplink) {
    size_t index = uplink->next_index++ % server_count(uplink);
    return index < uplink->discovered.count
               ? uplink->discovered.items[index]
               : uplink->config->servers->items[index - uplink->discovered.count];
}

static void dial(void *ctx);

static void hang_up(struct uplink *uplink) {
    rpc_call_cancel(TAKE(uplink->call));
    rpc_call_cancel(TAKE(uplink->update));
    timer_stop(&uplink->update_pause);
    if (uplink->peer)
        rpc_peer_close(TAKE(uplink->peer));
}

static void try_next(struct uplink *uplink, const struct error *err) {
    hang_up(uplink);
    if (!text_equal(err->message, uplink->last_logged.message))
        log_warn("no link to server %s: %s", uplink->address, err->message);
    uplink->last_logged = *err;
    bool was_linked = uplink->state == UPLINK_LINKED;
    uplink->state = UPLINK_WAITING;
    if (was_linked) {
        if (loop_now_ms() - uplink->linked_at_ms >= STEADY_AFTER_MS)
            uplink->redial = (struct redial){0};

        uplink->events->on_lost(uplink->ctx);
    }
    timer_start(&uplink->pause, redial_pause_ms(&uplink->redial, server_count(uplink)), dial,
                uplink);
}

static void on_servers(void *ctx, json_t *reply, const struct error *err);

static void watch_servers(struct uplink *uplink, int64_t index) {
    json_auto_t *args = json_pack("{sI}", "MinQueryIndex", (json_int_t)index);
    uplink->call =
        rpc_call(uplink->peer, "Node.GetServers", args, WATCH_TIMEOUT_MS, on_servers, uplink);
}

static void on_servers(void *ctx, json_t *reply, const struct error *err) {
    struct uplink *uplink = ctx;
    uplink->call = NULL;
    if (err) { /* the link is failing, and on_closed follows */
        log_debug("could not learn the other servers: %s", err->message);
        return;
    }
    const json_t *servers = json_object_get(reply, "Servers");
    size_t count = json_array_size(servers), first = random_jitter(2 * count);
    strings_clear(&uplink->discovered);
    for (size_t i = 0; i < MIN(count, MAX_DISCOVERED_SERVERS); i++) {
        const char *address = json_string_value(json_array_get(servers, (first + i) % count));
        strings_add(&uplink->discovered, address ? address : "");
    }
    uplink->next_index = 0;
    rpc_peer_set_silence(uplink->peer, count ? FAILOVER_SILENCE_MS : 0);
    watch_servers(uplink, json_int_at(reply, "Index"));
}

static json_t *registration_args(struct uplink *uplink) {
    uplink->is_outdated = false;
    return json_pack("{so ss ss}", "Node", record_encode(&node_type, runner_node(uplink->runner)),
                     "SecretID", runner_node_secret(uplink->runner), "Region",
                     uplink->config->region);
}

static void send_update(void *ctx);

static void on_updated(void *ctx, json_t *reply, const struct error *err) {
    struct uplink *uplink = ctx;
    uplink->update = NULL;
    if (err)
        log_warn("could not update the node's description: %s", err->message);
    uplink->is_outdated |= err != NULL;
    timer_start(&uplink->update_pause, err ? UPDATE_RETRY_MS : UPDATE_PAUSE_MS, send_update,
                uplink);
}

static void send_update(void *ctx) {
    struct uplink *uplink = ctx;
    if (!uplink->is_outdated || uplink->state != UPLINK_LINKED || uplink->update ||
        timer_is_running(&uplink->update_pause))
        return;
    json_auto_t *args = registration_args(uplink);
    uplink->update =
        rpc_call(uplink->peer, "Node.Update", args, REGISTER_TIMEOUT_MS, on_updated, uplink);
}

void uplink_update(struct uplink *uplink) {
    uplink->is_outdated = true;
    send_update(uplink);
}

static void on_registered(void *ctx, json_t *reply, const struct error *err) {
    struct uplink *uplink = ctx;
    uplink->call = NULL;
    if (err) {
        try_next(uplink, err);
        return;
    }
    log_info("linked to server %s", uplink->address);
    uplink->last_logged = (struct error){0};
    uplink->state = UPLINK_LINKED;
    uplink->linked_at_ms = loop_now_ms();
    uplink->is_outdated |= json_bool_at(reply, "Deferred");
    watch_servers(uplink, 0);
    send_update(uplink);
    uplink->events->on_linked(uplink->ctx, uplink->peer);
}

static void on_open(void *ctx, struct rpc_peer *peer) {
    struct uplink *uplink = ctx;
    uplink->state = UPLINK_LISTING;
    uplink->events->list_sessions(uplink->ctx);
}

void uplink_register(struct uplink *uplink, json_t *session_ids) {
    if (uplink->state != UPLINK_LISTING)
        return;
    uplink->state = UPLINK_REGISTERING;
    json_auto_t *args = registration_args(uplink);
    json_object_set(args, "Sessions", session_ids);
    uplink->call =
        rpc_call(uplink->peer, "Node.Register", args, REGISTER_TIMEOUT_MS, on_registered, uplink);
}

void uplink_register_again(struct uplink *uplink, const struct error *why) {
    if (uplink->state >= UPLINK_REGISTERING)
        try_next(uplink, why);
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
        {on_call, has_stream, on_stream}, .on_open = on_open, .on_closed = on_closed};
    struct uplink *uplink = ctx;
    struct rpc_peer_options options = {.tls = uplink->tls,
                                       .region = uplink->config->region,
                                       .open_timeout_ms = redial_timeout_ms(&uplink->redial),
                                       .events = &events,
                                       .ctx = uplink};
    struct address address;
    struct error err;
    uplink->state = UPLINK_DIALLING;
    text_replace(&uplink->address, next_server(uplink));
    if (address_parse(uplink->address, RPC_PORT, &address, &err) < 0)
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
    *uplink = (struct uplink){config, runner, events, ctx, .tls = tls};
    uplink->next_index =
        random_jitter(2 * config->servers->count); /* spreads nodes over the servers */
    dial(uplink);
    return uplink;
}

void uplink_stop(struct uplink *uplink) {
    if (!uplink)
        return;
    hang_up(uplink);
    timer_stop(&uplink->pause);
    SSL_CTX_free(uplink->tls);
    strings_clear(&uplink->discovered);
    free(uplink->address);
    free(uplink);
}
