#include "gateway/backend/nomad/http/pool.h"

#include <utlist.h>

#include "base/log.h"
#include "gateway/core/call.h"
#include "http/client.h"
#include "http/message.h"
#include "net/dial.h"
#include "net/link.h"

#define HTTP_PORT 4646
#define PROBE_AGAIN_MS 1000
#define SLOW_CALL_MS 2000
#define OPEN_TIMEOUT_MS 5000
#define IDLE_MS 60000
#define PATIENCE_MS 30000
#define SILENCE_MS 30000
#define STRANGERS "callers with no token"

/* Percent of what a server takes. The rest is for probes, and for connections that Nomad has yet to
 * see closed. */
static const struct {
    int64_t percent;
    const char *resource;
} uses[HTTP_USE_COUNT] = {
    [HTTP_USE_BRIEF] = {24, "connections to Nomad for short calls"},
    [HTTP_USE_BLOCKING] = {32, "connections to Nomad for blocking queries"},
    [HTTP_USE_STREAM] = {38, "connections to Nomad for streams"},
};

/* Calls go to the servers that are best off. One with no leader still takes an operator's repairs.
 */
enum condition {
    SERVER_DOWN,
    SERVER_LEADERLESS,
    SERVER_SOUND
};

struct nomad_server {
    struct http_pool *pool;
    struct address address;
    char *host;
    SSL_CTX *tls;
    enum condition condition;
    struct http_fetch *probe;
    uint64_t probed_at_ms; /* 0 before the first has ended */
    struct pooled_link *idle;
    int64_t busy_count;
};

struct pooled_link {
    struct nomad_server *server;
    struct pooled_link *prev, *next; /* while it is idle */
    struct channel *channel;
    struct http_claim *claim; /* NULL while it is idle */
    struct timer timeout;
};

struct http_pool {
    const struct remote_region *config;
    char *server_name;
    struct vec servers;
    struct quota quotas[HTTP_USE_COUNT], strangers[HTTP_USE_COUNT];
    struct http_claim *waiting;
    struct deferred serve;
    enum condition best;
    bool was_up;
    struct error failure; /* the latest */
};

static void serve_waiting(void *ctx);

static void serve_soon(struct http_pool *pool) {
    defer(&pool->serve, serve_waiting, pool);
}

/* Servers. */

static void close_idle(void *ctx);

static void set_condition(struct nomad_server *server, enum condition condition) {
    struct http_pool *pool = server->pool;
    server->condition = condition;
    server->probed_at_ms = loop_now_ms();
    pool->was_up |= condition != SERVER_DOWN;
    pool->best = SERVER_DOWN;
    VEC_EACH (struct nomad_server, each, &pool->servers)
        pool->best = MAX(pool->best, each->condition);
    int64_t used_count = 0;
    VEC_EACH (struct nomad_server, each, &pool->servers)
        used_count += each->condition == pool->best;
    for (enum http_use use = 0; use < HTTP_USE_COUNT; use++) {
        int64_t each = pool->config->http_max_conns * uses[use].percent / 100;
        pool->quotas[use].capacity = MAX(each, 2) * used_count;
        pool->strangers[use].capacity = MAX(pool->quotas[use].capacity / 2, 2);
    }
    serve_soon(pool);
}

static void set_down(struct nomad_server *server, const char *cause) {
    struct http_pool *pool = server->pool;
    error_set(&pool->failure, ERR_UNAVAILABLE, "%s: %s", server->host, cause);
    if (server->condition != SERVER_DOWN || !server->probed_at_ms)
        log_info("Nomad's HTTP API cannot be reached at %s", pool->failure.message);
    while (server->idle)
        close_idle(server->idle);
    set_condition(server, SERVER_DOWN);
}

static void on_probed(void *ctx, const struct http_response *response,
                      const struct error *failure) {
    struct nomad_server *server = ctx;
    server->probe = NULL;
    if (failure) {
        set_down(server, failure->message);
        return;
    }
    channel_close(response->upgraded);
    struct span body = response->body;
    json_auto_t *leader = json_loadb((const char *)body.data, body.len, JSON_DECODE_ANY, NULL);
    AUTO_FREE char *cause = xasprintf("it answers with status %d, not as Nomad", response->status);
    if (response->status == HTTP_STATUS_TOO_MANY_REQUESTS)
        set_condition(server, MAX(server->condition, SERVER_LEADERLESS));
    else if (response->status == HTTP_STATUS_OK && json_is_string(leader))
        set_condition(server, json_string_length(leader) ? SERVER_SOUND : SERVER_LEADERLESS);
    else
        set_down(server,
                 response->status == HTTP_STATUS_LOOP_DETECTED ? "that is orch's address" : cause);
}

/* No caller's token goes to an address before it has answered as Nomad does. */
static void probe(struct nomad_server *server, uint64_t pause_ms) {
    if (server->probe || (server->probed_at_ms && loop_now_ms() - server->probed_at_ms < pause_ms))
        return;
    struct http_fetch_request request = {server->address,           server->tls,
                                         server->pool->server_name, "GET",
                                         "/v1/status/leader?stale", .timeout_ms = OPEN_TIMEOUT_MS,
                                         .body_limit = 64 * KIB};
    string_map_set(&request.headers, "Via", "1.1 " GATEWAY_VIA_NAME);
    server->probe = http_fetch(&request, on_probed, server);
    string_map_clear(&request.headers);
}

