#include "gateway/audit/recording/maintenance.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/recording/retention.h"
#include "store/tables.h"

#define ROUND_DELAY_MS 500
#define WARNING_INTERVAL_MS (HOUR_NS / MILLISECOND_NS)
#define MIN_RECORDINGS 100000 /* at least this many fit, however low history_count is */

struct maintenance {
    const struct recording_config *config;
    char *clock_path;
    struct tree unsynced; /* a set of paths */

    struct quota disk;               /* what the last sweep found, plus `unwritten` and `unswept` */
    struct quota unwritten, unswept; /* charges that a sweep may not find */
    struct tree over_share;          /* a set of the accounts refused since the last timed sweep */
    int64_t shared_bytes, opening_bytes;
    struct recordings_usage usage;
    uint64_t next_warning_ms;
    int64_t index_bytes; /* counts as used, but gives way to recordings */
    const struct recordings_observer *observer;
    void *observer_ctx;

    bool sweep_is_due, round_is_running, is_stopping;
    struct timer round_timer, sweep_timer;
    struct work_queue work_queue;
    struct work_item job;
    struct { /* belongs to the worker thread while the job runs */
        struct tree paths;
        bool sweeps;
        int64_t steady_ns; /* to save, or 0 */
        int64_t spare_bytes;
        struct retention retention;
    } round;
    callback_fn *stopped;
    void *ctx;
};

static void begin_round(void *ctx) {
    struct maintenance *maintenance = ctx;
    maintenance->round.paths = maintenance->unsynced;
    maintenance->unsynced = (struct tree){0};
    maintenance->round.sweeps = maintenance->sweep_is_due && !maintenance->is_stopping;
    maintenance->round.steady_ns =
        maintenance->sweep_is_due || maintenance->is_stopping ? clock_steady_ns() : 0;
    maintenance->sweep_is_due = false;
    if (!maintenance->round.sweeps)
        return;
    quota_deinit(&maintenance->unswept);
    maintenance->round.retention.now_ns = clock_settled_ns();
    maintenance->round.retention.index_bytes = maintenance->index_bytes;
    TREE_EACH (each, &maintenance->over_share, "")
        tree_put(&maintenance->round.retention.over_share, each->key, maintenance);
}

static void sync_path(const char *path) {
    struct error err;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 ? errno == ENOENT : fdatasync(fd) == 0)
        return;
    error_errno(&err, "sync %s", path);
    log_error("recording: %s", err.message);
}

static void save_clock(const char *path, int64_t steady_ns) {
    AUTO_FREE char *text = time_format(steady_ns);
    struct error err;
    if (file_replace(path, span_of_text(text), 0600, &err) < 0)
        log_warn("cannot save the time: %s", err.message);
}

/* Restores the saved time, so that a server that starts with a wrong clock deletes nothing early.
 * With no saved time, the start of the region's latest session serves. */
static void load_clock(const char *path, struct view *view) {
    AUTO_BUF struct buf text = {0};
    struct view_cursor cursor;
    const struct session_info *latest = view_last_quietly(view, &cursor, SESSIONS_BY_START, "");
    struct error err;
    int64_t saved_ns;
    if (file_read(path, KIB, &text, &err) == 0 && time_parse(buf_text(&text), &saved_ns, &err) == 0)
        clock_resume(saved_ns);
    else if (latest)
        clock_resume(MIN(latest->start_time_ns, clock_now_ns()));
}

static void run_round(void *ctx) {
    struct maintenance *maintenance = ctx;
    if (maintenance->round.sweeps)
        retention_sweep(&maintenance->round.retention);
    TREE_EACH (node, &maintenance->round.paths, "")
        sync_path(node->key);
    tree_clear(&maintenance->round.paths, NULL);
    if (maintenance->round.steady_ns)
        save_clock(maintenance->clock_path, maintenance->round.steady_ns);
    maintenance->round.spare_bytes = retention_spare_bytes(maintenance->round.retention.root);
}

