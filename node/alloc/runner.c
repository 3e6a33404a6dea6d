#include "node/alloc/runner.h"

#include <dirent.h>
#include <signal.h>

#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/tree.h"
#include "node/alloc/alloc_runner.h"
#include "node/alloc/fingerprint.h"
#include "node/alloc/task_runner.h"
#include "node/storage/csi/mounter.h"
#include "node/storage/volumes/volumes.h"
#include "node/task/plugin/host/plugins.h"
#include "node/task/state.h"

/* Longer than a caller takes to notice a dead connection and to give up sending its start again. */
#define RECENT_RECOVERY_MS 30000

struct runner {
    struct alloc_host host;
    int lock;
    struct identity *identity;
    struct node *node;
    struct csi csi;
    struct plugins *plugins; /* NULL once they are stopping */
    struct tree allocs;      /* of alloc_runner, by ID */
    struct strings damaged;  /* the IDs of allocations that could not be recovered */
    runner_change_fn *on_change;
    callback_fn *on_closed; /* set once closing */
    void *ctx;
    void (*on_destroyed)(void *ctx, const char *id);
    void *destroyed_ctx;
    bool volumes_stopped;
    uint64_t recovered_at_ms; /* 0 if no earlier agent left an allocation */
};

static struct runner *runner_of(struct alloc_host *host) {
    return CONTAINER_OF(host, struct runner, host);
}

/* Servers give the ports of a lost allocation away once it is replaced, while it may still run. */
static bool awaits_port(const struct runner *runner, const struct alloc *alloc) {
    VEC_EACH (const struct port_request, port, &alloc->ports)
        TREE_EACH (each, &runner->allocs, "") {
            const struct alloc *other = alloc_runner_alloc(each->value);
            if (other->desired == DESIRED_STOP && !alloc_is_finished(other) &&
                alloc_owns_port(other, (uint16_t)port->value))
                return true;
        }
    return false;
}

/* Follows the whole chain of predecessors, because the last may have been stopped while it waited
 * for an earlier one. */
static bool may_start(struct alloc_host *host, const struct alloc *alloc) {
    const struct runner *runner = runner_of(host);
    if (alloc->status == CLIENT_PENDING && awaits_port(runner, alloc))
        return false;
    for (size_t steps = runner->allocs.count; steps > 0; steps--) {
        alloc = runner_alloc(runner, alloc->previous_id);
        if (!alloc || !alloc_is_finished(alloc))
            return !alloc;
    }
    return true;
}

static enum client_status slot_status(struct alloc_host *host, const char *slot) {
    enum client_status furthest = CLIENT_PENDING;
    TREE_EACH (each, &runner_of(host)->allocs, "")
        furthest = MAX(furthest, alloc_runner_slot_status(each->value, slot));
    return furthest;
}

static void on_alloc_change(struct alloc_host *host, const struct alloc *alloc) {
    struct runner *runner = runner_of(host);
    if (alloc_is_finished(alloc)) {
        mounter_wake(&runner->csi);
        TREE_EACH (each, &runner->allocs, "")
            if (alloc_runner_alloc(each->value)->status == CLIENT_PENDING)
                alloc_runner_wake(each->value);
    }
    if (!runner->on_closed)
        runner->on_change(runner->ctx, alloc);
}

static void runner_free(struct runner *runner) {
    csi_deinit(&runner->csi);
    volumes_free(runner->host.volumes);
    fd_close(&runner->lock);
    strings_clear(&runner->damaged);
    record_free(&identity_type, runner->identity);
    record_free(&node_type, runner->node);
    free(runner);
}

static void finish_closing(void *ctx) {
    struct runner *runner = ctx;
    callback_fn *done = runner->on_closed;
    void *done_ctx = runner->ctx;
    runner_free(runner);
    done(done_ctx);
}

static void finish_if_closed(struct runner *runner) {
    if (runner->volumes_stopped && !runner->allocs.count && runner->plugins)
        plugins_stop(TAKE(runner->plugins), finish_closing, runner);
}

