#include "rpc/pool.h"

#include <utlist.h>

#include "base/log.h"
#include "base/tree.h"
#include "rpc/wire.h"

/* A call on a link that has gone silent must fail within 10 s. */
#define SILENCE_MS 7500
#define GREETING_TIMEOUT_MS 5000

struct rpc_pool {
    struct tree links; /* by link_key */
    struct rpc_connect *waiting;
};

struct pooled {
    struct rpc_pool *pool;
    char *key, *region, *address;
    struct rpc_peer *peer;
    struct rpc_call *greeting;
    bool is_up;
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

static void on_check(void *ctx) {
    struct rpc_connect *connect = ctx;
    struct rpc_peer *open = NULL;
    VEC_EACH (struct pooled, link, &connect->candidates)
        if (!open && link->is_up)
            open = link->peer;
    if (!open && connect->candidates.count)
        return;
    rpc_connect_cancel(connect);
    connect->done(connect->ctx, open, open ? NULL : &connect->failure);
}

static void mark_up(struct pooled *link) {
    link->is_up = true;
    for (struct rpc_connect *connect = link->pool->waiting; connect; connect = connect->next)
        defer(&connect->check, on_check, connect);
}

static void on_greeted(void *ctx, json_t *reply, const struct error *err) {
    struct pooled *link = ctx;
    link->greeting = NULL;
    if (err)
        rpc_peer_fail(link->peer, ERR_UNAVAILABLE, err->message);
    else
        mark_up(link);
}

/* The kernel accepts connections for a hung server. Without a TLS handshake, only a call tells. */
static void on_open(void *ctx, struct rpc_peer *peer) {
    struct pooled *link = ctx;
    json_auto_t *args = json_object();
    if (peer->options.tls)
        mark_up(link);
    else
        link->greeting = rpc_call(peer, "Status.Ping", args, GREETING_TIMEOUT_MS, on_greeted, link);
}

static void pooled_free(void *value) {
    struct pooled *link = value;
    rpc_call_cancel(link->greeting);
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
    link->peer =
        rpc_peer_dial(&address, &(struct rpc_peer_options){.tls = destination->tls,
                                                           .region = link->region,
                                                           .silence_ms = SILENCE_MS,
                                                           .is_nomad = destination->is_nomad,
                                                           .events = &events,
                                                           .ctx = link});
    tree_put(&pool->links, link->key, link);
    return link;
}

struct rpc_peer *rpc_pool_open_link(const struct rpc_pool *pool,
                                    const struct rpc_destination *destination) {
    VEC_EACH (char, address, destination->addresses) {
        const struct pooled *link = find_link(pool, destination, address);
        if (link && link->is_up)
            return link->peer;
    }
    return NULL;
}

struct rpc_connect *rpc_pool_connect(struct rpc_pool *pool,
                                     const struct rpc_destination *destination,
                                     rpc_connected_fn *done, void *ctx) {
    struct rpc_connect *connect = NEW(struct rpc_connect);
    *connect = (struct rpc_connect){pool, .done = done, .ctx = ctx};
    error_set(&connect->failure, ERR_UNAVAILABLE, "no server is known");
    bool must_dial = !rpc_pool_open_link(pool, destination);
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
    struct rpc_call *call;
    char *method;
    json_t *args;
    uint64_t timeout_ms;
    rpc_done_fn *done;
    void *ctx;
};

void rpc_pool_call_cancel(struct rpc_pool_call *errand) {
    if (!errand)
        return;
    rpc_connect_cancel(errand->connect);
    rpc_call_cancel(errand->call);
    json_decref(errand->args);
    free(errand->method);
    free_later(errand);
}

static void on_errand_done(void *ctx, json_t *reply, const struct error *err) {
    struct rpc_pool_call *errand = ctx;
    errand->call = NULL;
    rpc_pool_call_cancel(errand);
    errand->done(errand->ctx, reply, err);
}

static void on_errand_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct rpc_pool_call *errand = ctx;
    errand->connect = NULL;
    if (err)
        on_errand_done(errand, NULL, err);
    else
        errand->call = rpc_call(peer, errand->method, errand->args, errand->timeout_ms,
                                on_errand_done, errand);
}

struct rpc_pool_call *rpc_pool_call(struct rpc_pool *pool,
                                    const struct rpc_destination *destination, const char *method,
                                    json_t *args, uint64_t timeout_ms, rpc_done_fn *done,
                                    void *ctx) {
    struct rpc_pool_call *errand = NEW(struct rpc_pool_call);
    *errand = (struct rpc_pool_call){.method = xstrdup(method),
                                     .args = json_incref(args),
                                     .timeout_ms = timeout_ms,
                                     .done = done,
                                     .ctx = ctx};
    errand->connect = rpc_pool_connect(pool, destination, on_errand_connected, errand);
    return errand;
}
