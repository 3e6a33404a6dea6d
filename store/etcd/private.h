/* What the files of the etcd engine share. Each has its own part of the state. */
#pragma once

#include "rpc/grpc/client.h"
#include "store/etcd/etcd.pb-c.h"
#include "store/store.h"

/* The engine's own keys under the prefix. No table's name starts with a dot. */
#define INTERNAL_KEY_START '.'
#define FORMAT_KEY ".format"
#define BARRIER_KEY ".tick"

/* After this long without an answer to a small read, a member counts as gone. */
#define READ_TIMEOUT_MS 2000
#define WRITE_TIMEOUT_MS 5000

struct etcd_endpoint {
    const char *url;
    struct address address;
    bool tls;
};

/* The connection to one member at a time, and what is known of that member's health. */
struct etcd_client {
    struct grpc_connection *connection;
    uint64_t generation; /* tells one connection from the next */
    bool usable;         /* the member has answered a read that needs a quorum */
    size_t endpoint, failures;
    struct error problem; /* why the last connection was left */
    uint64_t logged_ms, cluster_id;

    struct timer next;
    struct grpc_call *probe;
    uint64_t probe_sent_ms;
    int64_t applied_before_probe;

    bool is_caught_up;         /* the feed has caught up on this connection */
    int64_t target_revision;   /* otherwise, the revision that the feed must reach, or 0 */
    uint64_t target_seen_ms;   /* when target_revision was etcd's newest */
    uint64_t current_as_of_ms; /* when the feed was last known to lack nothing */
};

/* The snapshot and the watch. */
struct etcd_feed {
    int64_t applied; /* 0 before the first snapshot */
    struct vec entries;
    struct grpc_call *page;
    int64_t page_keys, listed_revision;
    struct grpc_stream *watch;

    int64_t wanted, barrier_revision;
    struct timer barrier_delay;
    struct grpc_call *barrier;
};

struct etcd_lease {
    int64_t id; /* 0 while there is none */
    struct grpc_call *grant;
    struct grpc_stream *renewals;
    struct error problem; /* why the last grant failed */
};

struct etcd_quota {
    bool is_reached;
    struct grpc_call *question;
    uint64_t asked_ms, logged_ms;
};

struct etcd_writes {
    struct etcd_write *queue;
    size_t count, bytes, in_flight;
};

struct etcd_store {
    struct store store;
    const struct store_events *events;
    void *ctx;
    struct etcd_endpoint *endpoints;
    size_t endpoint_count;
    SSL_CTX *tls;
    char *prefix, *prefix_end;

    struct etcd_client client;
    struct etcd_feed feed;
    struct etcd_lease lease;
    struct etcd_quota quota;
    struct etcd_writes writes;

    struct deferred step;
    callback_fn *closed; /* set once closing */
    void *closed_ctx;
};

extern const struct grpc_method etcd_range_method, etcd_txn_method;

/* The key with the store's prefix. The caller frees it. */
char *etcd_key(const struct etcd_store *store, const char *key);
/* Sends the writes that can go, and goes on with closing. */
void etcd_wake(struct etcd_store *store);
/* Puts one of the engine's own keys. `done` gets an Etcd__TxnReply. */
struct grpc_call *etcd_put_internal(struct etcd_store *store, const char *key, const char *value,
                                    int64_t expected_revision, grpc_done_fn *done);

void etcd_client_start(struct etcd_store *store);
void etcd_client_stop(struct etcd_store *store);
/* Drops the connection and tries the next member. Writes already sent are not cancelled. */
void etcd_client_fail(struct etcd_store *store, const char *reason);
/* The feed calls these when it has advanced, and when it has to list everything again. */
void etcd_client_note_progress(struct etcd_store *store);
void etcd_client_note_gap(struct etcd_store *store);
uint64_t etcd_client_staleness_ms(const struct etcd_store *store);

void etcd_feed_start(struct etcd_store *store);
void etcd_feed_stop(struct etcd_store *store);
/* Makes sure that the feed gets to a revision of etcd's, which may belong to none of our keys. */
void etcd_feed_reach(struct etcd_store *store, int64_t revision);

/* Keeps the lease alive, or asks for one. */
void etcd_lease_renew(struct etcd_store *store);
void etcd_lease_lost(struct etcd_store *store, int64_t id);
void etcd_lease_stop(struct etcd_store *store);
/* `done` gets the store. */
void etcd_lease_revoke(struct etcd_store *store, grpc_done_fn *done);

/* Finds out, now and then, whether etcd has room. */
void etcd_quota_ask(struct etcd_store *store);
/* Takes note of a call's failure, and returns whether the quota was its cause. */
bool etcd_quota_note(struct etcd_store *store, const struct grpc_status *status);

MUST_USE int etcd_writes_add(struct etcd_store *store, struct store_write *write,
                             struct error *err);
void etcd_writes_send(struct etcd_store *store);