static void on_volumes_stopped(void *ctx) {
    struct runner *runner = ctx;
    runner->volumes_stopped = true;
    finish_if_closed(runner);
}

static bool is_live(void *ctx, const char *alloc_id) {
    const struct alloc *alloc = runner_alloc(ctx, alloc_id);
    return alloc && !alloc_is_finished(alloc);
}

static void on_alloc_gone(struct alloc_host *host, const struct alloc *alloc, bool was_destroyed) {
    struct runner *runner = runner_of(host);
    tree_remove(&runner->allocs, alloc->id);
    if (was_destroyed && runner->on_destroyed)
        runner->on_destroyed(runner->destroyed_ctx, alloc->id);
    finish_if_closed(runner);
}

/* One allocation that cannot be read must not keep the node from running the others. */
static void recover_alloc(struct runner *runner, const char *id) {
    struct error err;
    struct alloc_runner *alloc = alloc_runner_recover(&runner->host, id, &err);
    if (alloc) {
        tree_put(&runner->allocs, id, alloc);
        runner->recovered_at_ms = loop_now_ms();
    } else if (err.code != ERR_NOT_FOUND) {
        log_error("cannot recover allocation %s: %s", id, err.message);
        strings_add(&runner->damaged, id);
        runner->recovered_at_ms = loop_now_ms();
    }
}

static void on_node_change(void *ctx) {
    struct runner *runner = ctx;
    if (runner->plugins && !runner->on_closed)
        runner->on_change(runner->ctx, NULL);
}

static int recover_allocs(struct runner *runner, const struct node_config *config,
                          struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/client/allocs", runner->host.data_dir);
    DIR *folders = opendir(path);
    if (!folders)
        return error_errno(err, "open %s", path);
    runner->plugins = plugins_start(config, runner->node, on_node_change, runner);
    for (const struct dirent *entry; (entry = readdir(folders));)
        if (id_is_valid(entry->d_name))
            recover_alloc(runner, entry->d_name);
    closedir(folders);
    return 0;
}

static int load(struct runner *runner, const struct node_config *config, struct error *err) {
    if (state_check_formats(config->data_dir, err) < 0 ||
        (runner->lock = state_lock(config->data_dir, err)) < 0 ||
        !(runner->identity = identity_load(config->data_dir, err)) ||
        !(runner->node = fingerprint_node(config, runner->identity->id, err)))
        return -1;
    runner->host = (struct alloc_host){runner->node,
                                       config->data_dir,
                                       may_start,
                                       slot_status,
                                       on_alloc_change,
                                       on_alloc_gone,
                                       volumes_open(config, runner->node, is_live, runner, err),
                                       &runner->csi};
    runner->csi = (struct csi){runner->node, is_live, on_node_change, .ctx = runner};
    if (!runner->host.volumes || csi_init(&runner->csi, config->data_dir, err) < 0)
        return -1;
    return recover_allocs(runner, config, err);
}

struct runner *runner_open(const struct node_config *config, runner_change_fn *on_change, void *ctx,
                           struct error *err) {
    signal(SIGPIPE, SIG_IGN); /* a command may close its input at any time */
    struct runner *runner = NEW(struct runner);
    runner->on_change = on_change;
    runner->ctx = ctx;
    if (load(runner, config, err) == 0)
        return runner;
    runner_free(runner);
    return NULL;
}

void runner_close(struct runner *runner, bool stop_tasks, callback_fn *done, void *ctx) {
    plugins_begin_shutdown(runner->plugins);
    runner->on_closed = done;
    runner->ctx = ctx;
    TREE_EACH (each, &runner->allocs, "")
        alloc_runner_close(each->value, stop_tasks);
    volumes_stop(runner->host.volumes, on_volumes_stopped, runner);
}

const struct node *runner_node(const struct runner *runner) {
    return runner->node;
}

const char *runner_node_secret(const struct runner *runner) {
    return runner->identity->secret;
}

bool runner_has_just_recovered(const struct runner *runner) {
    return runner->recovered_at_ms && loop_now_ms() - runner->recovered_at_ms < RECENT_RECOVERY_MS;
}

