/* A server's indexed copy of the store, in memory, and the way to write to it.
 *
 * Records are typed, start with a `struct stamp`, and stay valid until the caller returns to the
 * loop. A key is "<table>/<parts>"; a table's indexes add further keys for the same record.
 */
#pragma once

#include "base/loop.h"
#include "base/tree.h"
#include "model/stamp.h"
#include "store/store.h"

struct table {
    const char *name;
    const struct record_type *type;
    /* The record's key without "<name>/", to free. */
    char *(*key)(const void *record);
    /* Adds the record's other keys, whole: "<name>-by-<what>/<parts>". May be NULL. */
    void (*index)(const void *record, struct strings *keys);
    /* Its records vanish with the server that wrote them. */
    bool leased;
    /* Optional: whether a release that reads only format 1 would misread the record. */
    bool (*needs_format_2)(const void *record);
    /* Its records are about the servers, and no part of a snapshot. Implied by `leased`. */
    bool is_unsaved;
};

/* Calls `ready` once: when everything is loaded, or with the reason why it cannot be. */
struct view *view_open(const struct store_config *config,
                       void (*ready)(void *ctx, const struct error *err), void *ctx);
/* Cancel all commits, refreshes and watches first. Frees the view, then calls `done`. */
void view_close(struct view *view, callback_fn *done, void *ctx);
int64_t view_revision(const struct view *view);

/* For how long the view may have been missing changes. It is 0 while in contact with the store,
 * and always on SQLite. Contact counts as lost after a few seconds without proof of it. */
uint64_t view_staleness_ms(const struct view *view);
/* See store_is_full. No event tells of a change. */
bool view_is_full(const struct view *view);
/* Calls `done` once the view shows every write that any server had acknowledged before this call,
 * or after a few seconds of trying. Returns NULL, and does not call, if the view cannot be behind
 * or is out of contact. Waiters share round trips, of which one is under way at a time. */
struct view_refresh *view_refresh(struct view *view, callback_fn *done, void *ctx);
/* Only before `done` is called. */
void view_refresh_cancel(struct view_refresh *refresh);

/* The record under a whole key, or NULL. store/tables.h has typed forms. */
PRINTF(2) const void *view_get(struct view *view, const char *key_format, ...);

/* Walks the records whose keys start with a prefix, in key order. */
struct view_cursor {
    const char *prefix;
    struct tree_node *node; /* node->key is the current key */
    struct view *view;
    bool quiet; /* records count for a query's index only through view_note */
    bool done;  /* for VIEW_EACH */
    /* With a fallback: the next node of the tree that `node` is not in. */
    struct tree_node *rival;
    bool is_in_fallback;
};
/* Starts at the key `from`, or "" for the first. `prefix` must outlive the cursor. */
const void *view_first(struct view *view, struct view_cursor *cursor, const char *prefix,
                       const char *from);
const void *view_next(struct view_cursor *cursor);
/* Like view_first, but records do not raise the query's index. For a walk over records that its
 * caller may not see, whose changes the index would reveal. */
const void *view_first_quietly(struct view *view, struct view_cursor *cursor, const char *prefix,
                               const char *from);
/* The same backward, from the key `from`, or "" for the last. */
const void *view_last_quietly(struct view *view, struct view_cursor *cursor, const char *prefix,
                              const char *from);
const void *view_previous(struct view_cursor *cursor);
/* Right after one of those starts, makes the walk also take the records of `fallback` whose keys
 * the view lacks. It may be NULL. Returns the record that the walk now starts at. */
const void *view_fall_back(struct view_cursor *cursor, const struct tree *fallback,
                           const char *from, bool is_reverse);
void view_note(struct view *view, const void *record);

/* VIEW_EACH (struct alloc, alloc, view, "alloc/") */
#define VIEW_EACH(type, record, view, prefix)                                                      \
    for (struct view_cursor record##_cursor = {0}; !record##_cursor.done;                          \
         record##_cursor.done = true)                                                              \
        for (const type *record = view_first((view), &record##_cursor, (prefix), ""); (record);    \
             (record) = view_next(&record##_cursor))

/* Notes what is read between view_track and view_untrack, to wait for a change to just that.
 * Starts zeroed; view_query_clear releases it and cancels the wait. */
struct view_query {
    /* The newest revision among what was read, deletions from those tables included. Never 0. */
    int64_t index;
    struct view_interests *interests;
};

void view_track(struct view *view, struct view_query *query);
void view_untrack(struct view *view);
/* Calls `changed` once, from the loop, after a write to a key or prefix that was read. */
void view_query_wait(struct view_query *query, callback_fn *changed, void *ctx);
/* Raises the index to the last write to any table that was walked, as if all of it had been read.
 */
void view_query_cover_prefixes(struct view_query *query);
void view_query_clear(struct view_query *query);

/* Called for every change to a table, while it is applied: `before` or `after` is NULL for a
 * creation or a deletion. The callback must only record the change and defer its work. */
typedef void view_change_fn(void *ctx, const void *before, const void *after);
/* The newest form of the record that changed. */
NEVER_NULL const void *view_changed_record(const void *before, const void *after);
struct view_watch *view_watch(struct view *view, const struct table *table, view_change_fn *changed,
                              void *ctx);
void view_watch_cancel(struct view_watch *watch);

/* Writes that happen together or not at all. Each put and delete holds only if its key is still as
 * this view had it when the call was made. Records are encoded at once. */
struct txn *txn_new(struct view *view);
void txn_free(struct txn *txn);
void txn_freep(struct txn **txn);
void txn_put(struct txn *txn, const struct table *table, const void *record);
void txn_delete(struct txn *txn, const struct table *table, const void *record);
/* Also requires that a record which was only read has not changed. */
void txn_depend(struct txn *txn, const struct table *table, const void *record);
/* An unconditional put. Such writes never conflict with each other, but they do make a conditional
 * write on the same key fail. */
void txn_overwrite(struct txn *txn, const struct table *table, const void *record);
/* How many more operations fit in the transaction; 0 once the records so far are large. */
size_t txn_ops_left(const struct txn *txn);
/* The number of keys that it puts or deletes. Of several calls for one key, the last counts. */
size_t txn_write_count(const struct txn *txn);
bool txn_is_empty(const struct txn *txn);

/* Called once the write is durable and visible in this view, or has failed. After ERR_CONFLICT the
 * view already shows what got in the way, so the caller can build the write anew. */
typedef void txn_done_fn(void *ctx, int64_t revision, const struct error *err);
/* Takes the transaction. The result is only for txn_abandon. */
struct txn *txn_commit(struct txn *txn, txn_done_fn *done, void *ctx);
/* `done` will not be called; the write may still happen. */
void txn_abandon(struct txn *txn);
