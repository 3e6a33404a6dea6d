#include "gateway/recording/upkeep.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/tree.h"
#include "gateway/recording/lane.h"
#include "gateway/recording/retention.h"

#define ROUND_DELAY_MS 500
#define MIN_SWEEP_INTERVAL_NS SECOND_NS
#define MAX_SWEEP_INTERVAL_NS (10 * MINUTE_NS)

struct upkeep {
    const char *root;
    const struct recording_config *config;
    struct tree unsynced; /* a set of paths */
    int64_t swept_bytes, added_bytes;
    bool sweep_is_due, is_stopping;
    struct timer round_timer, sweep_timer;
    struct lane lane;
    struct lane_job job;
    struct { /* the thread's, while the job runs */
        struct tree paths;
        bool sweeps;
        int64_t bytes_left;
    } round;
    callback_fn *stopped;
    void *ctx;
};

static void begin_round(void *ctx) {
    struct upkeep *upkeep = ctx;
    int64_t limit = upkeep->config->max_bytes;
    bool is_over = limit && upkeep->swept_bytes + upkeep->added_bytes > limit;
    upkeep->round.paths = upkeep->unsynced;
    upkeep->unsynced = (struct tree){0};
    upkeep->round.sweeps = !upkeep->is_stopping && (upkeep->sweep_is_due || is_over);
    upkeep->sweep_is_due = false;
    if (upkeep->round.sweeps)
        upkeep->added_bytes = 0;
}

static void sync_path(const char *path) {
    struct error err;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 ? errno == ENOENT : fdatasync(fd) == 0)
        return;
    error_errno(&err, "sync %s", path);
    log_error("recording: %s", err.message);
}

static void run_round(void *ctx) {
    struct upkeep *upkeep = ctx;
    if (upkeep->round.sweeps)
        upkeep->round.bytes_left = retention_sweep(upkeep->root, upkeep->config);
    TREE_EACH (node, &upkeep->round.paths, "")
        sync_path(node->key);
    tree_clear(&upkeep->round.paths, NULL);
}

static void on_round_due(void *ctx) {
    struct upkeep *upkeep = ctx;
    lane_add(&upkeep->lane, &upkeep->job);
}

static void schedule(struct upkeep *upkeep) {
    if (!timer_is_running(&upkeep->round_timer))
        timer_start(&upkeep->round_timer, ROUND_DELAY_MS, on_round_due, upkeep);
}

static void end_round(void *ctx) {
    struct upkeep *upkeep = ctx;
    upkeep->swept_bytes = upkeep->round.bytes_left;
    if (!upkeep->is_stopping && (upkeep->unsynced.count || upkeep->sweep_is_due))
        schedule(upkeep);
}

static void on_sweep_due(void *ctx) {
    struct upkeep *upkeep = ctx;
    int64_t interval_ns = upkeep->config->retention_ns / 10;
    if (!interval_ns || interval_ns > MAX_SWEEP_INTERVAL_NS)
        interval_ns = MAX_SWEEP_INTERVAL_NS;
    timer_start(&upkeep->sweep_timer, MAX(interval_ns, MIN_SWEEP_INTERVAL_NS) / MILLISECOND_NS,
                on_sweep_due, upkeep);
    upkeep->sweep_is_due = true;
    if (!upkeep->lane.running)
        schedule(upkeep);
}

struct upkeep *upkeep_start(const char *root, const struct recording_config *config) {
    struct upkeep *upkeep = NEW(struct upkeep);
    upkeep->root = root;
    upkeep->config = config;
    upkeep->job = (struct lane_job){
        .begin = begin_round, .work = run_round, .done = end_round, .ctx = upkeep};
    on_sweep_due(upkeep);
    return upkeep;
}

void upkeep_note(struct upkeep *upkeep, const struct disk_changes *changes) {
    VEC_EACH (char, path, &changes->paths)
        tree_put(&upkeep->unsynced, path, upkeep);
    upkeep->added_bytes += changes->bytes;
    if (upkeep->unsynced.count && !upkeep->lane.running)
        schedule(upkeep);
}

static void on_drained(void *ctx) {
    struct upkeep *upkeep = ctx;
    if (upkeep->unsynced.count) {
        lane_add(&upkeep->lane, &upkeep->job);
        return;
    }
    free_later(upkeep);
    upkeep->stopped(upkeep->ctx);
}

void upkeep_stop(struct upkeep *upkeep, callback_fn *done, void *ctx) {
    upkeep->is_stopping = true;
    upkeep->stopped = done;
    upkeep->ctx = ctx;
    timer_stop(&upkeep->round_timer);
    timer_stop(&upkeep->sweep_timer);
    lane_drain(&upkeep->lane, on_drained, upkeep);
}
