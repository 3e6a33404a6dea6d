/* An idle watch looks the same on a healthy member as on a frozen one. So the member is probed all
 * the time, with a read of the format that only a quorum can answer. */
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
    return store->endpoints[store->contact.endpoint].url;
}

uint64_t etcd_contact_staleness_ms(const struct etcd_store *store) {
    uint64_t unproven_ms = loop_now_ms() - store->contact.proven_ms;
    return unproven_ms > STALE_AFTER_MS ? unproven_ms : 0;
}

void etcd_contact_note_progress(struct etcd_store *store) {
    struct etcd_contact *contact = &store->contact;
    if (!contact->goal || store->feed.applied < contact->goal)
        return;
    contact->in_step = true;
    contact->proven_ms = contact->goal_ms;
    contact->goal = 0;
}

void etcd_contact_note_gap(struct etcd_store *store) {
    store->contact.in_step = false;
}

/* A watch that has caught up is trusted while its member answers. To prove each revision would
 * take a write for every probe, on an etcd that others write to. */
static void note_revision(struct etcd_store *store, int64_t revision) {
    struct etcd_contact *contact = &store->contact;
    if (contact->in_step && !etcd_contact_staleness_ms(store)) {
        contact->proven_ms = contact->probe_sent_ms;
        return;
    }
    contact->in_step = false;
    if (!contact->goal) {
        contact->goal = revision;
        contact->goal_ms = contact->probe_sent_ms;
    }
    etcd_feed_reach(store, contact->goal);
    etcd_contact_note_progress(store);
}

void etcd_contact_stop(struct etcd_store *store) {
    struct etcd_contact *contact = &store->contact;
    etcd_feed_stop(store);
    etcd_lease_stop(store);
    timer_stop(&contact->next);
    grpc_call_cancel(TAKE(contact->probe));
    grpc_connection_close(TAKE(contact->connection));
    contact->generation++;
    contact->usable = contact->in_step = false;
    contact->goal = 0;
}

static void on_retry(void *ctx) {
    etcd_contact_start(ctx);
}

void etcd_contact_fail(struct etcd_store *store, const char *reason) {
    struct etcd_contact *contact = &store->contact;
    error_set(&contact->problem, ERR_UNAVAILABLE, "etcd is unavailable: %s: %s", current_url(store),
              reason);
    size_t rounds = contact->failures++ / store->endpoint_count;
    etcd_contact_stop(store);
    etcd_wake(store);
    if (store->closed)
        return;
    if (!rounds || loop_now_ms() - contact->logged_ms >= LOG_EVERY_MS) {
        log_warn("%s; trying again", contact->problem.message);
        contact->logged_ms = loop_now_ms();
    }
    contact->endpoint = (contact->endpoint + 1) % store->endpoint_count;
    uint64_t delay_ms = MIN((rounds + 1) * RETRY_STEP_MS, MAX_RETRY_MS);
    timer_start(&contact->next, random_jitter(delay_ms), on_retry, store);
}

/* For what only an operator can judge. To follow an etcd that has lost its data would stop every
 * task and forget every token. */
static void give_up(struct etcd_store *store, const char *reason) {
    struct etcd_contact *contact = &store->contact;
    error_set(&contact->problem, ERR_UNAVAILABLE, "etcd at %s: %s", current_url(store), reason);
    etcd_contact_stop(store);
    etcd_wake(store);
    if (store->feed.applied)
        log_error("%s", contact->problem.message);
    else if (!store->closed)
        store->events->on_open_failed(store->ctx, &contact->problem);
}

static void probe(void *ctx);

static void on_format_written(void *ctx, const void *reply, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    store->contact.probe = NULL;
    if (reply)
        probe(store);
    else
        etcd_contact_fail(store, status->message);
}

static void carry_on(struct etcd_store *store, const Etcd__Header *header) {
    struct etcd_contact *contact = &store->contact;
    contact->cluster_id = header->cluster_id;
    timer_start(&contact->next, PROBE_EVERY_MS, probe, store);
    if (!contact->usable) {
        contact->usable = true;
        log_info("using etcd at %s", current_url(store));
        etcd_feed_start(store);
        etcd_wake(store);
    } else {
        contact->failures = 0; /* not at once, or a member that fails each watch is never spared */
    }
    etcd_lease_renew(store);
    note_revision(store, header->revision);
}

static void on_probed(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    struct etcd_contact *contact = &store->contact;
    const Etcd__RangeReply *reply = message;
    contact->probe = NULL;
    if (!reply || !reply->header) {
        etcd_contact_fail(store, reply ? "its reply has no header" : status->message);
    } else if (store->feed.applied && reply->header->cluster_id != contact->cluster_id) {
        etcd_contact_fail(store, "it belongs to another etcd cluster than the one in use");
    } else if (reply->header->revision < contact->applied_before_probe ||
               (store->feed.applied && !reply->n_pairs)) {
        give_up(store, "its data was erased or restored; restart this server to use it as it is");
    } else if (!reply->n_pairs) {
        contact->probe = etcd_put_own(store, FORMAT_KEY, FORMAT, true, on_format_written);
    } else if (!text_equal(reply->pairs[0]->value, FORMAT)) {
        AUTO_FREE char *reason =
            xasprintf("%s" FORMAT_KEY " was written by a newer orch in format %.20s; this one "
                      "reads format %s. Run the release that wrote it, or a later one",
                      store->prefix, reply->pairs[0]->value, FORMAT);
        give_up(store, reason);
    } else {
        carry_on(store, reply->header);
    }
}

static void probe(void *ctx) {
    struct etcd_store *store = ctx;
    struct etcd_contact *contact = &store->contact;
    AUTO_FREE char *key = etcd_key(store, FORMAT_KEY);
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = key;
    contact->probe_sent_ms = loop_now_ms();
    contact->applied_before_probe = store->feed.applied;
    contact->probe = grpc_call(contact->connection, &etcd_range_method, &range.base,
                               READ_TIMEOUT_MS, on_probed, store);
}

static void on_lost(void *ctx, const struct error *err) {
    etcd_contact_fail(ctx, err->message);
}

void etcd_contact_start(struct etcd_store *store) {
    /* Makes a member without a leader refuse calls and end watches. */
    static const char *const metadata[] = {"hasleader", "true", NULL};
    const struct etcd_endpoint *endpoint = &store->endpoints[store->contact.endpoint];
    store->contact.connection =
        grpc_dial(&endpoint->address, endpoint->tls ? store->tls : NULL,
                  &(struct grpc_client_options){MAX_MESSAGE_BYTES, metadata, on_lost, store});
    probe(store);
}
