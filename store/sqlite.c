#include "store/store.h"

#include "store/sqlite_file.h"

#define MAX_QUEUED_WRITES 16384
#define MAX_QUEUED_BYTES (64 * MIB)

struct sqlite_store {
    struct store store;
    const struct store_events *events;
    void *ctx;
    char *directory;
    struct vec queue; /* of sqlite_write */
    size_t queued_bytes;
    struct deferred step;
    callback_fn *closed; /* set once closing */
    void *closed_ctx;

    bool busy; /* the members below then belong to another thread */
    struct sqlite_file *file;
    struct vec batch, entries;
    int64_t revision;
    bool failed;
    struct error err;
};

static void step(void *ctx);

static void become_idle(struct sqlite_store *store) {
    store_entries_clear(&store->entries);
    store->busy = false;
    defer(&store->step, step, store);
}

static void open_file(void *ctx) {
    struct sqlite_store *store = ctx;
    store->file =
        sqlite_file_open(store->directory, &store->entries, &store->revision, &store->err);
}

static void on_file_opened(void *ctx) {
    struct sqlite_store *store = ctx;
    if (!store->closed) {
        if (store->file)
            store->events->on_snapshot(store->ctx, &store->entries, store->revision);
        else
            store->events->on_open_failed(store->ctx, &store->err);
    }
    become_idle(store);
}

static void write_batch(void *ctx) {
    struct sqlite_store *store = ctx;
    store->failed = sqlite_file_write(store->file, &store->batch, &store->entries, &store->revision,
                                      &store->err) < 0;
}

static void on_batch_written(void *ctx) {
    static const struct error conflict = {ERR_CONFLICT, "another write came first"};
    struct sqlite_store *store = ctx;
    if (!store->closed && !store->failed && store->entries.count)
        store->events->on_changes(store->ctx, &store->entries, store->revision);
    VEC_EACH (struct sqlite_write, each, &store->batch) {
        if (store->failed)
            each->write->done(each->write, 0, &store->err);
        else
            each->write->done(each->write, each->revision, each->conflict ? &conflict : NULL);
        free(each);
    }
    vec_clear(&store->batch);
    become_idle(store);
}

static void close_file(void *ctx) {
    struct sqlite_store *store = ctx;
    sqlite_file_close(store->file);
}

static void on_file_closed(void *ctx) {
    AUTO_FREE struct sqlite_store *store = ctx;
    free(store->directory);
    store->closed(store->closed_ctx);
}

static void start_work(struct sqlite_store *store, callback_fn *work, callback_fn *done) {
    store->busy = true;
    loop_work(work, done, store);
}

static void step(void *ctx) {
    struct sqlite_store *store = ctx;
    if (store->busy)
        return;
    if (store->queue.count) {
        store->batch = store->queue;
        store->queue = (struct vec){0};
        store->queued_bytes = 0;
        start_work(store, write_batch, on_batch_written);
    } else if (store->closed) {
        start_work(store, close_file, on_file_closed);
    }
}

static int commit(struct store *base, struct store_write *write, struct error *err) {
    struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, store);
    if (store->queue.count >= MAX_QUEUED_WRITES || store->queued_bytes >= MAX_QUEUED_BYTES)
        return error_set(err, ERR_FULL, "too many writes are waiting for the disk");
    struct sqlite_write *queued = NEW(struct sqlite_write);
    queued->write = write;
    vec_push(&store->queue, queued);
    VEC_EACH (const struct store_op, op, &write->ops)
        store->queued_bytes += store_op_size(op);
    defer(&store->step, step, store);
    return 0;
}

static void start_closing(struct store *base, callback_fn *done, void *ctx) {
    struct sqlite_store *store = CONTAINER_OF(base, struct sqlite_store, store);
    store->closed = done;
    store->closed_ctx = ctx;
    defer(&store->step, step, store);
}

struct store *sqlite_store_open(const char *data_dir, const struct store_events *events,
                                void *ctx) {
    static const struct store_engine engine = {.commit = commit, .close = start_closing};
    struct sqlite_store *store = NEW(struct sqlite_store);
    store->store.engine = &engine;
    store->events = events;
    store->ctx = ctx;
    store->directory = xasprintf("%s/server", data_dir);
    start_work(store, open_file, on_file_opened);
    return &store->store;
}
