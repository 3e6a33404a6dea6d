/* What the files that implement store/view.h share. */
#pragma once

#include "store/view.h"

struct view {
    struct store *store;
    int64_t revision;
    struct tree records; /* under their own keys and those of their indexes */
    struct view_watch *watches;

    /* By a key's first part, the revision (int64_t) at which such a key last went away. What went
     * before the last snapshot counts as gone at that snapshot. */
    struct tree removals;
    int64_t snapshot_revision;
    struct tree writes; /* the same for the last write of any kind */
    struct view_query *tracked;
    struct tree waiting; /* lists of interests; see query.c */

    struct txn *unapplied; /* committed at a revision that the view has not reached */

    struct view_refresh *refreshes;
    struct txn *refresh_round;

    void (*ready)(void *ctx, const struct error *err);
    callback_fn *closed;
    void *ctx;
};

/* The record's whole key, to free. */
char *table_key(const struct table *table, const void *record);

/* The stored form of a record, to free. Fails for a record that could not be read back. */
MUST_USE char *table_encode(const struct table *table, const void *record, struct error *err);
MUST_USE void *table_decode(const struct table *table, const char *value, struct error *err);

/* Both do nothing unless a query is tracked. `record` is NULL for a missing key. */
void query_read_key(struct view *view, const char *key, const struct stamp *record);
void query_read_prefix(struct view *view, const char *prefix);
void query_read_record(struct view *view, const struct stamp *record);
void queries_key_written(struct view *view, const char *key, int64_t revision);
void queries_key_removed(struct view *view, const char *key, int64_t revision);

/* Answers the commits that the view has caught up with. */
void txns_answer_applied(struct view *view);
/* Frees the commits that the view will never apply. */
void txns_drop(struct view *view);
