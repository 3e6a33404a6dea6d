#include "node/storage/volumes/volumes.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "node/storage/volumes/change.h"

#define MAX_RUNNING 32
#define MAX_QUEUED 1024

/* A volume that has a record, or an operation under way. */
struct entry {
    char *name;
    struct host_volume *record;
    char *restore_error;  /* why it could not be restored */
    struct strings users; /* allocations, some of which may have finished */
    struct operation *running;
};

/* Each operation has its own thread, so that plugins that hang cannot use up the threads of
 * loop_work. */
struct operation {
    struct volumes *volumes;
    enum volume_verb verb;
    struct host_volume *wanted, *record; /* the thread's, while it runs */
    volume_done_fn *done;                /* NULL for restoring */
    void *ctx;
    bool replaces_namesake, started, failed;
    struct error err;
    pthread_t thread;
    int ended;
    struct watch watch;
};

struct waiter {
    callback_fn *done;
    void *ctx;
};

struct volumes {
    struct volume_plugins plugins;
    char *state_dir;
    alloc_is_live_fn *is_live;
    void *ctx;
    struct tree entries; /* by ID */
    struct vec operations, waiters;
    size_t running, restoring;
    struct waiter on_stopped; /* set once stopping */
    struct deferred step;
};

static void step(void *ctx);

static void entry_free(void *value) {
    struct entry *entry = value;
    host_volume_freep(&entry->record);
    strings_clear(&entry->users);
    free(entry->name);
    free(entry->restore_error);
    free(entry);
}

static struct entry *entry_add(struct volumes *volumes, const struct host_volume *volume) {
    struct entry *entry = NEW(struct entry);
    entry->name = xstrdup(volume->name);
    tree_put(&volumes->entries, volume->id, entry);
    return entry;
}

static struct entry *entry_named(const struct volumes *volumes, const char *name) {
    TREE_EACH (each, &volumes->entries, "")
        if (text_equal(((struct entry *)each->value)->name, name))
            return each->value;
    return NULL;
}

static const struct static_volume *static_named(const struct volumes *volumes, const char *name) {
    VEC_EACH (const struct static_volume, volume, &volumes->plugins.settings->statics)
        if (text_equal(volume->name, name))
            return volume;
    return NULL;
}

static void drop_finished_users(const struct volumes *volumes, struct entry *entry) {
    struct strings live = {0};
    VEC_EACH (char, id, &entry->users)
        if (volumes->is_live(volumes->ctx, id))
            strings_add(&live, id);
    strings_clear(&entry->users);
    entry->users = live;
}

static struct operation *enqueue(struct volumes *volumes, enum volume_verb verb,
                                 const struct host_volume *volume, volume_done_fn *done,
                                 void *ctx) {
    struct operation *op = NEW(struct operation);
    *op = (struct operation){volumes,      verb,       record_copy(&host_volume_type, volume),
                             .done = done, .ctx = ctx, .ended = -1};
    vec_push(&volumes->operations, op);
    defer(&volumes->step, step, volumes);
    return op;
}

static void operation_free(struct operation *op) {
    fd_close(&op->ended);
    host_volume_freep(&op->wanted);
    host_volume_freep(&op->record);
    free(op);
}

static void finish(struct operation *op) {
    struct volumes *volumes = op->volumes;
    struct entry *entry = tree_get(&volumes->entries, op->wanted->id);
    if (op->done) {
        op->done(op->ctx, op->failed ? NULL : entry->record, op->failed ? &op->err : NULL);
    } else {
        volumes->restoring--;
        /* Being cut short by the agent's end must not fail the allocations that wait for it. */
        if (op->failed && !volumes->on_stopped.done) {
            log_error("cannot restore volume \"%s\": %s", entry->name, op->err.message);
            text_replace(&entry->restore_error, op->err.message);
        }
    }
    if (entry && !entry->record && !entry->running)
        entry_free(tree_remove(&volumes->entries, op->wanted->id));
    vec_remove(&volumes->operations, op);
    operation_free(op);
    defer(&volumes->step, step, volumes);
}

static void *work(void *ctx) {
    struct operation *op = ctx;
    op->failed = volume_change(&op->volumes->plugins, op->volumes->state_dir, op->verb, op->wanted,
                               &op->record, &op->err) < 0;
    eventfd_write(op->ended, 1);
    return NULL;
}

static void on_thread_ended(void *ctx, int events) {
    struct operation *op = ctx;
    watch_stop(&op->watch);
    pthread_join(op->thread, NULL);
    struct entry *entry = tree_get(&op->volumes->entries, op->wanted->id);
    host_volume_freep(&entry->record);
    entry->record = TAKE(op->record);
    entry->running = NULL;
    if (!op->failed)
        free(TAKE(entry->restore_error));
    op->volumes->running--;
    finish(op);
}

