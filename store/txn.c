#include <utlist.h>

#include "base/text.h"
#include "store/view_private.h"

/* Past this size txn_ops_left reports 0, so that the records of the step in progress still fit. */
#define LARGE_BYTES (STORE_MAX_BYTES / 2)
#define APPLY_TIMEOUT_MS 5000

struct txn {
    struct view *view;
    struct store_write write;
    size_t bytes, write_count;

    bool failed;
    struct error err;
    int64_t revision;
    txn_done_fn *done; /* NULL once abandoned */
    void *ctx;
    struct deferred refusal;
    struct timer timeout; /* runs while the view has not applied the write */
    struct txn *prev, *next;
};

struct txn *txn_new(struct view *view) {
    struct txn *txn = NEW(struct txn);
    txn->view = view;
    return txn;
}

void txn_free(struct txn *txn) {
    if (!txn)
        return;
    VEC_EACH (struct store_op, op, &txn->write.ops) {
        free(op->key);
        free(op->value);
        free(op);
    }
    vec_clear(&txn->write.ops);
    timer_stop(&txn->timeout);
    free(txn);
}

void txn_freep(struct txn **txn) {
    txn_free(*txn);
}

/* A new operation only checks that the key is as the view has it. */
static struct store_op *op_for(struct txn *txn, const struct table *table, const void *record) {
    AUTO_FREE char *key = table_key(table, record);
    VEC_EACH (struct store_op, op, &txn->write.ops)
        if (text_equal(op->key, key))
            return op;
    const struct stamp *known = tree_get(&txn->view->records, key);
    struct store_op *op = NEW(struct store_op);
    *op = (struct store_op){.kind = STORE_CHECK,
                            .key = TAKE(key),
                            .expected_revision = known ? known->modify_index : 0,
                            .leased = table->leased};
    vec_push(&txn->write.ops, op);
    return op;
}

/* Takes `value`, which is NULL for a deletion. */
static void add_write(struct txn *txn, const struct table *table, const void *record, char *value) {
    struct store_op *op = op_for(txn, table, record);
    txn->write_count += op->kind == STORE_CHECK;
    op->kind = value ? STORE_PUT : STORE_DELETE;
    free(op->value);
    op->value = value;
    txn->bytes += store_op_size(op);
}

void txn_put(struct txn *txn, const struct table *table, const void *record) {
    char *value = table_encode(table, record, &txn->err);
    txn->failed |= !value; /* the commit will say so */
    add_write(txn, table, record, value);
}

void txn_delete(struct txn *txn, const struct table *table, const void *record) {
    add_write(txn, table, record, NULL);
}

void txn_depend(struct txn *txn, const struct table *table, const void *record) {
    op_for(txn, table, record);
}

void txn_overwrite(struct txn *txn, const struct table *table, const void *record) {
    txn_put(txn, table, record);
    op_for(txn, table, record)->expected_revision = STORE_ANY_REVISION;
}

size_t txn_ops_left(const struct txn *txn) {
    return txn->bytes > LARGE_BYTES ? 0 : STORE_MAX_OPS - MIN(txn->write.ops.count, STORE_MAX_OPS);
}

size_t txn_write_count(const struct txn *txn) {
    return txn->write_count;
}

bool txn_is_empty(const struct txn *txn) {
    return !txn->write.ops.count;
}

static void answer(void *ctx) {
    struct txn *txn = ctx;
    if (txn->done)
        txn->done(txn->ctx, txn->revision, txn->failed ? &txn->err : NULL);
    txn_free(txn);
}

static void on_apply_timeout(void *ctx) {
    struct txn *txn = ctx;
    DL_DELETE(txn->view->unapplied, txn);
    error_set(&txn->err, txn->failed ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME,
              "the store %s the write, but this server has fallen behind it",
              txn->failed ? "refused" : "took");
    txn->failed = true;
    answer(txn);
}

static void on_written(struct store_write *write, int64_t revision, const struct error *err) {
    struct txn *txn = CONTAINER_OF(write, struct txn, write);
    txn->revision = revision;
    txn->failed = err != NULL;
    if (err)
        txn->err = *err;
    if (revision > txn->view->revision) {
        DL_APPEND(txn->view->unapplied, txn);
        timer_start(&txn->timeout, APPLY_TIMEOUT_MS, on_apply_timeout, txn);
    } else {
        answer(txn);
    }
}

struct txn *txn_commit(struct txn *txn, txn_done_fn *done, void *ctx) {
    txn->done = done;
    txn->ctx = ctx;
    txn->write.done = on_written;
    txn->failed = txn->failed || store_commit(txn->view->store, &txn->write, &txn->err) < 0;
    if (txn->failed)
        defer(&txn->refusal, answer, txn);
    return txn;
}

void txn_abandon(struct txn *txn) {
    txn->done = NULL;
}

void txns_answer_applied(struct view *view) {
    struct txn *txn, *next;
    DL_FOREACH_SAFE (view->unapplied, txn, next) {
        if (txn->revision <= view->revision) {
            DL_DELETE(view->unapplied, txn);
            answer(txn);
        }
    }
}

void txns_drop(struct view *view) {
    struct txn *txn, *next;
    DL_FOREACH_SAFE (view->unapplied, txn, next) {
        txn_free(txn);
    }
}
