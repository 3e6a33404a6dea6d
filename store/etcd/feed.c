/* Lists the prefix in pages, then watches it. Lists again when etcd has compacted what it missed.
 */
#include "base/log.h"
#include "base/text.h"
#include "store/etcd/private.h"

#define PAGE_KEYS 1024
#define PAGE_TIMEOUT_MS 30000
/* The watch usually reaches the revision by itself in this time. It also bounds the rate of
 * barriers. */
#define BARRIER_DELAY_MS 20

static void start_listing(struct etcd_store *store);

/* `value` is NULL for a deletion. */
static void collect(struct etcd_store *store, const Etcd__Pair *pair, const char *value) {
    const char *key = text_after(pair->key, store->prefix);
    if (key && *key != INTERNAL_KEY_START)
        vec_push(&store->feed.entries,
                 store_entry_new(key, value, pair->create_revision, pair->mod_revision));
}

/* Hands over the entries up to `revision`. The owner may close the store. */
static void deliver(struct etcd_store *store, int64_t revision, bool is_snapshot) {
    struct etcd_feed *feed = &store->feed;
    CLEANUP(store_entries_clear) struct vec whole = {0};
    struct vec rest = {0};
    VEC_EACH (struct store_entry, entry, &feed->entries)
        vec_push(entry->modify_revision <= revision ? &whole : &rest, entry);
    vec_clear(&feed->entries);
    feed->entries = rest;
    feed->applied = revision;
    etcd_client_note_progress(store);
    (is_snapshot ? store->events->on_snapshot : store->events->on_changes)(store->ctx, &whole,
                                                                           revision);
}

static void read_events(struct etcd_store *store, const Etcd__WatchReply *reply) {
    int64_t newest = 0;
    for (size_t i = 0; i < reply->n_events; i++) {
        const Etcd__Pair *pair = reply->events[i]->pair;
        if (!pair || pair->mod_revision <= store->feed.applied)
            continue;
        newest = pair->mod_revision;
        collect(store, pair, reply->events[i]->deleted ? NULL : pair->value);
    }
    /* A fragment may end inside a write. */
    int64_t complete = reply->fragment ? newest - 1 : newest;
    if (complete > store->feed.applied)
        deliver(store, complete, false);
}

static void on_watch_message(void *ctx, void *message) {
    struct etcd_store *store = ctx;
    const Etcd__WatchReply *reply = message;
    if (reply->compact_revision) {
        log_info("etcd has compacted the revisions since this server's last; reading all again");
        start_listing(store);
    } else if (reply->canceled) {
        AUTO_FREE char *reason = xasprintf("it cancelled the watch: %s", reply->cancel_reason);
        etcd_client_fail(store, reason);
    } else {
        read_events(store, reply);
    }
    grpc_message_free(message);
}

static void on_watch_ended(void *ctx, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    store->feed.watch = NULL;
    etcd_client_fail(store, status->code ? status->message : "it ended the watch");
}

static void start_watching(struct etcd_store *store, int64_t applied) {
    static const struct grpc_method method = {"/etcdserverpb.Watch/Watch",
                                              &etcd__watch_reply__descriptor};
    static const struct grpc_stream_events events = {on_watch_message, .on_end = on_watch_ended};
    Etcd__WatchCreate create = ETCD__WATCH_CREATE__INIT;
    create.key = store->prefix;
    create.range_end = store->prefix_end;
    /* Not `applied + 1`: etcd before 3.4.34 omits a deletion at the revision that it compacted. */
    create.start_revision = applied;
    create.fragment = true;
    Etcd__Watch request = ETCD__WATCH__INIT;
    request.create = &create;
    store->feed.watch = grpc_stream_open(store->client.connection, &method, 0, &events, store);
    grpc_stream_send(store->feed.watch, &request.base);
}

static void request_page(struct etcd_store *store, char *from);

