#include "rpc/pool.h"

#include <utlist.h>

#include "base/log.h"
#include "base/tree.h"
#include "rpc/wire.h"

/* A call on a link that has gone silent must fail within 10 s. */
#define SILENCE_MS 7500
#define STATUS_TIMEOUT_MS 5000
#define LEADER_POLL_MS 1000

struct rpc_pool {
    struct tree links; /* by link_key */
    struct rpc_connect *waiting;
};

enum link_state {
    LINK_DIALLING,
    LINK_LEADERLESS, /* to a Nomad server that knows of no leader: the last resort */
    LINK_READY,
};

struct pooled {
    struct rpc_pool *pool;
    char *key, *region, *address;
    struct rpc_peer *peer;
    enum link_state state;
    struct rpc_call *status_call;
    struct timer leader_poll;
};

struct rpc_connect {
    struct rpc_pool *pool;
    struct rpc_connect *prev, *next;
    struct vec candidates; /* pooled links that are up, or being dialled */
    struct error failure;  /* of the last one that dropped out */
    struct deferred check;
    rpc_connected_fn *done;
    void *ctx;
};

void rpc_connect_cancel(struct rpc_connect *connect) {
    if (!connect)
        return;
    DL_DELETE(connect->pool->waiting, connect);
    defer_cancel(&connect->check);
    vec_clear(&connect->candidates);
    free_later(connect);
}

static struct rpc_peer *candidate_in(const struct rpc_connect *connect, enum link_state state) {
    VEC_EACH (struct pooled, link, &connect->candidates)
        if (link->state == state)
            return link->peer;
    return NULL;
}

static void on_check(void *ctx) {
    struct rpc_connect *connect = ctx;
    struct rpc_peer *open = candidate_in(connect, LINK_READY);
    if (!open && candidate_in(connect, LINK_DIALLING))
        return;
    if (!open)
        open = candidate_in(connect, LINK_LEADERLESS);
    rpc_connect_cancel(connect);
    connect->done(connect->ctx, open, open ? NULL : &connect->failure);
}

static void move(struct pooled *link, enum link_state state) {
    link->state = state;
    for (struct rpc_connect *connect = link->pool->waiting; connect; connect = connect->next)
        defer(&connect->check, on_check, connect);
}

static void on_pinged(void *ctx, json_t *reply, const struct error *err) {
    struct pooled *link = ctx;
    link->status_call = NULL;
    if (err)
        rpc_peer_fail(link->peer, ERR_UNAVAILABLE, err->message);
    else
        move(link, LINK_READY);
}

static void poll_leader(void *ctx);

static void on_leader_known(void *ctx, json_t *reply, const struct error *err) {
    struct pooled *link = ctx;
    link->status_call = NULL;
    if (err && err->code == ERR_UNKNOWN_OUTCOME && link->state == LINK_DIALLING) {
        rpc_peer_fail(link->peer, ERR_UNAVAILABLE, err->message);
        return;
    }
    move(link, json_string_length(reply) ? LINK_READY : LINK_LEADERLESS);
    timer_start_roughly(&link->leader_poll, LEADER_POLL_MS, poll_leader, link);
}

/* With AllowStale the server answers by itself, and does not wait for an election. */
static void poll_leader(void *ctx) {
    struct pooled *link = ctx;
    json_auto_t *args = json_pack("{ss sb}", "Region", link->region, "AllowStale", true);
    link->status_call =
        rpc_call(link->peer, "Status.Leader", args, STATUS_TIMEOUT_MS, on_leader_known, link);
}

/* The kernel accepts connections for a hung server. Without a TLS handshake, only a call tells. */
static void on_open(void *ctx, struct rpc_peer *peer) {
    struct pooled *link = ctx;
    json_auto_t *args = json_object();
    if (peer->options.is_nomad)
        poll_leader(link);
    else if (peer->options.tls)
        move(link, LINK_READY);
    else
        link->status_call = rpc_call(peer, "Status.Ping", args, STATUS_TIMEOUT_MS, on_pinged, link);
}

static void stop_asking_status(struct pooled *link) {
    rpc_call_cancel(TAKE(link->status_call));
    timer_stop(&link->leader_poll);
}

static void pooled_free(void *value) {
    struct pooled *link = value;
    stop_asking_status(link);
    rpc_peer_close(link->peer);
    free_later(link->region);
    free(link->address);
    free(link->key);
    free(link);
}

/* Takes the link out of the pool, and from those who wait for it. */
static void withdraw(struct pooled *link, const struct error *err) {
    log_at(err->code == ERR_UNAVAILABLE ? LOG_DEBUG : LOG_WARN, "no link to server %s: %s",
           link->address, err->message);
    for (struct rpc_connect *connect = link->pool->waiting; connect; connect = connect->next) {
        size_t before = connect->candidates.count;
        vec_remove(&connect->candidates, link);
        if (connect->candidates.count == before)
            continue;
        error_set(&connect->failure, ERR_UNAVAILABLE, "%s: %s", link->address, err->message);
        defer(&connect->check, on_check, connect);
    }
    tree_remove(&link->pool->links, link->key);
}

static void on_closed(void *ctx, struct rpc_peer *peer, const struct error *err) {
    withdraw(ctx, err);
    pooled_free(ctx);
}