/* Forgets a volume that was deleted by force; its data stays. */
static int drop_namesake(struct volumes *volumes, struct entry *old, struct error *err) {
    drop_finished_users(volumes, old);
    if (old->users.count)
        return error_set(err, ERR_CONFLICT,
                         "the node already has a volume \"%s\", which allocation %s still uses",
                         old->name, (char *)old->users.items[0]);
    AUTO_FREE char *path = volume_record_path(volumes->state_dir, old->record->id);
    if (unlink(path) < 0)
        return error_errno(err, "remove %s", path);
    log_warn("volume \"%s\" was deleted by force; its data stays at %s", old->name,
             old->record->host_path);
    entry_free(tree_remove(&volumes->entries, old->record->id));
    return 0;
}

/* Overlapping paths would let one namespace adopt another's data. */
static int check_no_overlap(const struct volumes *volumes, const struct host_volume *wanted,
                            struct error *err) {
    struct host_volume asked = *wanted;
    asked.state = HOST_VOLUME_PENDING;
    AUTO_FREE char *path = volume_resolve(volumes->plugins.settings, &asked, err);
    if (!path)
        return -1;
    bool overlaps = path_contains(path, volumes->plugins.settings->dir);
    TREE_EACH (each, &volumes->entries, "") {
        const struct entry *other = each->value;
        const struct host_volume *volume = other->running ? other->running->wanted : other->record;
        if (volume && !text_equal(each->key, wanted->id) && *volume->host_path)
            overlaps |=
                path_contains(path, volume->host_path) || path_contains(volume->host_path, path);
    }
    return overlaps ? error_set(err, ERR_CONFLICT, "\"%s\" holds, or lies in, another volume",
                                wanted->host_path)
                    : 0;
}

static int check_operation(const struct operation *op, struct entry *entry, struct error *err) {
    struct volumes *volumes = op->volumes;
    const char *name = op->wanted->name;
    if (volumes->on_stopped.done)
        return error_set(err, ERR_UNAVAILABLE, "the node's agent is shutting down");
    if (op->verb != VERB_DELETE) {
        struct entry *namesake = entry ? NULL : entry_named(volumes, name);
        if (namesake && !op->replaces_namesake)
            return error_set(err, ERR_CONFLICT,
                             "the node has a volume \"%s\" that the servers do not know. Restore "
                             "their state, or remove client/volumes/%s.json from the node's "
                             "data_dir and restart its agent",
                             name, namesake->record->id);
        if (!entry && static_named(volumes, name))
            return error_set(err, ERR_CONFLICT, "the node already has a volume \"%s\"", name);
        if (namesake && drop_namesake(volumes, namesake, err) < 0)
            return -1;
        return op->verb == VERB_REGISTER ? check_no_overlap(volumes, op->wanted, err) : 0;
    }
    if (!entry)
        return 0;
    drop_finished_users(volumes, entry);
    AUTO_FREE char *users = strings_join(&entry->users, ", ");
    return entry->users.count
               ? error_set(err, ERR_CONFLICT, "volume is in use by allocations: %s", users)
               : 0;
}

