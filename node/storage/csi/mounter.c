#include "node/storage/csi/mounter.h"

#include "base/log.h"
#include "base/text.h"
#include "node/storage/csi/mount_step.h"

#define FIRST_RETRY_MS 250
#define MAX_RETRY_MS 30000

struct listener {
    mount_result_fn *on_result;
    void *ctx;
};

enum mount_state {
    MOUNT_NEW,      /* nothing of it is on disk, and no plugin has heard of it */
    MOUNT_RECORDED, /* its record may be on disk, so releasing it takes every step */
    MOUNT_PUBLISHED,
};

struct mount {
    struct mount_plan plan;
    enum mount_state state;
    bool has_failed;
    struct listener requester; /* zero unless an allocation is waiting for the mount */
    struct vec release_listeners;
};

/* The mounts of one volume, of which one at a time is being mounted or released. */
struct volume_queue {
    struct csi *csi;
    char *key;
    struct vec mounts;
    struct mount *current; /* NULL between operations */
    enum step step;
    struct csi_request *request;
    struct disk_work *disk_work;
    struct timer pause;
    uint64_t retry_ms;
    struct error last_logged;
};

/* Has its own copies, because the agent may stop meanwhile. */
struct disk_work {
    struct volume_queue *queue; /* NULL once the queue is freed */
    char *root;
    struct mount_record *record;
    enum step step;
    bool with_staging;
    int result;
    struct error err;
};

static struct volume_queue *find_queue(const struct csi *csi, const char *namespace,
                                       const char *volume_id) {
    AUTO_FREE char *key = xasprintf("%s/%s", namespace, volume_id);
    return tree_get(&csi->volumes, key);
}

static struct mount *mount_of(const struct volume_queue *queue, const char *alloc_id) {
    if (queue)
        VEC_EACH (struct mount, mount, &queue->mounts)
            if (text_equal(mount->plan.record->alloc_id, alloc_id))
                return mount;
    return NULL;
}

static struct mount *mount_add(struct csi *csi, struct mount_record *record) {
    struct volume_queue *queue = find_queue(csi, record->namespace, record->volume_id);
    if (!queue) {
        queue = NEW(struct volume_queue);
        *queue =
            (struct volume_queue){csi, xasprintf("%s/%s", record->namespace, record->volume_id),
                                  .retry_ms = FIRST_RETRY_MS};
        tree_put(&csi->volumes, queue->key, queue);
    }
    struct mount *mount = NEW(struct mount);
    mount->plan.record = record;
    vec_push(&queue->mounts, mount);
    return mount;
}

static void mount_free(struct mount *mount) {
    record_free(&mount_record_type, mount->plan.record);
    record_free(&csi_volume_type, mount->plan.volume);
    record_free(&csi_claim_type, mount->plan.claim);
    strings_clear(&mount->plan.sensitive);
    vec_clear(&mount->release_listeners);
    free(mount);
}

static void queue_free(struct volume_queue *queue) {
    tree_remove(&queue->csi->volumes, queue->key);
    csi_request_cancel(queue->request);
    if (queue->disk_work)
        queue->disk_work->queue = NULL;
    timer_stop(&queue->pause);
    VEC_EACH (struct mount, mount, &queue->mounts)
        mount_free(mount);
    vec_clear(&queue->mounts);
    free(queue->key);
    free(queue);
}

static bool shares_staging(const struct volume_queue *queue, enum mount_state at_least) {
    const struct mount_record *own = queue->current->plan.record;
    VEC_EACH (const struct mount, other, &queue->mounts)
        if (other != queue->current && other->state >= at_least &&
            text_equal(other->plan.record->usage, own->usage) &&
            text_equal(other->plan.record->folder, own->folder))
            return true;
    return false;
}

static void notify_requester(struct mount *mount, const struct error *err) {
    struct listener requester = mount->requester;
    if (!err || !csi_error_may_pass(err))
        mount->requester = (struct listener){0};
    if (requester.on_result)
        requester.on_result(requester.ctx, mount->plan.record->volume_id, err);
}

static void notify_release_listeners(struct mount *mount, const struct error *err) {
    while (mount->release_listeners.count) {
        AUTO_FREE struct listener *listener = mount->release_listeners.items[0];
        vec_remove(&mount->release_listeners, listener);
        listener->on_result(listener->ctx, mount->plan.record->volume_id, err);
    }
}

static void on_pause_over(void *ctx) {
    mounter_wake(((struct volume_queue *)ctx)->csi);
}

/* A release that fails blocks every other operation on the volume, so all who wait are told. */
static void fail_release(struct volume_queue *queue, struct mount *mount, struct error *err) {
    err->code = ERR_UNAVAILABLE;
    if (!text_equal(queue->last_logged.message, err->message))
        log_warn("cannot release CSI volume %s of allocation %.8s yet: %s", queue->key,
                 mount->plan.record->alloc_id, err->message);
    queue->last_logged = *err;
    VEC_EACH (struct mount, each, &queue->mounts)
        notify_release_listeners(each, err);
    error_wrap(err, "allocation %.8s has yet to release it", mount->plan.record->alloc_id);
    VEC_EACH (struct mount, each, &queue->mounts)
        notify_requester(each, err);
    /* So that the other releases get their turn. */
    vec_remove(&queue->mounts, mount);
    vec_push(&queue->mounts, mount);
}