static void on_round_due(void *ctx) {
    struct maintenance *maintenance = ctx;
    maintenance->round_is_running = true;
    work_queue_add(&maintenance->work_queue, &maintenance->job);
}

static void schedule(struct maintenance *maintenance) {
    if (!maintenance->round_is_running && !maintenance->is_stopping &&
        !timer_is_running(&maintenance->round_timer))
        timer_start(&maintenance->round_timer, ROUND_DELAY_MS, on_round_due, maintenance);
}

static void add_charges(struct quota *to, const struct quota *from) {
    TREE_EACH (each, &from->held, "")
        quota_charge(to, each->key, quota_held(from, each->key));
}

static void apply_sweep_result(struct maintenance *maintenance, struct retention *retention) {
    quota_deinit(&maintenance->disk);
    maintenance->disk.held = retention->accounts.held;
    maintenance->disk.used = retention->accounts.used;
    retention->accounts = (struct quota){0};
    add_charges(&maintenance->disk, &maintenance->unwritten);
    add_charges(&maintenance->disk, &maintenance->unswept);
    maintenance->shared_bytes = retention->shared_bytes;
    maintenance->opening_bytes = retention->recording_overhead_bytes + FILE_OVERHEAD_BYTES;
    maintenance->usage.evicted_files = retention->evicted_files;
}

static void measure(struct maintenance *maintenance) {
    struct recordings_usage *usage = &maintenance->usage;
    usage->bytes = maintenance->shared_bytes + maintenance->disk.used + maintenance->index_bytes;
    usage->capacity =
        retention_capacity(maintenance->config, usage->bytes - maintenance->unwritten.used,
                           maintenance->round.spare_bytes);
    maintenance->disk.capacity =
        MAX(usage->capacity - maintenance->shared_bytes, 1); /* 0 is no limit */
    usage->is_low = usage->bytes >= usage->capacity * RETENTION_WARN_PERCENT / 100;
    if (!usage->is_low || loop_now_ms() < maintenance->next_warning_ms)
        return;
    maintenance->next_warning_ms = loop_now_ms() + WARNING_INTERVAL_MS;
    log_warn(
        "recording: recordings take %jd of the %jd MiB that they may, with their index. From %d%% "
        "without it, the oldest are deleted early if over a week old; with no room, recorded "
        "sessions are refused. %s",
        (intmax_t)usage->bytes / (intmax_t)MIB, (intmax_t)usage->capacity / (intmax_t)MIB,
        RETENTION_EVICT_PERCENT,
        usage->capacity == maintenance->config->max_bytes ? "Raise recording.max_size_mb"
                                                          : "Make room on the disk of data_dir");
}

static void end_round(void *ctx) {
    struct maintenance *maintenance = ctx;
    maintenance->round_is_running = false;
    if (maintenance->round.sweeps)
        apply_sweep_result(maintenance, &maintenance->round.retention);
    measure(maintenance);
    if (maintenance->observer)
        maintenance->observer->on_measured(maintenance->observer_ctx,
                                           maintenance->usage.capacity - maintenance->usage.bytes +
                                               maintenance->index_bytes,
                                           maintenance->round.sweeps);
    if (maintenance->unsynced.count || maintenance->sweep_is_due)
        schedule(maintenance);
}

static void on_sweep_due(void *ctx) {
    struct maintenance *maintenance = ctx;
    timer_start(&maintenance->sweep_timer,
                retention_interval_ns(maintenance->config) / MILLISECOND_NS, on_sweep_due,
                maintenance);
    if (!maintenance->sweep_is_due)
        tree_clear(&maintenance->over_share, NULL);
    maintenance->sweep_is_due = true;
    schedule(maintenance);
}