static int start(struct operation *op, struct error *err) {
    struct volumes *volumes = op->volumes;
    struct entry *entry = tree_get(&volumes->entries, op->wanted->id);
    if (check_operation(op, entry, err) < 0)
        return -1;
    if (!entry)
        entry = entry_add(volumes, op->wanted);
    if (entry->record)
        op->record = record_copy(&host_volume_type, entry->record);
    if ((op->ended = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (errno = pthread_create(&op->thread, NULL, work, op)))
        return error_errno(err, "start a thread");
    watch_start(&op->watch, op->ended, on_thread_ended, op);
    watch_set(&op->watch, WATCH_READ);
    op->started = true;
    entry->running = op;
    volumes->running++;
    return 0;
}

/* An operation waits for the one that runs on its volume, or on the volume whose name it would
 * take. A server's call about such a volume also waits until recovered allocations have claimed
 * theirs. */
static struct operation *next_operation(const struct volumes *volumes) {
    VEC_EACH (struct operation, op, &volumes->operations) {
        const struct entry *entry = tree_get(&volumes->entries, op->wanted->id);
        if (!entry && op->verb != VERB_DELETE)
            entry = entry_named(volumes, op->wanted->name);
        bool awaits_claims = op->done && entry && (volumes->restoring || volumes->waiters.count);
        if (!op->started && !(entry && entry->running) && !awaits_claims)
            return op;
    }
    return NULL;
}

static void step(void *ctx) {
    struct volumes *volumes = ctx;
    while (!volumes->restoring && volumes->waiters.count) {
        AUTO_FREE struct waiter *waiter = volumes->waiters.items[0];
        vec_remove(&volumes->waiters, waiter);
        waiter->done(waiter->ctx);
    }
    for (struct operation *op; volumes->running < MAX_RUNNING && (op = next_operation(volumes));)
        if (start(op, &op->err) < 0) {
            op->failed = true;
            finish(op); /* which steps again */
            return;
        }
    if (volumes->on_stopped.done && !volumes->operations.count && !volumes->waiters.count)
        volumes->on_stopped.done(volumes->on_stopped.ctx);
}

int volumes_submit(struct volumes *volumes, enum volume_verb verb, const struct host_volume *volume,
                   bool replaces_namesake, volume_done_fn *done, void *ctx, struct error *err) {
    if (!id_is_valid(volume->id))
        return error_set(err, ERR_INVALID, "the volume's ID is not a UUID");
    if (volumes->operations.count - volumes->restoring >= MAX_QUEUED)
        return error_set(err, ERR_UNAVAILABLE, "the node has too many volume operations waiting");
    enqueue(volumes, verb, volume, done, ctx)->replaces_namesake = replaces_namesake;
    return 0;
}

void volumes_when_restored(struct volumes *volumes, callback_fn *done, void *ctx) {
    struct waiter *waiter = NEW(struct waiter);
    *waiter = (struct waiter){done, ctx};
    vec_push(&volumes->waiters, waiter);
    defer(&volumes->step, step, volumes);
}

static char *claim_dynamic(struct volumes *volumes, struct entry *entry, const char *alloc_id,
                           struct error *err) {
    /* Counts as a user even after an error: a recovered allocation's tasks may still have the
     * volume mounted. */
    drop_finished_users(volumes, entry);
    if (!strings_contain(&entry->users, alloc_id))
        strings_add(&entry->users, alloc_id);
    if (entry->restore_error)
        error_set(err, ERR_FAILED, "it could not be restored: %s", entry->restore_error);
    else if (entry->running && entry->running->verb == VERB_DELETE)
        error_set(err, ERR_CONFLICT, "it is being deleted");
    else
        return volume_resolve(volumes->plugins.settings, entry->record, err);
    return NULL;
}

char *volumes_acquire(struct volumes *volumes, const struct alloc *alloc, const char *source,
                      bool *read_only, struct error *err) {
    struct entry *entry = entry_named(volumes, source);
    const struct static_volume *fixed = static_named(volumes, source);
    char *path = NULL;
    *read_only = fixed && fixed->read_only;
    if (fixed) {
        if (!(path = realpath(fixed->path, NULL)))
            error_errno(err, "%s", fixed->path);
    } else if (entry && entry->record && entry->record->state == HOST_VOLUME_READY &&
               text_equal(entry->record->namespace, alloc->namespace)) {
        path = claim_dynamic(volumes, entry, alloc->id, err);
    } else {
        error_set(err, ERR_NOT_FOUND, "the node has no such volume");
    }
    if (!path)
        error_wrap(err, "host volume \"%s\"", source);
    return path;
}

static void describe_statics(const struct volume_settings *settings, struct node *node) {
    VEC_EACH (const struct static_volume, volume, &settings->statics) {
        if (access(volume->path, F_OK) == 0)
            vec_push(&node->static_volumes, record_copy(&static_volume_type, volume));
        else
            log_warn("host_volume \"%s\" is left out: %s: %m", volume->name, volume->path);
    }
}

struct volumes *volumes_open(const struct node_config *config, struct node *node,
                             alloc_is_live_fn *is_live, void *ctx, struct error *err) {
    struct volumes *volumes = NEW(struct volumes);
    *volumes =
        (struct volumes){.plugins = {&config->volumes, node, .cancel = eventfd(0, EFD_CLOEXEC)},
                         .state_dir = xasprintf("%s/client/volumes", config->data_dir),
                         .is_live = is_live,
                         .ctx = ctx};
    CLEANUP(vec_clear) struct vec records = {0};
    if ((volumes->plugins.cancel < 0
             ? error_errno(err, "create an event")
             : volume_records_load(volumes->state_dir, &records, err)) < 0) {
        volumes_free(volumes);
        return NULL;
    }
    describe_statics(&config->volumes, node);
    volume_plugins_fingerprint(&volumes->plugins, &node->attributes);
    VEC_EACH (struct host_volume, record, &records) {
        entry_add(volumes, record)->record = record;
        /* A volume that was never created is left for a server to create again or to delete. */
        if (*record->plugin_id && record->state == HOST_VOLUME_READY) {
            volumes->restoring++;
            enqueue(volumes, VERB_CREATE, record, NULL, NULL);
        }
    }
    return volumes;
}

void volumes_stop(struct volumes *volumes, callback_fn *done, void *ctx) {
    volumes->on_stopped = (struct waiter){done, ctx};
    eventfd_write(volumes->plugins.cancel, 1);
    defer(&volumes->step, step, volumes);
}

void volumes_free(struct volumes *volumes) {
    if (!volumes)
        return;
    defer_cancel(&volumes->step);
    VEC_EACH (struct operation, op, &volumes->operations)
        operation_free(op);
    vec_clear(&volumes->operations);
    vec_clear(&volumes->waiters);
    tree_clear(&volumes->entries, entry_free);
    strings_clear(&volumes->plugins.names);
    fd_close(&volumes->plugins.cancel);
    free(volumes->state_dir);
    free(volumes);
}