static void fail(struct volume_queue *queue, struct error *err) {
    struct mount *mount = TAKE(queue->current);
    mount->has_failed = true;
    timer_start(&queue->pause, queue->retry_ms, on_pause_over, queue);
    queue->retry_ms = MIN(queue->retry_ms * 2, MAX_RETRY_MS);
    if (queue->step < STEP_UNPUBLISH)
        notify_requester(mount, err);
    else
        fail_release(queue, mount, err);
}

static void succeed(struct volume_queue *queue) {
    struct mount *mount = TAKE(queue->current);
    queue->retry_ms = FIRST_RETRY_MS;
    queue->last_logged = (struct error){0};
    mounter_wake(queue->csi);
    if (queue->step == STEP_PUBLISHED) {
        mount->state = MOUNT_PUBLISHED;
        notify_requester(mount, NULL);
    } else {
        vec_remove(&queue->mounts, mount);
        notify_release_listeners(mount, NULL);
        mount_free(mount);
    }
}

static void take_step(struct volume_queue *queue, enum step step);
static void start_disk_work(struct volume_queue *queue);

static void on_answered(void *ctx, const void *reply, const struct error *failure) {
    struct volume_queue *queue = ctx;
    queue->request = NULL;
    if (!failure) {
        take_step(queue, queue->step + 1);
        return;
    }
    /* NOT_FOUND does not say that the volume is unmounted, so the kernel is asked. */
    if (failure->code == ERR_NOT_FOUND && queue->step >= STEP_UNPUBLISH) {
        start_disk_work(queue);
        return;
    }
    struct error err = *failure;
    error_wrap(&err, "%s", mount_step_name(queue->step));
    fail(queue, &err);
}

static void do_disk_work(void *ctx) {
    struct disk_work *work = ctx;
    struct error *err = &work->err;
    if (work->step == STEP_SAVE)
        work->result = mount_record_save(work->root, work->record, err);
    else if (work->step == STEP_REMOVE)
        work->result = mount_record_remove(work->root, work->record, work->with_staging, err);
    else if (mount_record_confirm_unmounted(work->root, work->record, work->step == STEP_UNSTAGE,
                                            err) < 0)
        work->result = error_wrap(err, "%s: volume not found", mount_step_name(work->step));
}

static void on_disk_work_done(void *ctx) {
    AUTO_FREE struct disk_work *work = ctx;
    struct volume_queue *queue = work->queue;
    free(work->root);
    record_free(&mount_record_type, work->record);
    if (!queue)
        return;
    queue->disk_work = NULL;
    if (work->result < 0)
        fail(queue, &work->err);
    else
        take_step(queue, queue->step + 1);
}

static void start_disk_work(struct volume_queue *queue) {
    queue->current->state = MOUNT_RECORDED;
    queue->disk_work = NEW(struct disk_work);
    *queue->disk_work = (struct disk_work){
        queue, xstrdup(queue->csi->root),
        record_copy(&mount_record_type, queue->current->plan.record), .step = queue->step,
        .with_staging = !shares_staging(queue, MOUNT_RECORDED)};
    loop_work(do_disk_work, on_disk_work_done, queue->disk_work);
}

static bool can_skip_step(const struct volume_queue *queue, const struct csi_task *plugin) {
    bool stages = plugin->prober.instance->stages;
    if (queue->step == STEP_STAGE) /* after a failure, stage again even if another mount has */
        return !stages || (shares_staging(queue, MOUNT_PUBLISHED) && !queue->current->has_failed);
    return queue->step == STEP_UNSTAGE && (!stages || shares_staging(queue, MOUNT_RECORDED));
}

static void take_step(struct volume_queue *queue, enum step step) {
    struct mount_record *record = queue->current->plan.record;
    queue->step = step;
    if (step == STEP_PUBLISHED || step == STEP_RELEASED) {
        succeed(queue);
        return;
    }
    if (step < STEP_PUBLISHED && !queue->current->requester.on_result) {
        queue->current = NULL;
        mounter_wake(queue->csi);
        return;
    }
    if (step == STEP_REMOVE) {
        start_disk_work(queue);
        return;
    }
    struct error err;
    const struct csi_task *plugin = csi_find_node_plugin(
        queue->csi, record->plugin_id, *record->folder ? record->folder : NULL, &err);
    if (plugin && !*record->folder)
        text_replace(&record->folder, plugin->folder);
    if (!plugin)
        fail(queue, &err);
    else if (step == STEP_SAVE)
        start_disk_work(queue);
    else if (can_skip_step(queue, plugin))
        take_step(queue, step + 1);
    else
        queue->request = mount_step_send(&queue->current->plan, step, plugin, on_answered, queue);
}

