/* An ordered key-value store with revisions, implemented by an engine: SQLite or etcd.
 *
 * An open store has one watch, on all its keys, and one lease. There is no read call: its user
 * keeps what the watch delivers. Leased keys vanish once the store that wrote them has been closed,
 * or its process has died. They can also vanish earlier, which the watch shows as deletions. */
#pragma once

#include "base/error.h"
#include "base/loop.h"
#include "base/vec.h"
#include "net/tls.h"

/* The newest "Format" of a value. See docs/formats.md for when to raise it. */
#define RECORD_FORMAT 2

#define STORE_MAX_OPS 128
#define STORE_MAX_BYTES (3 * MIB / 2)
#define STORE_ANY_REVISION (-1) /* as an expected revision: the key may be in any state */

#define STORE_FULL_MESSAGE                                                                         \
    "etcd is at its quota (database space exceeded): compact and defragment it, then run "         \
    "\"etcdctl alarm disarm\""

struct etcd_config {
    struct strings endpoints; /* "http://host:port" or "https://host:port" */
    char *prefix;             /* of all keys; empty for the default */
    struct tls_files tls;
};

/* Must outlive the store. */
struct store_config {
    const char *data_dir;           /* SQLite lives in its folder "server" */
    const struct etcd_config *etcd; /* NULL for SQLite */
};

/* Keys and values are text. Keys that start with a dot are the engine's. */
struct store_entry {
    char *key;
    char *value; /* NULL for a deletion */
    int64_t create_revision, modify_revision;
};

/* The vectors hold entries, and are borrowed for the call. */
struct store_events {
    /* All there is at `revision`, in key order. It comes first, and again if the watch has a gap.
     */
    void (*on_snapshot)(void *ctx, const struct vec *entries, int64_t revision);
    /* Everything up to `revision` since the last event, in order. No write is delivered in part. */
    void (*on_changes)(void *ctx, const struct vec *entries, int64_t revision);
    /* In place of the first snapshot. The store must still be closed. */
    void (*on_open_failed)(void *ctx, const struct error *err);
};

enum store_op_kind {
    STORE_CHECK,
    STORE_PUT,
    STORE_DELETE,
};

struct store_op {
    enum store_op_kind kind;
    char *key;
    int64_t expected_revision; /* the key's last modification; 0 if it must not exist */
    char *value;               /* of a put */
    bool leased;               /* of a put */
};

/* Operations that happen together, at one revision, if every key is as expected. A write
 * with none is answered with a revision that covers every write answered before it. */
struct store_write {
    struct vec ops; /* each on another key */
    /* Called once. On success and on ERR_CONFLICT, the watch has reached `revision` or will, and
     * then shows the write or what got in its way. After ERR_UNKNOWN_OUTCOME the write may still
     * appear; after any other error it will not. */
    void (*done)(struct store_write *write, int64_t revision, const struct error *err);
};

/* Each engine's own state starts with this. */
struct store {
    const struct store_engine *engine;
};

struct store_engine {
    /* Gets only writes within the limits. */
    int (*commit)(struct store *store, struct store_write *write, struct error *err);
    void (*close)(struct store *store, callback_fn *done, void *ctx);
    /* NULL if the store has no other writer, so that its watch cannot be behind. */
    uint64_t (*staleness_ms)(const struct store *store);
    bool (*is_full)(const struct store *store); /* may be NULL */
};

/* Picks the engine that the settings name. */
struct store *store_open(const struct store_config *config, const struct store_events *events,
                         void *ctx);
/* Only after the first snapshot. Borrows `write` until its `done`. A refusal (ERR_TOO_LARGE,
 * ERR_INVALID, ERR_FULL when too much is waiting, ERR_UNAVAILABLE while out of contact) is
 * returned, and then `done` is not called. Writes under way together may happen in any order. */
MUST_USE int store_commit(struct store *store, struct store_write *write, struct error *err);
/* Events stop at once. Writes under way get their `done`; then the store is freed. */
void store_close(struct store *store, callback_fn *done, void *ctx);
/* Whether other servers write to it too. */
bool store_is_shared(const struct store *store);
/* For how long the watch may have been missing changes; 0 while in contact with the store. */
uint64_t store_staleness_ms(const struct store *store);
/* Whether it is at its quota: it is in contact, but refuses every put until an operator acts. A
 * write whose only operation is a deletion still works. */
bool store_is_full(const struct store *store);

/* What counts against STORE_MAX_BYTES. */
size_t store_op_size(const struct store_op *op);

/* For engines. An entry owns copies of its key and value. */
struct store_entry *store_entry_new(const char *key, const char *value, int64_t create_revision,
                                    int64_t modify_revision);
void store_entries_clear(struct vec *entries);

/* The SQLite engine, for a single server. One call at a time works on the database, off the loop;
 * the writes that arrive meanwhile share the next call's one sync to disk. */

struct store *sqlite_store_open(const char *data_dir, const struct store_events *events, void *ctx);

/* The etcd engine, for several servers. Until etcd first answers, it waits and logs why. */

struct store *etcd_store_open(const struct etcd_config *config, const struct store_events *events,
                              void *ctx);
