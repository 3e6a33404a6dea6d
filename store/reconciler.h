/* Brings the store to where it should be, one subject (a job, a node) at a time.
 *
 * A subject is looked at when it is added, and again after every look that wrote something, whether
 * the write held or not. So a look needs no memory: it compares the view with what should be, and
 * writes as much of the difference as fits. Many subjects share one transaction, and one
 * transaction is under way at a time.
 */
#pragma once

#include "store/view.h"

#define RECONCILE_NEVER UINT64_MAX
/* A look starts with at least this much room. */
#define RECONCILE_ROOM 36

struct reconciler_rules {
    /* Optional: starts each transaction. False leaves everything waiting until the next add. */
    bool (*begin)(void *ctx, struct txn *txn);
    /* Returns in how many milliseconds the subject needs a look even if nothing changes. */
    uint64_t (*look)(void *ctx, const char *subject, struct txn *txn);
};

struct reconciler *reconciler_new(struct view *view, const struct reconciler_rules *rules,
                                  void *ctx);
/* Not from within its rules. */
void reconciler_free(struct reconciler *reconciler);
/* Safe in a watch of the view. */
void reconciler_add(struct reconciler *reconciler, const char *subject);