struct volumes *runner_volumes(const struct runner *runner) {
    return runner->host.volumes;
}

struct csi *runner_csi(const struct runner *runner) {
    return runner->host.csi;
}

const struct alloc *runner_alloc(const struct runner *runner, const char *id) {
    const struct alloc_runner *alloc = tree_get(&runner->allocs, id);
    return alloc ? alloc_runner_alloc(alloc) : NULL;
}

const struct group *runner_group(const struct runner *runner, const char *alloc_id) {
    const struct alloc_runner *alloc = tree_get(&runner->allocs, alloc_id);
    return alloc ? alloc_runner_group(alloc) : NULL;
}

const char *runner_network(const struct runner *runner, const char *alloc_id) {
    const struct alloc_runner *alloc = tree_get(&runner->allocs, alloc_id);
    return alloc ? alloc_runner_network(alloc) : "";
}

const char *runner_address(const struct runner *runner, const char *alloc_id) {
    const struct alloc_runner *alloc = tree_get(&runner->allocs, alloc_id);
    return alloc ? alloc_runner_address(alloc) : "";
}

void runner_list_allocs(const struct runner *runner, struct vec *allocs) {
    TREE_EACH (each, &runner->allocs, "")
        vec_push(allocs, (void *)alloc_runner_alloc(each->value));
}

struct alloc_runner *runner_find(const struct runner *runner, const char *id, struct error *err) {
    struct alloc_runner *alloc = tree_get(&runner->allocs, id);
    if (!alloc)
        error_set(err, ERR_NOT_FOUND, "allocation %s is not running on its node", id);
    else if (alloc_runner_is_collected(alloc))
        error_set(err, ERR_GONE, "allocation %s has been garbage collected on its node", id);
    else
        return alloc;
    return NULL;
}

void runner_list_uncollected(const struct runner *runner, struct vec *alloc_runners) {
    TREE_EACH (each, &runner->allocs, "")
        if (!alloc_runner_is_collected(each->value) && !alloc_runner_is_unknown(each->value))
            vec_push(alloc_runners, each->value);
}

bool runner_is_damaged(const struct runner *runner, const char *id) {
    return !runner_alloc(runner, id) && strings_contain(&runner->damaged, id);
}

void runner_start_alloc(struct runner *runner, const struct alloc *alloc, const struct job *job) {
    if (!id_is_valid(alloc->id))
        log_error("\"%s\" is not the ID of an allocation", alloc->id);
    else if (runner_is_damaged(runner, alloc->id))
        tree_put(&runner->allocs, alloc->id, alloc_runner_rebuild(&runner->host, alloc, job));
    else if (!runner_alloc(runner, alloc->id))
        tree_put(&runner->allocs, alloc->id, alloc_runner_start(&runner->host, alloc, job));
}

void runner_stop_alloc(struct runner *runner, const char *id) {
    struct alloc_runner *alloc = tree_get(&runner->allocs, id);
    if (alloc)
        alloc_runner_stop(alloc);
}

void runner_destroy_alloc(struct runner *runner, const char *id) {
    struct alloc_runner *alloc = tree_get(&runner->allocs, id);
    if (alloc)
        alloc_runner_destroy(alloc);
}

void runner_on_destroyed(struct runner *runner, void (*on_destroyed)(void *ctx, const char *id),
                         void *ctx) {
    runner->on_destroyed = on_destroyed;
    runner->destroyed_ctx = ctx;
}

void runner_set_unknown(struct runner *runner, const char *id, bool unknown) {
    struct alloc_runner *alloc = tree_get(&runner->allocs, id);
    if (alloc)
        alloc_runner_set_unknown(alloc, unknown);
}

struct source *runner_exec(struct runner *runner, const char *alloc_id, const char *task,
                           const struct exec_spec *spec, bool *reaches_host, struct error *err) {
    struct alloc_runner *alloc = runner_find(runner, alloc_id, err);
    struct task_runner *found = alloc ? alloc_runner_task(alloc, task, err) : NULL;
    return found ? task_runner_exec(found, spec, reaches_host, err) : NULL;
}