static void probe_the_rest(struct http_pool *pool, uint64_t pause_ms) {
    VEC_EACH (struct nomad_server, server, &pool->servers)
        if (server->condition != SERVER_SOUND)
            probe(server, pause_ms);
}

bool http_pool_is_up(struct http_pool *pool) {
    probe_the_rest(pool, PROBE_AGAIN_MS);
    return pool->best != SERVER_DOWN;
}

/* Links. */

static void link_free(struct pooled_link *link) {
    timer_stop(&link->timeout);
    channel_close(link->channel);
    free_later(link);
}

static void close_idle(void *ctx) {
    struct pooled_link *link = ctx;
    DL_DELETE(link->server->idle, link);
    link_free(link);
}

static size_t on_idle_data(void *ctx, struct span data) {
    close_idle(ctx);
    return data.len;
}

static void on_idle_end(void *ctx, const struct error *err) {
    close_idle(ctx);
}

static void give_back(struct http_claim *claim, bool is_reusable) {
    static const struct channel_events events = {.on_data = on_idle_data, .on_end = on_idle_end};
    struct pooled_link *link = TAKE(claim->link);
    charge_release(&claim->charge);
    charge_release(&claim->strangers_charge);
    link->claim = NULL;
    link->server->busy_count--;
    serve_soon(claim->pool);
    if (!is_reusable) {
        link_free(link);
        return;
    }
    DL_PREPEND(link->server->idle, link);
    channel_listen(link->channel, &events, link);
    timer_start_roughly(&link->timeout, IDLE_MS, close_idle, link);
}

/* A server that hangs, or has lost its leader, still takes connections. */
static void on_slow_call(void *ctx) {
    probe(((struct pooled_link *)ctx)->server, PROBE_AGAIN_MS);
}

static void hand_over(void *ctx) {
    struct pooled_link *link = ctx;
    timer_stop(&link->timeout);
    if (link->claim->use == HTTP_USE_BRIEF)
        timer_start(&link->timeout, SLOW_CALL_MS, on_slow_call, link);
    timer_stop(&link->claim->patience);
    link->claim->done(link->claim->ctx, link->channel, NULL);
}

static void on_dial_failed(void *ctx, const struct error *err) {
    struct pooled_link *link = ctx;
    struct http_claim *claim = link->claim;
    set_down(link->server, err ? err->message : "the connection was closed");
    give_back(claim, false);
    DL_PREPEND(claim->pool->waiting, claim);
}

static void on_dial_timeout(void *ctx) {
    on_dial_failed(ctx, &(struct error){ERR_UNAVAILABLE, "no answer in time"});
}

static void on_open(void *ctx) {
    link_probe_when_idle(((struct pooled_link *)ctx)->channel, SILENCE_MS);
    hand_over(ctx);
}

static struct pooled_link *dial(struct nomad_server *server) {
    /* Nothing is read before on_open. */
    static const struct channel_events events = {.on_end = on_dial_failed, .on_open = on_open};
    struct pooled_link *link = NEW(struct pooled_link);
    link->server = server;
    link->channel = link_dial(&server->address,
                              &(struct link_options){server->tls, server->pool->server_name,
                                                     .connect_timeout_ms = TCP_CONNECT_TIMEOUT_MS});
    channel_listen(link->channel, &events, link);
    timer_start(&link->timeout, OPEN_TIMEOUT_MS, on_dial_timeout, link);
    return link;
}

/* Claims. */

static const char *name_in_quota(const struct account *account) {
    return account->is_stranger ? STRANGERS : account->name;
}

static int check_room(const struct http_claim *claim, struct error *err) {
    const struct http_pool *pool = claim->pool;
    const struct account *account = &claim->account;
    enum http_use use = claim->use;
    if (quota_check(&pool->quotas[use], name_in_quota(account), 1, err) == 0 &&
        (!account->is_stranger || quota_check(&pool->strangers[use], account->name, 1, err) == 0))
        return 0;
    return error_wrap(err, "see http_max_conns_per_client in Nomad's limits and in remote_region");
}

static void grant(struct http_claim *claim, struct nomad_server *server) {
    struct http_pool *pool = claim->pool;
    DL_DELETE(pool->waiting, claim);
    claim->prev = NULL;
    charge_set(&claim->charge, &pool->quotas[claim->use], name_in_quota(&claim->account), 1);
    if (claim->account.is_stranger)
        charge_set(&claim->strangers_charge, &pool->strangers[claim->use], claim->account.name, 1);
    server->busy_count++;
    claim->host = server->host;
    claim->is_reused = server->idle;
    struct pooled_link *link = claim->link = server->idle ?: dial(server);
    link->claim = claim;
    if (claim->is_reused) {
        DL_DELETE(server->idle, link);
        hand_over(link);
    }
}

