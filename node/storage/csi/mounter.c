#include "node/storage/csi/mounter.h"

#include "base/log.h"
#include "base/text.h"
#include "node/storage/csi/mount_step.h"

#define FIRST_RETRY_MS 250
#define MAX_RETRY_MS 30000

struct listener {
    mount_tried_fn *tried;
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
    struct listener user; /* zero unless it is wanted */
    struct vec release_listeners;
};

struct lane {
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
    struct lane *lane; /* NULL once that has gone */
    char *root;
    struct mount_record *record;
    bool removes, with_staging;
    int result;
    struct error err;
};

static struct lane *lane_of(const struct csi *csi, const char *namespace, const char *volume_id) {
    AUTO_FREE char *key = xasprintf("%s/%s", namespace, volume_id);
    return tree_get(&csi->volumes, key);
}

static struct mount *mount_of(const struct lane *lane, const char *alloc_id) {
    if (lane)
        VEC_EACH (struct mount, mount, &lane->mounts)
            if (text_equal(mount->plan.record->alloc_id, alloc_id))
                return mount;
    return NULL;
}

static struct mount *mount_add(struct csi *csi, struct mount_record *record) {
    struct lane *lane = lane_of(csi, record->namespace, record->volume_id);
    if (!lane) {
        lane = NEW(struct lane);
        *lane = (struct lane){csi, xasprintf("%s/%s", record->namespace, record->volume_id),
                              .retry_ms = FIRST_RETRY_MS};
        tree_put(&csi->volumes, lane->key, lane);
    }
    struct mount *mount = NEW(struct mount);
    mount->plan.record = record;
    vec_push(&lane->mounts, mount);
    return mount;
}

static void mount_free(struct mount *mount) {
    record_free(&mount_record_type, mount->plan.record);
    record_free(&csi_volume_type, mount->plan.volume);
    record_free(&csi_claim_type, mount->plan.claim);
    strings_clear(&mount->plan.hidden);
    vec_clear(&mount->release_listeners);
    free(mount);
}

static void lane_free(struct lane *lane) {
    tree_remove(&lane->csi->volumes, lane->key);
    csi_request_cancel(lane->request);
    if (lane->disk_work)
        lane->disk_work->lane = NULL;
    timer_stop(&lane->pause);
    VEC_EACH (struct mount, mount, &lane->mounts)
        mount_free(mount);
    vec_clear(&lane->mounts);
    free(lane->key);
    free(lane);
}

static bool shares_staging(const struct lane *lane, enum mount_state at_least) {
    const struct mount_record *own = lane->current->plan.record;
    VEC_EACH (const struct mount, other, &lane->mounts)
        if (other != lane->current && other->state >= at_least &&
            text_equal(other->plan.record->usage, own->usage) &&
            text_equal(other->plan.record->folder, own->folder))
            return true;
    return false;
}

static void tell_user(struct mount *mount, const struct error *err) {
    struct listener user = mount->user;
    if (!err || !csi_error_may_pass(err))
        mount->user = (struct listener){0};
    if (user.tried)
        user.tried(user.ctx, mount->plan.record->volume_id, err);
}

static void tell_release_listeners(struct mount *mount, const struct error *err) {
    while (mount->release_listeners.count) {
        AUTO_FREE struct listener *listener = mount->release_listeners.items[0];
        vec_remove(&mount->release_listeners, listener);
        listener->tried(listener->ctx, mount->plan.record->volume_id, err);
    }
}

static void on_pause_over(void *ctx) {
    mounter_wake(((struct lane *)ctx)->csi);
}

/* It holds up everything else that is asked of the volume. */
static void fail_release(struct lane *lane, struct mount *mount, struct error *err) {
    err->code = ERR_UNAVAILABLE;
    if (!text_equal(lane->last_logged.message, err->message))
        log_warn("cannot release CSI volume %s of allocation %.8s yet: %s", lane->key,
                 mount->plan.record->alloc_id, err->message);
    lane->last_logged = *err;
    VEC_EACH (struct mount, each, &lane->mounts)
        tell_release_listeners(each, err);
    error_wrap(err, "allocation %.8s has yet to release it", mount->plan.record->alloc_id);
    VEC_EACH (struct mount, each, &lane->mounts)
        tell_user(each, err);
    /* So that the other releases get their turn. */
    vec_remove(&lane->mounts, mount);
    vec_push(&lane->mounts, mount);
}