struct maintenance *maintenance_start(const char *root, const struct server *server,
                                      struct work_queue *writes) {
    const struct server_config *config = server->config;
    struct maintenance *maintenance = NEW(struct maintenance);
    maintenance->clock_path = xasprintf("%s/clock", config->store.data_dir);
    load_clock(maintenance->clock_path, server->view);
    maintenance->config = &config->recording;
    maintenance->disk.resource = "disk for recordings";
    maintenance->round.retention =
        (struct retention){.root = root,
                           .config = maintenance->config,
                           .max_recordings = MAX(config->session_history_count, MIN_RECORDINGS)};
    maintenance->job = (struct work_item){
        .begin = begin_round, .work = run_round, .done = end_round, .ctx = maintenance};
    maintenance->round_is_running = true;
    on_sweep_due(maintenance);
    work_queue_add(writes, &maintenance->job);
    return maintenance;
}

int64_t maintenance_opening_bytes(const struct maintenance *maintenance) {
    return maintenance->opening_bytes;
}

int maintenance_check_quota(struct maintenance *maintenance, const char *account, int64_t bytes,
                            struct error *err) {
    if (quota_check(&maintenance->disk, account, bytes, err) == 0)
        return 0;
    schedule(maintenance); /* the disk may have more room than when it was measured */
    if (quota_held(&maintenance->disk, account) < bytes)
        return error_set(err, ERR_FULL, "the server's disk for recordings is full");
    if (!tree_put(&maintenance->over_share, account, maintenance)) {
        log_warn("recording: account \"%s\" is over its share, with %jd MiB", account,
                 (intmax_t)quota_held(&maintenance->disk, account) / (intmax_t)MIB);
        maintenance->sweep_is_due = true;
    }
    return -1;
}

void maintenance_charge(struct maintenance *maintenance, const char *account, int64_t bytes) {
    quota_charge(&maintenance->disk, account, bytes);
    quota_charge(&maintenance->unwritten, account, bytes);
}

void maintenance_note_written(struct maintenance *maintenance, const char *account, int64_t bytes) {
    quota_charge(&maintenance->unwritten, account, -bytes);
    quota_charge(&maintenance->unswept, account, bytes);
}

void maintenance_sync(struct maintenance *maintenance, const struct strings *paths) {
    VEC_EACH (char, path, paths)
        tree_put(&maintenance->unsynced, path, maintenance);
    if (maintenance->unsynced.count)
        schedule(maintenance);
}

void maintenance_observe(struct maintenance *maintenance,
                         const struct recordings_observer *observer, void *ctx) {
    maintenance->observer = observer;
    maintenance->observer_ctx = ctx;
}

void maintenance_note_index(struct maintenance *maintenance, int64_t bytes) {
    if (bytes != maintenance->index_bytes)
        schedule(maintenance);
    maintenance->index_bytes = bytes;
}

struct recordings_usage maintenance_usage(const struct maintenance *maintenance) {
    return maintenance->usage;
}

static void on_last_round_done(void *ctx) {
    struct maintenance *maintenance = ctx;
    retention_deinit(&maintenance->round.retention);
    quota_deinit(&maintenance->disk);
    quota_deinit(&maintenance->unwritten);
    quota_deinit(&maintenance->unswept);
    tree_clear(&maintenance->over_share, NULL);
    free(maintenance->clock_path);
    free_later(maintenance);
    maintenance->stopped(maintenance->ctx);
}

static void on_drained(void *ctx) {
    struct maintenance *maintenance = ctx;
    work_queue_add(&maintenance->work_queue, &maintenance->job);
    work_queue_drain(&maintenance->work_queue, on_last_round_done, maintenance);
}

void maintenance_stop(struct maintenance *maintenance, callback_fn *done, void *ctx) {
    maintenance->is_stopping = true;
    maintenance->stopped = done;
    maintenance->ctx = ctx;
    timer_stop(&maintenance->round_timer);
    timer_stop(&maintenance->sweep_timer);
    work_queue_drain(&maintenance->work_queue, on_drained, maintenance);
}
