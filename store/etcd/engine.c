#include "store/store.h"

#include <openssl/ssl.h>

#include "base/text.h"
#include "store/etcd/private.h"

#define DEFAULT_PORT 2379
#define DEFAULT_PREFIX "orch/"
#define MAX_PREFIX_BYTES 64 /* store_op_size allows for this */

const struct grpc_method etcd_range_method = {"/etcdserverpb.KV/Range",
                                              &etcd__range_reply__descriptor};
const struct grpc_method etcd_txn_method = {"/etcdserverpb.KV/Txn", &etcd__txn_reply__descriptor};

static struct etcd_store *etcd_of(const struct store *store) {
    return CONTAINER_OF(store, struct etcd_store, store);
}

char *etcd_key(const struct etcd_store *store, const char *key) {
    return xasprintf("%s%s", store->prefix, key);
}

static void destroy(struct etcd_store *store) {
    etcd_client_stop(store);
    defer_cancel(&store->step);
    SSL_CTX_free(store->tls);
    free(store->endpoints);
    free(store->prefix);
    free(store->prefix_end);
    free_later(store);
    store->closed(store->closed_ctx);
}

static void on_revoked(void *ctx, const void *reply, const struct grpc_status *status) {
    destroy(ctx); /* if revoking failed, the lease expires by itself */
}

static void step(void *ctx) {
    struct etcd_store *store = ctx;
    etcd_writes_send(store);
    if (!store->closed || store->writes.count)
        return;
    if (!store->client.usable || !store->lease.id) {
        destroy(store);
        return;
    }
    etcd_lease_revoke(store, on_revoked);
    etcd_client_stop(store);
    defer_cancel(&store->step);
}

void etcd_wake(struct etcd_store *store) {
    defer(&store->step, step, store);
}

static int parse_endpoint(const char *url, struct etcd_endpoint *endpoint, struct error *err) {
    const char *secure = text_after(url, "https://");
    const char *rest = secure ? secure : text_after(url, "http://");
    AUTO_FREE char *address =
        rest ? xstrndup(rest, strlen(rest) - text_ends_with(rest, "/")) : NULL;
    *endpoint = (struct etcd_endpoint){url, .tls = secure};
    /* The URL is not quoted, as it may hold a password. */
    if (!address || address_parse(address, DEFAULT_PORT, &endpoint->address, err) < 0)
        return error_set(err, ERR_INVALID, "an endpoint is not a URL like https://host:2379");
    return 0;
}

static int configure(struct etcd_store *store, const struct etcd_config *config,
                     struct error *err) {
    const char *prefix = *config->prefix ? config->prefix : DEFAULT_PREFIX;
    if (strlen(prefix) > MAX_PREFIX_BYTES)
        return error_set(err, ERR_INVALID, "the prefix is longer than %d bytes", MAX_PREFIX_BYTES);
    int stem = (int)strlen(prefix) - text_ends_with(prefix, "/");
    store->prefix = xasprintf("%.*s/", stem, prefix);
    store->prefix_end = xasprintf("%.*s%c", stem, prefix, '/' + 1);

    if (!config->endpoints.count)
        return error_set(err, ERR_INVALID, "there is no endpoint");
    store->endpoints = xcalloc(config->endpoints.count, sizeof(*store->endpoints));
    VEC_EACH (char, url, &config->endpoints) {
        struct etcd_endpoint *endpoint = &store->endpoints[store->endpoint_count++];
        if (parse_endpoint(url, endpoint, err) < 0)
            return -1;
        if (endpoint->tls && !store->tls)
            store->tls = tls_context_new(&config->tls, TLS_DIAL, err);
        if (endpoint->tls && !store->tls)
            return -1;
    }
    return 0;
}

static void report_bad_settings(void *ctx) {
    struct etcd_store *store = ctx;
    error_wrap(&store->client.problem, "store \"etcd\"");
    store->events->on_open_failed(store->ctx, &store->client.problem);
}

static int commit(struct store *store, struct store_write *write, struct error *err) {
    return etcd_writes_add(etcd_of(store), write, err);
}

static void start_closing(struct store *base, callback_fn *done, void *ctx) {
    struct etcd_store *store = etcd_of(base);
    store->closed = done;
    store->closed_ctx = ctx;
    etcd_feed_stop(store);
    if (!store->client.usable)
        etcd_client_stop(store);
    defer_cancel(&store->step); /* it may be report_bad_settings */
    etcd_wake(store);
}

static uint64_t staleness_ms(const struct store *store) {
    return etcd_client_staleness_ms(etcd_of(store));
}

static bool is_full(const struct store *store) {
    return etcd_of(store)->quota.is_reached;
}

struct store *etcd_store_open(const struct etcd_config *config, const struct store_events *events,
                              void *ctx) {
    static const struct store_engine engine = {commit, start_closing, staleness_ms, is_full};
    struct etcd_store *store = NEW(struct etcd_store);
    *store = (struct etcd_store){{&engine}, events, .ctx = ctx};
    if (configure(store, config, &store->client.problem) < 0)
        defer(&store->step, report_bad_settings, store);
    else
        etcd_client_start(store);
    return &store->store;
}