static void fail(struct lane *lane, struct error *err) {
    struct mount *mount = TAKE(lane->current);
    mount->has_failed = true;
    timer_start(&lane->pause, lane->retry_ms, on_pause_over, lane);
    lane->retry_ms = MIN(lane->retry_ms * 2, MAX_RETRY_MS);
    if (lane->step < STEP_UNPUBLISH)
        tell_user(mount, err);
    else
        fail_release(lane, mount, err);
}

static void succeed(struct lane *lane) {
    struct mount *mount = TAKE(lane->current);
    lane->retry_ms = FIRST_RETRY_MS;
    lane->last_logged = (struct error){0};
    mounter_wake(lane->csi);
    if (lane->step == STEP_PUBLISHED) {
        mount->state = MOUNT_PUBLISHED;
        tell_user(mount, NULL);
    } else {
        vec_remove(&lane->mounts, mount);
        tell_release_listeners(mount, NULL);
        mount_free(mount);
    }
}

static void take_step(struct lane *lane, enum step step);

static void on_answered(void *ctx, const void *reply, const struct error *failure) {
    struct lane *lane = ctx;
    lane->request = NULL;
    if (!failure) {
        take_step(lane, lane->step + 1);
        return;
    }
    struct error err = *failure;
    error_wrap(&err, "%s", mount_step_name(lane->step));
    fail(lane, &err);
}

static void do_disk_work(void *ctx) {
    struct disk_work *work = ctx;
    work->result = work->removes ? mount_record_remove(work->root, work->record, work->with_staging,
                                                       &work->err)
                                 : mount_record_save(work->root, work->record, &work->err);
}

static void on_disk_work_done(void *ctx) {
    AUTO_FREE struct disk_work *work = ctx;
    struct lane *lane = work->lane;
    free(work->root);
    record_free(&mount_record_type, work->record);
    if (!lane)
        return;
    lane->disk_work = NULL;
    if (work->result < 0)
        fail(lane, &work->err);
    else
        take_step(lane, lane->step + 1);
}

static void start_disk_work(struct lane *lane) {
    lane->current->state = MOUNT_RECORDED;
    lane->disk_work = NEW(struct disk_work);
    *lane->disk_work = (struct disk_work){
        lane, xstrdup(lane->csi->root), record_copy(&mount_record_type, lane->current->plan.record),
        .removes = lane->step == STEP_REMOVE,
        .with_staging = !shares_staging(lane, MOUNT_RECORDED)};
    loop_work(do_disk_work, on_disk_work_done, lane->disk_work);
}

static bool is_needless(const struct lane *lane, const struct csi_task *plugin) {
    bool stages = plugin->prober.instance->stages;
    if (lane->step == STEP_STAGE) /* after a failure, the other's staging is in doubt */
        return !stages || (shares_staging(lane, MOUNT_PUBLISHED) && !lane->current->has_failed);
    return lane->step == STEP_UNSTAGE && (!stages || shares_staging(lane, MOUNT_RECORDED));
}

static void take_step(struct lane *lane, enum step step) {
    struct mount_record *record = lane->current->plan.record;
    lane->step = step;
    if (step == STEP_PUBLISHED || step == STEP_RELEASED) {
        succeed(lane);
        return;
    }
    if (step < STEP_PUBLISHED && !lane->current->user.tried) {
        lane->current = NULL;
        mounter_wake(lane->csi);
        return;
    }
    if (step == STEP_REMOVE) {
        start_disk_work(lane);
        return;
    }
    struct error err;
    const struct csi_task *plugin = csi_find_node_plugin(
        lane->csi, record->plugin_id, *record->folder ? record->folder : NULL, &err);
    if (plugin && !*record->folder)
        text_replace(&record->folder, plugin->folder);
    if (!plugin)
        fail(lane, &err);
    else if (step == STEP_SAVE)
        start_disk_work(lane);
    else if (is_needless(lane, plugin))
        take_step(lane, step + 1);
    else
        lane->request = mount_step_send(&lane->current->plan, step, plugin, on_answered, lane);
}

