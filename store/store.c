#include "store/store.h"

#include "base/text.h"

/* What an engine may add to an operation on the wire: a key prefix, framing, a read of the key. */
#define OP_OVERHEAD 256

struct store *store_open(const struct store_config *config, const struct store_events *events,
                         void *ctx) {
    if (config->etcd)
        return etcd_store_open(config->etcd, events, ctx);
    return sqlite_store_open(config->data_dir, events, ctx);
}

size_t store_op_size(const struct store_op *op) {
    return OP_OVERHEAD + 3 * strlen(op->key) + (op->value ? strlen(op->value) : 0);
}

static int check_limits(const struct vec *ops, struct error *err) {
    if (ops->count > STORE_MAX_OPS)
        return error_set(err, ERR_TOO_LARGE, "a write of %zu records is past the limit of %d",
                         ops->count, STORE_MAX_OPS);
    size_t bytes = 0;
    for (size_t i = 0; i < ops->count; i++) {
        const struct store_op *op = ops->items[i];
        bytes += store_op_size(op);
        for (size_t j = 0; j < i; j++)
            if (text_equal(op->key, ((const struct store_op *)ops->items[j])->key))
                return error_set(err, ERR_INVALID, "a write names %s twice", op->key);
    }
    if (bytes > STORE_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a write of %zu bytes is past the limit of %zu", bytes,
                         STORE_MAX_BYTES);
    return 0;
}

int store_commit(struct store *store, struct store_write *write, struct error *err) {
    return check_limits(&write->ops, err) < 0 ? -1 : store->engine->commit(store, write, err);
}

void store_close(struct store *store, callback_fn *done, void *ctx) {
    store->engine->close(store, done, ctx);
}

bool store_is_shared(const struct store *store) {
    return store->engine->staleness_ms;
}

uint64_t store_staleness_ms(const struct store *store) {
    return store_is_shared(store) ? store->engine->staleness_ms(store) : 0;
}

bool store_is_full(const struct store *store) {
    return store->engine->is_full && store->engine->is_full(store);
}

struct store_entry *store_entry_new(const char *key, const char *value, int64_t create_revision,
                                    int64_t modify_revision) {
    struct store_entry *entry = NEW(struct store_entry);
    *entry = (struct store_entry){xstrdup(key), value ? xstrdup(value) : NULL, create_revision,
                                  modify_revision};
    return entry;
}

void store_entries_clear(struct vec *entries) {
    VEC_EACH (struct store_entry, entry, entries) {
        free(entry->key);
        free(entry->value);
        free(entry);
    }
    vec_clear(entries);
}