/* The pool still owns the link, under a key that no destination has. The next call dials anew. */
static void on_stalled(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct pooled *link = ctx;
    stop_asking_status(link);
    withdraw(link, err);
    free(link->key);
    link->key = xasprintf("%p", ctx);
    tree_put(&link->pool->links, link->key, link);
}

static char *link_key(const struct rpc_destination *destination, const char *address) {
    return xasprintf("%s %s", destination->region, address);
}

static struct pooled *find_link(const struct rpc_pool *pool,
                                const struct rpc_destination *destination, const char *address) {
    AUTO_FREE char *key = link_key(destination, address);
    return tree_get(&pool->links, key);
}

static struct pooled *dial(struct rpc_pool *pool, const struct rpc_destination *destination,
                           const char *text, struct error *err) {
    static const struct rpc_peer_events events = {
        .on_open = on_open, .on_closed = on_closed, .on_stalled = on_stalled};
    struct address address;
    if (address_parse(text, RPC_PORT, &address, err) < 0)
        return NULL;
    struct pooled *link = NEW(struct pooled);
    *link = (struct pooled){pool, link_key(destination, text), xstrdup(destination->region),
                            .address = xstrdup(text)};
    link->peer = rpc_peer_dial(
        &address, &(struct rpc_peer_options){.tls = destination->tls,
                                             .region = link->region,
                                             .server_name = destination->tls_server_name,
                                             .silence_ms = SILENCE_MS,
                                             .is_nomad = destination->is_nomad,
                                             .events = &events,
                                             .ctx = link});
    tree_put(&pool->links, link->key, link);
    return link;
}

static struct rpc_peer *link_in(const struct rpc_pool *pool,
                                const struct rpc_destination *destination, enum link_state state) {
    VEC_EACH (char, address, destination->addresses) {
        const struct pooled *link = find_link(pool, destination, address);
        if (link && link->state == state)
            return link->peer;
    }
    return NULL;
}

struct rpc_peer *rpc_pool_open_link(const struct rpc_pool *pool,
                                    const struct rpc_destination *destination) {
    return link_in(pool, destination, LINK_READY) ?: link_in(pool, destination, LINK_LEADERLESS);
}

bool rpc_pool_is_ready(const struct rpc_pool *pool, const struct rpc_destination *destination) {
    return link_in(pool, destination, LINK_READY);
}

struct rpc_connect *rpc_pool_connect(struct rpc_pool *pool,
                                     const struct rpc_destination *destination,
                                     rpc_connected_fn *done, void *ctx) {
    struct rpc_connect *connect = NEW(struct rpc_connect);
    *connect = (struct rpc_connect){pool, .done = done, .ctx = ctx};
    error_set(&connect->failure, ERR_UNAVAILABLE, "no server is known");
    bool must_dial = !rpc_pool_is_ready(pool, destination);
    VEC_EACH (char, address, destination->addresses) {
        struct pooled *link = find_link(pool, destination, address);
        if (!link && must_dial)
            link = dial(pool, destination, address, &connect->failure);
        vec_remove(&connect->candidates, link); /* an address may be listed twice */
        if (link)
            vec_push(&connect->candidates, link);
    }
    DL_APPEND(pool->waiting, connect);
    defer(&connect->check, on_check, connect);
    return connect;
}

struct rpc_pool *rpc_pool_new(void) {
    return NEW(struct rpc_pool);
}

void rpc_pool_free(struct rpc_pool *pool) {
    tree_clear(&pool->links, pooled_free);
    free(pool);
}

struct rpc_pool_call {
    struct rpc_connect *connect;
    struct rpc_call *sent;
    char *method;
    json_t *args;
    uint64_t timeout_ms;
    rpc_done_fn *done;
    void *ctx;
};

void rpc_pool_call_cancel(struct rpc_pool_call *call) {
    if (!call)
        return;
    rpc_connect_cancel(call->connect);
    rpc_call_cancel(call->sent);
    json_decref(call->args);
    free(call->method);
    free_later(call);
}

static void on_call_done(void *ctx, json_t *reply, const struct error *err) {
    struct rpc_pool_call *call = ctx;
    call->sent = NULL;
    rpc_pool_call_cancel(call);
    call->done(call->ctx, reply, err);
}

static void on_call_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct rpc_pool_call *call = ctx;
    call->connect = NULL;
    if (err)
        on_call_done(call, NULL, err);
    else
        call->sent = rpc_call(peer, call->method, call->args, call->timeout_ms, on_call_done, call);
}

struct rpc_pool_call *rpc_pool_call(struct rpc_pool *pool,
                                    const struct rpc_destination *destination, const char *method,
                                    json_t *args, uint64_t timeout_ms, rpc_done_fn *done,
                                    void *ctx) {
    struct rpc_pool_call *call = NEW(struct rpc_pool_call);
    *call = (struct rpc_pool_call){.method = xstrdup(method),
                                   .args = json_incref(args),
                                   .timeout_ms = timeout_ms,
                                   .done = done,
                                   .ctx = ctx};
    call->connect = rpc_pool_connect(pool, destination, on_call_connected, call);
    return call;
}
