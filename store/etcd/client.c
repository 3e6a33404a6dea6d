/* The connection to etcd, one member at a time. An idle watch looks the same on a healthy member as
 * on a frozen one, so the member is probed continually, with a read of the format key that only a
 * quorum can answer. */
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "store/etcd/private.h"

#define FORMAT "1"
#define PROBE_EVERY_MS 500
/* Long enough to give up on one member and reach the next. */
#define STALE_AFTER_MS 4000
#define RETRY_STEP_MS 100
#define MAX_RETRY_MS 1000
#define LOG_EVERY_MS 30000
#define MAX_MESSAGE_BYTES (32 * MIB)

static const char *current_url(const struct etcd_store *store) {
    return store->endpoints[store->client.endpoint].url;
}

uint64_t etcd_client_staleness_ms(const struct etcd_store *store) {
    uint64_t age_ms = loop_now_ms() - store->client.current_as_of_ms;
    return age_ms > STALE_AFTER_MS ? age_ms : 0;
}

void etcd_client_note_progress(struct etcd_store *store) {
    struct etcd_client *client = &store->client;
    if (!client->target_revision || store->feed.applied < client->target_revision)
        return;
    client->is_caught_up = true;
    client->current_as_of_ms = client->target_seen_ms;
    client->target_revision = 0;
}

void etcd_client_note_gap(struct etcd_store *store) {
    store->client.is_caught_up = false;
}

/* A watch that has caught up counts as current while its member answers probes. Confirming each
 * revision would take a barrier write per probe whenever other programs write to the same etcd. */
static void note_revision(struct etcd_store *store, int64_t revision) {
    struct etcd_client *client = &store->client;
    if (client->is_caught_up && !etcd_client_staleness_ms(store)) {
        client->current_as_of_ms = client->probe_sent_ms;
        return;
    }
    client->is_caught_up = false;
    if (!client->target_revision) {
        client->target_revision = revision;
        client->target_seen_ms = client->probe_sent_ms;
    }
    etcd_feed_reach(store, client->target_revision);
    etcd_client_note_progress(store);
}

void etcd_client_stop(struct etcd_store *store) {
    struct etcd_client *client = &store->client;
    etcd_feed_stop(store);
    etcd_lease_stop(store);
    timer_stop(&client->next);
    grpc_call_cancel(TAKE(client->probe));
    grpc_call_cancel(TAKE(store->quota.question));
    grpc_connection_close(TAKE(client->connection));
    client->generation++;
    client->usable = client->is_caught_up = false;
    client->target_revision = 0;
}

static void on_retry(void *ctx) {
    etcd_client_start(ctx);
}

void etcd_client_fail(struct etcd_store *store, const char *reason) {
    struct etcd_client *client = &store->client;
    error_set(&client->problem, ERR_UNAVAILABLE, "etcd is unavailable: %s: %s", current_url(store),
              reason);
    size_t rounds = client->failures++ / store->endpoint_count;
    etcd_client_stop(store);
    etcd_wake(store);
    if (store->closed)
        return;
    if (!rounds || loop_now_ms() - client->logged_ms >= LOG_EVERY_MS) {
        log_warn("%s; trying again", client->problem.message);
        client->logged_ms = loop_now_ms();
    }
    client->endpoint = (client->endpoint + 1) % store->endpoint_count;
    uint64_t delay_ms = MIN((rounds + 1) * RETRY_STEP_MS, MAX_RETRY_MS);
    timer_start(&client->next, random_jitter(delay_ms), on_retry, store);
}

/* For faults that need an operator. Following an etcd that has lost its data would stop every task
 * and forget every token. */
static void fail_permanently(struct etcd_store *store, const char *reason) {
    struct etcd_client *client = &store->client;
    error_set(&client->problem, ERR_UNAVAILABLE, "etcd at %s: %s", current_url(store), reason);
    etcd_client_stop(store);
    etcd_wake(store);
    if (store->feed.applied)
        log_error("%s", client->problem.message);
    else if (!store->closed)
        store->events->on_open_failed(store->ctx, &client->problem);
}

static void probe(void *ctx);

static void on_format_written(void *ctx, const void *reply, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    store->client.probe = NULL;
    if (reply)
        probe(store);
    else
        etcd_client_fail(store, status->message);
}

static void on_member_healthy(struct etcd_store *store, const Etcd__Header *header) {
    struct etcd_client *client = &store->client;
    client->cluster_id = header->cluster_id;
    timer_start(&client->next, PROBE_EVERY_MS, probe, store);
    if (!client->usable) {
        client->usable = true;
        log_info("using etcd at %s", current_url(store));
        etcd_feed_start(store);
        etcd_wake(store);
    } else {
        /* not on the first probe, or a member whose watches all fail would get no backoff */
        client->failures = 0;
    }
    etcd_lease_renew(store);
    etcd_quota_ask(store);
    note_revision(store, header->revision);
}

static void on_probed(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    struct etcd_client *client = &store->client;
    const Etcd__RangeReply *reply = message;
    client->probe = NULL;
    if (!reply || !reply->header) {
        etcd_client_fail(store, reply ? "its reply has no header" : status->message);
    } else if (store->feed.applied && reply->header->cluster_id != client->cluster_id) {
        etcd_client_fail(store, "it belongs to another etcd cluster than the one in use");
    } else if (reply->header->revision < client->applied_before_probe ||
               (store->feed.applied && !reply->n_pairs)) {
        fail_permanently(store,
                         "its data was erased or restored; restart this server to use it as it is");
    } else if (!reply->n_pairs) {
        client->probe = etcd_put_internal(store, FORMAT_KEY, FORMAT, 0, on_format_written);
    } else if (!text_equal(reply->pairs[0]->value, FORMAT)) {
        AUTO_FREE char *reason =
            xasprintf("%s" FORMAT_KEY " was written by a newer orch in format %.20s; this one "
                      "reads format %s. Run the release that wrote it, or a later one",
                      store->prefix, reply->pairs[0]->value, FORMAT);
        fail_permanently(store, reason);
    } else {
        on_member_healthy(store, reply->header);
    }
}

static void probe(void *ctx) {
    struct etcd_store *store = ctx;
    struct etcd_client *client = &store->client;
    AUTO_FREE char *key = etcd_key(store, FORMAT_KEY);
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = key;
    client->probe_sent_ms = loop_now_ms();
    client->applied_before_probe = store->feed.applied;
    client->probe = grpc_call(client->connection, &etcd_range_method, &range.base, READ_TIMEOUT_MS,
                              on_probed, store);
}

static void on_lost(void *ctx, const struct error *err) {
    etcd_client_fail(ctx, err->message);
}

void etcd_client_start(struct etcd_store *store) {
    /* Makes a member without a leader refuse calls and end watches. */
    static const char *const metadata[] = {"hasleader", "true", NULL};
    const struct etcd_endpoint *endpoint = &store->endpoints[store->client.endpoint];
    store->client.connection =
        grpc_dial(&endpoint->address, endpoint->tls ? store->tls : NULL,
                  &(struct grpc_client_options){MAX_MESSAGE_BYTES, metadata, on_lost, store});
    probe(store);
}