static void begin_operation(struct lane *lane) {
    const struct csi *csi = lane->csi;
    struct mount *wanted = NULL;
    VEC_EACH (struct mount, mount, &lane->mounts) {
        if (!csi->is_live(csi->ctx, mount->plan.record->alloc_id)) {
            lane->current = mount;
            mount->state = MIN(mount->state, MOUNT_RECORDED);
            take_step(lane, mount->state == MOUNT_NEW ? STEP_RELEASED : STEP_UNPUBLISH);
            return;
        }
        if (mount->user.tried && (!wanted || (wanted->has_failed && !mount->has_failed)))
            wanted = mount;
    }
    if ((lane->current = wanted))
        take_step(lane, STEP_SAVE);
}

static void reconcile(void *ctx) {
    struct csi *csi = ctx;
    CLEANUP(vec_clear) struct vec lanes = {0};
    TREE_EACH (each, &csi->volumes, "")
        vec_push(&lanes, each->value);
    VEC_EACH (struct lane, lane, &lanes) {
        if (!lane->mounts.count)
            lane_free(lane);
        else if (!lane->current && !timer_is_running(&lane->pause))
            begin_operation(lane);
    }
}

void mounter_wake(struct csi *csi) {
    defer(&csi->reconcile, reconcile, csi);
}

static void hurry(struct lane *lane) {
    timer_stop(&lane->pause);
    mounter_wake(lane->csi);
}

void mounter_retry(struct csi *csi, const char *plugin_id) {
    TREE_EACH (each, &csi->volumes, "") {
        struct lane *lane = each->value;
        VEC_EACH (const struct mount, mount, &lane->mounts) {
            if (text_equal(mount->plan.record->plugin_id, plugin_id)) {
                lane->retry_ms = FIRST_RETRY_MS;
                hurry(lane);
            }
        }
    }
}

int mounter_want(struct csi *csi, const struct csi_volume *volume, const struct csi_claim *claim,
                 mount_tried_fn *tried, void *ctx, struct error *err) {
    struct mount *mount =
        mount_of(lane_of(csi, claim->namespace, claim->volume_id), claim->alloc_id);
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
    hidden_add_volume(&mount->plan.hidden, volume);
    mount->user = (struct listener){tried, ctx};
    mounter_wake(csi);
    return 0;
}

char *mounter_path(const struct csi *csi, const struct alloc *alloc, const char *volume_id) {
    const struct mount *mount = mount_of(lane_of(csi, alloc->namespace, volume_id), alloc->id);
    if (!mount || mount->state != MOUNT_PUBLISHED)
        return NULL;
    AUTO_FREE char *target = mount_target_path(mount->plan.record);
    return xasprintf("%s/%s/%s", csi->root, mount->plan.record->folder, target);
}

bool mounter_await_release(struct csi *csi, const struct csi_claim *claim, mount_tried_fn *tried,
                           void *ctx) {
    struct lane *lane = lane_of(csi, claim->namespace, claim->volume_id);
    struct mount *mount = mount_of(lane, claim->alloc_id);
    if (!mount)
        return false;
    struct listener *listener = NEW(struct listener);
    *listener = (struct listener){tried, ctx};
    vec_push(&mount->release_listeners, listener);
    hurry(lane);
    return true;
}

static void forget_listener(struct mount *mount, const void *ctx) {
    if (mount->user.ctx == ctx)
        mount->user = (struct listener){0};
    VEC_EACH (struct listener, listener, &mount->release_listeners) {
        if (listener->ctx == ctx) {
            vec_remove(&mount->release_listeners, listener);
            free(listener);
            return;
        }
    }
}

void mounter_forget(struct csi *csi, const void *ctx) {
    TREE_EACH (each, &csi->volumes, "")
        VEC_EACH (struct mount, mount, &((struct lane *)each->value)->mounts)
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
    for (struct lane *lane; (lane = tree_any(&csi->volumes));)
        lane_free(lane);
    defer_cancel(&csi->reconcile);
}