static void refuse(struct http_claim *claim, const struct error *err) {
    http_claim_release(claim, false);
    claim->done(claim->ctx, NULL, err);
}

static void explain_absence(const struct http_pool *pool, struct error *err) {
    const struct remote_region *config = pool->config;
    if (!config->passes_http)
        error_set(err, ERR_UNSUPPORTED,
                  "orch does not pass this route on, since remote_region \"%s\" has http = false "
                  "and no http_servers: call Nomad itself",
                  config->name);
    else if (pool->was_up || config->http_servers.count)
        error_set(err, ERR_UNAVAILABLE, "none of Nomad's http_servers can be reached: %s",
                  pool->failure.message);
    else
        error_set(err, ERR_UNSUPPORTED,
                  "orch cannot pass this route on without Nomad's HTTP API (%s): set http_servers "
                  "in remote_region \"%s\", or -nomad-http",
                  pool->failure.message, config->name);
}

int http_pool_check(struct http_pool *pool, struct error *err) {
    if (http_pool_is_up(pool) || !pool->config->http_servers.count)
        return 0;
    explain_absence(pool, err);
    return -1;
}

/* A claim's callback releases no other claim. */
static void serve_waiting(void *ctx) {
    struct http_pool *pool = ctx;
    struct error err;
    for (struct http_claim *claim = pool->waiting, *next; claim; claim = next) {
        struct nomad_server *least_busy = NULL;
        bool is_probing = false;
        next = claim->next;
        VEC_EACH (struct nomad_server, server, &pool->servers) {
            is_probing |= server->probe != NULL;
            if (server->condition != SERVER_DOWN && server->condition == pool->best &&
                (!least_busy || server->busy_count < least_busy->busy_count))
                least_busy = server;
        }
        if (least_busy && check_room(claim, &err) == 0) {
            grant(claim, least_busy);
        } else if (least_busy && claim->use != HTTP_USE_BRIEF) {
            refuse(claim, &err);
        } else if (!least_busy && !is_probing) {
            explain_absence(pool, &err);
            refuse(claim, &err);
        }
    }
}

static void on_out_of_patience(void *ctx) {
    struct http_claim *claim = ctx;
    struct error err;
    if (check_room(claim, &err) == 0)
        explain_absence(claim->pool, &err);
    refuse(claim, &err);
}

void http_claim_start(struct http_claim *claim, struct http_pool *pool) {
    claim->pool = pool;
    DL_APPEND(pool->waiting, claim);
    timer_start(&claim->patience, PATIENCE_MS, on_out_of_patience, claim);
    if (!http_pool_is_up(pool)) /* Nomad may have started a moment ago */
        probe_the_rest(pool, 0);
    serve_soon(pool);
}

void http_claim_release(struct http_claim *claim, bool is_reusable) {
    timer_stop(&claim->patience);
    if (claim->prev)
        DL_DELETE(claim->pool->waiting, claim);
    claim->prev = NULL;
    if (claim->link)
        give_back(claim, is_reusable);
}

static void add_server(struct http_pool *pool, const char *text, bool is_rpc_address,
                       SSL_CTX *tls) {
    struct nomad_server *server = NEW(struct nomad_server);
    struct error checked_earlier;
    *server = (struct nomad_server){pool, .tls = text_after(text, "http://") ? NULL : tls};
    if (address_parse(http_server_authority(text), HTTP_PORT, &server->address, &checked_earlier) <
        0)
        abort();
    if (is_rpc_address)
        server->address.port = HTTP_PORT;
    server->host = address_format(&server->address);
    VEC_EACH (struct nomad_server, other, &pool->servers) {
        if (text_equal(other->host, server->host)) {
            free(server->host);
            free(server);
            return;
        }
    }
    vec_push(&pool->servers, server);
}

struct http_pool *http_pool_new(const struct remote_region *config,
                                const struct rpc_destination *servers) {
    struct http_pool *pool = NEW(struct http_pool);
    pool->config = config;
    error_set(&pool->failure, ERR_UNAVAILABLE, "no answer yet");
    pool->server_name = *config->tls_server_name ? xstrdup(config->tls_server_name)
                                                 : xasprintf("server.%s.nomad", config->name);
    for (enum http_use use = 0; use < HTTP_USE_COUNT; use++)
        pool->quotas[use].resource = pool->strangers[use].resource = uses[use].resource;
    bool is_set = config->http_servers.count;
    if (config->passes_http)
        VEC_EACH (char, text, is_set ? &config->http_servers : &config->servers)
            add_server(pool, text, !is_set, servers->tls);
    http_pool_is_up(pool);
    return pool;
}

void http_pool_free(struct http_pool *pool) {
    VEC_EACH (struct nomad_server, server, &pool->servers) {
        if (server->probe)
            http_fetch_cancel(server->probe);
        while (server->idle)
            close_idle(server->idle);
        free(server->host);
        free(server);
    }
    vec_clear(&pool->servers);
    defer_cancel(&pool->serve);
    free(pool->server_name);
    free(pool);
}
