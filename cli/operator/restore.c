#include "cli/operator/restore.h"

#include "base/id.h"
#include "base/text.h"
#include "store/tables.h"

/* Records that were created together may since have grown past what one write holds. */
#define SHARED_WRITE_BYTES (STORE_MAX_BYTES / 2)

struct restore {
    struct view *view;
    struct marker marker; /* its value tells this restore from any other */
    struct error *err;
    bool failed;
};

static void stop_loop(void *ctx) {
    loop_stop();
}

static void on_done(void *ctx, const struct error *err) {
    struct restore *restore = ctx;
    restore->failed = err != NULL;
    if (err)
        *restore->err = *err;
    loop_stop();
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    on_done(ctx, err);
}

static int await(struct restore *restore) {
    loop_run();
    return restore->failed ? -1 : 0;
}

/* Takes `txn`, and commits it only if the marker still belongs to this restore. */
static int commit(struct restore *restore, struct txn *txn) {
    const struct marker *marker = view_marker(restore->view, RESTORE_MARKER);
    if (!marker || !text_equal(marker->value, restore->marker.value)) {
        txn_free(txn);
        return error_set(restore->err, ERR_CONFLICT, "another restore has taken the store over");
    }
    txn_depend(txn, &marker_table, marker);
    txn_commit(txn, on_committed, restore);
    return await(restore);
}

/* Deletes as many records as fit, but not the marker. */
static struct txn *build_deletion(struct view *view) {
    struct txn *txn = txn_new(view);
    const void *marker = view_marker(view, RESTORE_MARKER);
    for (const struct table *const *table = all_tables; *table; table++) {
        AUTO_FREE char *prefix = xasprintf("%s/", (*table)->name);
        VIEW_EACH (void, record, view, prefix) {
            if ((*table)->leased || txn_ops_left(txn) <= 1)
                break;
            if (record != marker)
                txn_delete(txn, *table, record);
        }
    }
    return txn;
}

static bool has_records(struct view *view) {
    CLEANUP(txn_freep) struct txn *txn = build_deletion(view);
    return !txn_is_empty(txn);
}

static int claim(struct restore *restore) {
    if (!view_marker(restore->view, RESTORE_MARKER) && has_records(restore->view))
        return error_set(restore->err, ERR_CONFLICT,
                         "the store is not empty: stop the servers, then move <data_dir>/server "
                         "away or choose an unused etcd prefix");
    struct txn *txn = txn_new(restore->view);
    txn_put(txn, &marker_table, &restore->marker);
    txn_depend(txn, &namespace_table, &(struct namespace){.name = DEFAULT_NAMESPACE});
    txn_commit(txn, on_committed, restore);
    return await(restore);
}

static bool is_default_namespace(const struct snapshot_record *entry) {
    return entry->table == &namespace_table &&
           text_equal(((const struct namespace *)entry->record)->name, DEFAULT_NAMESPACE);
}

/* Only records that were created together share a write: the scheduler tells by CreateIndex which
 * allocation is the newer, and whether it is of this job or of a purged one of the same name. */
static struct txn *build_creation(struct view *view, const struct vec *records, size_t *next) {
    struct txn *txn = txn_new(view);
    const struct snapshot_record *first = records->items[*next];
    for (size_t bytes = 0; *next < records->count && txn_ops_left(txn) > 1; ++*next) {
        const struct snapshot_record *entry = records->items[*next];
        bytes += entry->bytes;
        if (entry != first && (entry->record->create_index != first->record->create_index ||
                               bytes > SHARED_WRITE_BYTES))
            break;
        if (!is_default_namespace(entry))
            txn_put(txn, entry->table, entry->record);
    }
    return txn;
}

static int fill(struct restore *restore, const struct vec *records) {
    while (has_records(restore->view))
        if (commit(restore, build_deletion(restore->view)) < 0)
            return -1;
    for (size_t next = 0; next < records->count;)
        if (commit(restore, build_creation(restore->view, records, &next)) < 0)
            return -1;
    struct txn *last = txn_new(restore->view);
    VEC_EACH (const struct snapshot_record, entry, records)
        if (is_default_namespace(entry))
            txn_put(last, entry->table, entry->record);
    txn_delete(last, &marker_table, &restore->marker);
    return commit(restore, last);
}

int restore_snapshot(const struct snapshot *snapshot, const struct store_config *store,
                     struct error *err) {
    AUTO_FREE char *id = id_new();
    struct restore restore = {.marker = {.name = RESTORE_MARKER, .value = id}, .err = err};
    restore.view = view_open(store, on_done, &restore);
    int result = await(&restore) < 0 ? -1 : claim(&restore);
    if (result == 0 && fill(&restore, &snapshot->records) < 0)
        result = error_wrap(err, "the restore did not finish; run it again");
    view_close(restore.view, stop_loop, NULL);
    loop_run();
    return result;
}