static void on_page_failed(struct etcd_store *store, const struct grpc_status *status) {
    struct etcd_feed *feed = &store->feed;
    if (status->code == GRPC_RESOURCE_EXHAUSTED && feed->page_keys > 1) {
        feed->page_keys /= 4; /* etcd can limit a page by its keys, not by its bytes */
        start_listing(store);
    } else { /* this includes a compaction during the listing */
        etcd_client_fail(store, status->message);
    }
}

static void on_page(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    struct etcd_feed *feed = &store->feed;
    const Etcd__RangeReply *reply = message;
    feed->page = NULL;
    if (!reply || !reply->header) {
        on_page_failed(store, status);
        return;
    }
    if (!feed->listed_revision) /* later pages' headers have etcd's newest revision instead */
        feed->listed_revision = reply->header->revision;
    for (size_t i = 0; i < reply->n_pairs; i++)
        collect(store, reply->pairs[i], reply->pairs[i]->value);
    if (reply->more && reply->n_pairs) {
        AUTO_FREE char *next = xasprintf("%s\1", reply->pairs[reply->n_pairs - 1]->key);
        request_page(store, next);
        return;
    }
    start_watching(store, feed->listed_revision);
    deliver(store, feed->listed_revision, true);
}

static void request_page(struct etcd_store *store, char *from) {
    struct etcd_feed *feed = &store->feed;
    Etcd__Range range = ETCD__RANGE__INIT;
    range.key = from;
    range.range_end = store->prefix_end;
    range.limit = feed->page_keys;
    range.revision = feed->listed_revision;
    feed->page = grpc_call(store->client.connection, &etcd_range_method, &range.base,
                           PAGE_TIMEOUT_MS, on_page, store);
}

static void start_listing(struct etcd_store *store) {
    etcd_feed_stop(store);
    etcd_client_note_gap(store);
    store->feed.listed_revision = 0;
    request_page(store, store->prefix);
}

void etcd_feed_start(struct etcd_store *store) {
    store->feed.page_keys = PAGE_KEYS;
    if (store->feed.applied)
        start_watching(store, store->feed.applied);
    else
        start_listing(store);
}

void etcd_feed_stop(struct etcd_store *store) {
    struct etcd_feed *feed = &store->feed;
    grpc_call_cancel(TAKE(feed->page));
    grpc_call_cancel(TAKE(feed->barrier));
    grpc_stream_cancel(TAKE(feed->watch));
    timer_stop(&feed->barrier_delay);
    store_entries_clear(&feed->entries);
}

static void on_barrier_written(void *ctx, const void *message, const struct grpc_status *status) {
    struct etcd_store *store = ctx;
    const Etcd__TxnReply *reply = message;
    store->feed.barrier = NULL;
    if (reply && reply->header) {
        store->feed.barrier_revision = reply->header->revision;
        etcd_feed_reach(store, store->feed.wanted);
    } else if (etcd_quota_note(store, status)) {
        start_listing(store); /* the only other way to get to etcd's revision */
    } else {
        log_debug("write %s%s to etcd: %s", store->prefix, BARRIER_KEY, status->message);
    }
}

static bool needs_barrier(const struct etcd_feed *feed) {
    return feed->watch && !feed->barrier &&
           feed->wanted > MAX(feed->applied, feed->barrier_revision);
}

/* The watch does not report revisions outside the prefix, and before etcd 3.4.25 its progress
 * reports can overtake events. A write inside the prefix arrives in order, so it acts as a
 * barrier. */
static void write_barrier(void *ctx) {
    struct etcd_store *store = ctx;
    if (needs_barrier(&store->feed))
        store->feed.barrier =
            etcd_put_internal(store, BARRIER_KEY, "", STORE_ANY_REVISION, on_barrier_written);
}

void etcd_feed_reach(struct etcd_store *store, int64_t revision) {
    struct etcd_feed *feed = &store->feed;
    feed->wanted = MAX(feed->wanted, revision);
    if (needs_barrier(feed) && !timer_is_running(&feed->barrier_delay))
        timer_start(&feed->barrier_delay, BARRIER_DELAY_MS, write_barrier, store);
}