static void begin_operation(struct volume_queue *queue) {
    const struct csi *csi = queue->csi;
    struct mount *wanted = NULL;
    VEC_EACH (struct mount, mount, &queue->mounts) {
        if (!csi->is_live(csi->ctx, mount->plan.record->alloc_id)) {
            queue->current = mount;
            mount->state = MIN(mount->state, MOUNT_RECORDED);
            take_step(queue, mount->state == MOUNT_NEW ? STEP_RELEASED : STEP_UNPUBLISH);
            return;
        }
        if (mount->requester.on_result && (!wanted || (wanted->has_failed && !mount->has_failed)))
            wanted = mount;
    }
    if ((queue->current = wanted))
        take_step(queue, STEP_SAVE);
}

static void reconcile(void *ctx) {
    struct csi *csi = ctx;
    CLEANUP(vec_clear) struct vec queues = {0};
    TREE_EACH (each, &csi->volumes, "")
        vec_push(&queues, each->value);
    VEC_EACH (struct volume_queue, queue, &queues) {
        if (!queue->mounts.count)
            queue_free(queue);
        else if (!queue->current && !timer_is_running(&queue->pause))
            begin_operation(queue);
    }
}

void mounter_wake(struct csi *csi) {
    defer(&csi->reconcile, reconcile, csi);
}

static void retry_now(struct volume_queue *queue) {
    timer_stop(&queue->pause);
    mounter_wake(queue->csi);
}

void mounter_retry(struct csi *csi, const char *plugin_id) {
    TREE_EACH (each, &csi->volumes, "") {
        struct volume_queue *queue = each->value;
        VEC_EACH (const struct mount, mount, &queue->mounts) {
            if (text_equal(mount->plan.record->plugin_id, plugin_id)) {
                queue->retry_ms = FIRST_RETRY_MS;
                retry_now(queue);
            }
        }
    }
}

int mounter_request_mount(struct csi *csi, const struct csi_volume *volume,
                          const struct csi_claim *claim, mount_result_fn *on_result, void *ctx,
                          struct error *err) {
    struct mount *mount =
        mount_of(find_queue(csi, claim->namespace, claim->volume_id), claim->alloc_id);
    if (!mount) {
        struct mount_record *record = mount_record_new(volume, claim, err);
        if (!record)
            return -1;
        mount = mount_add(csi, record);
    }
    if (mount->state == MOUNT_PUBLISHED)
        return 0;
    record_free(&csi_volume_type, mount->plan.volume);
    record_free(&csi_claim_type, mount->plan.claim);
    mount->plan.volume = record_copy(&csi_volume_type, volume);
    mount->plan.claim = record_copy(&csi_claim_type, claim);
    sensitive_add_volume(&mount->plan.sensitive, volume);
    mount->requester = (struct listener){on_result, ctx};
    mounter_wake(csi);
    return 0;
}

char *mounter_path(const struct csi *csi, const struct alloc *alloc, const char *volume_id) {
    const struct mount *mount = mount_of(find_queue(csi, alloc->namespace, volume_id), alloc->id);
    if (!mount || mount->state != MOUNT_PUBLISHED)
        return NULL;
    AUTO_FREE char *target = mount_target_path(mount->plan.record);
    return xasprintf("%s/%s/%s", csi->root, mount->plan.record->folder, target);
}

bool mounter_await_release(struct csi *csi, const struct csi_claim *claim,
                           mount_result_fn *on_result, void *ctx) {
    struct volume_queue *queue = find_queue(csi, claim->namespace, claim->volume_id);
    struct mount *mount = mount_of(queue, claim->alloc_id);
    if (!mount)
        return false;
    struct listener *listener = NEW(struct listener);
    *listener = (struct listener){on_result, ctx};
    vec_push(&mount->release_listeners, listener);
    retry_now(queue);
    return true;
}

static void forget_listener(struct mount *mount, const void *ctx) {
    if (mount->requester.ctx == ctx)
        mount->requester = (struct listener){0};
    VEC_EACH (struct listener, listener, &mount->release_listeners) {
        if (listener->ctx == ctx) {
            vec_remove(&mount->release_listeners, listener);
            free(listener);
            return;
        }
    }
}

void mounter_cancel(struct csi *csi, const void *ctx) {
    TREE_EACH (each, &csi->volumes, "")
        VEC_EACH (struct mount, mount, &((struct volume_queue *)each->value)->mounts)
            forget_listener(mount, ctx);
}

int mounter_load(struct csi *csi, struct error *err) {
    CLEANUP(vec_clear) struct vec records = {0};
    if (mount_records_load(csi->root, &records, err) < 0)
        return -1;
    VEC_EACH (struct mount_record, record, &records)
        mount_add(csi, record)->state = MOUNT_RECORDED;
    mounter_wake(csi);
    return 0;
}

void mounter_clear(struct csi *csi) {
    for (struct volume_queue *queue; (queue = tree_any(&csi->volumes));)
        queue_free(queue);
    defer_cancel(&csi->reconcile);
}
