/* Brings the store to its desired state, one subject (a job, a node) at a time.
 *
 * The `look` callback runs for a subject when it is added, and again after every call that wrote
 * something, whether the commit succeeded or not. So the callback needs no state: it compares the
 * view with the desired state, and writes as much of the difference as fits. Many subjects share
 * one transaction, and one transaction is under way at a time. */
#pragma once

#include "store/view.h"

#define RECONCILE_NEVER UINT64_MAX
/* `look` is called with at least this much txn_ops_left. */
#define RECONCILE_OPS 36

struct reconciler_rules {
    /* Optional: starts each transaction. False leaves everything waiting until the next add. */
    bool (*begin)(void *ctx, struct txn *txn);
    /* Returns the milliseconds until the subject is due again even if nothing changes. */
    uint64_t (*look)(void *ctx, const char *subject, struct txn *txn);
};

struct reconciler *reconciler_new(struct view *view, const struct reconciler_rules *rules,
                                  void *ctx);
/* Must not be called from the rules' callbacks. */
void reconciler_free(struct reconciler *reconciler);
/* Safe in a watch of the view. */
void reconciler_add(struct reconciler *reconciler, const char *subject);
