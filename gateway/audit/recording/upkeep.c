#include "gateway/audit/recording/upkeep.h"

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
#define MIN_RECORDINGS 100000 /* that fit, however low history_count is */

struct upkeep {
    const struct recording_config *config;
    char *clock_path;
    struct tree unsynced; /* a set of paths */

    struct quota disk;               /* what the last sweep found, and the next two */
    struct quota unwritten, unswept; /* charges that a sweep may not find */
    struct tree over_share;          /* a set of the accounts refused since the last timed sweep */
    int64_t team_bytes, opening_bytes;
    struct recordings_usage usage;
    uint64_t next_warning_ms;

    bool sweep_is_due, round_is_running, is_stopping;
    struct timer round_timer, sweep_timer;
    struct lane lane;
    struct lane_job job;
    struct { /* the thread's, while the job runs */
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
    struct upkeep *upkeep = ctx;
    upkeep->round.paths = upkeep->unsynced;
    upkeep->unsynced = (struct tree){0};
    upkeep->round.sweeps = upkeep->sweep_is_due && !upkeep->is_stopping;
    upkeep->round.steady_ns = upkeep->sweep_is_due || upkeep->is_stopping ? clock_steady_ns() : 0;
    upkeep->sweep_is_due = false;
    if (!upkeep->round.sweeps)
        return;
    quota_deinit(&upkeep->unswept);
    upkeep->round.retention.now_ns = clock_settled_ns();
    TREE_EACH (each, &upkeep->over_share, "")
        tree_put(&upkeep->round.retention.over_share, each->key, upkeep);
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

/* So that a server that starts while the clock is wrong deletes nothing early. One that has saved
 * no time yet goes by the region's latest session. */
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
    struct upkeep *upkeep = ctx;
    if (upkeep->round.sweeps)
        retention_sweep(&upkeep->round.retention);
    TREE_EACH (node, &upkeep->round.paths, "")
        sync_path(node->key);
    tree_clear(&upkeep->round.paths, NULL);
    if (upkeep->round.steady_ns)
        save_clock(upkeep->clock_path, upkeep->round.steady_ns);
    upkeep->round.spare_bytes = retention_spare_bytes(upkeep->round.retention.root);
}

static void on_round_due(void *ctx) {
    struct upkeep *upkeep = ctx;
    upkeep->round_is_running = true;
    lane_add(&upkeep->lane, &upkeep->job);
}

static void schedule(struct upkeep *upkeep) {
    if (!upkeep->round_is_running && !upkeep->is_stopping &&
        !timer_is_running(&upkeep->round_timer))
        timer_start(&upkeep->round_timer, ROUND_DELAY_MS, on_round_due, upkeep);
}

static void add_charges(struct quota *to, const struct quota *from) {
    TREE_EACH (each, &from->held, "")
        quota_charge(to, each->key, quota_held(from, each->key));
}

static void take_sweep(struct upkeep *upkeep, struct retention *retention) {
    quota_deinit(&upkeep->disk);
    upkeep->disk.held = retention->accounts.held;
    upkeep->disk.used = retention->accounts.used;
    retention->accounts = (struct quota){0};
    add_charges(&upkeep->disk, &upkeep->unwritten);
    add_charges(&upkeep->disk, &upkeep->unswept);
    upkeep->team_bytes = retention->team_bytes;
    upkeep->opening_bytes = retention->recording_overhead_bytes + FILE_OVERHEAD_BYTES;
    upkeep->usage.retired_files = retention->retired_files;
}

static void measure(struct upkeep *upkeep) {
    struct recordings_usage *usage = &upkeep->usage;
    usage->bytes = upkeep->team_bytes + upkeep->disk.used;
    usage->capacity = retention_capacity(upkeep->config, usage->bytes - upkeep->unwritten.used,
                                         upkeep->round.spare_bytes);
    upkeep->disk.capacity = MAX(usage->capacity - upkeep->team_bytes, 1); /* 0 is no limit */
    usage->is_low = usage->bytes >= usage->capacity * RETENTION_WARN_PERCENT / 100;
    if (!usage->is_low || loop_now_ms() < upkeep->next_warning_ms)
        return;
    upkeep->next_warning_ms = loop_now_ms() + WARNING_INTERVAL_MS;
    log_warn(
        "recording: recordings take %jd of the %jd MiB that they may. From %d%%, the oldest "
        "are deleted early if over a week old; with no room, recorded sessions are refused. %s",
        (intmax_t)usage->bytes / (intmax_t)MIB, (intmax_t)usage->capacity / (intmax_t)MIB,
        RETENTION_RETIRE_PERCENT,
        usage->capacity == upkeep->config->max_bytes ? "Raise recording.max_size_mb"
                                                     : "Make room on the disk of data_dir");
}

static void end_round(void *ctx) {
    struct upkeep *upkeep = ctx;
    upkeep->round_is_running = false;
    if (upkeep->round.sweeps)
        take_sweep(upkeep, &upkeep->round.retention);
    measure(upkeep);
    if (upkeep->unsynced.count || upkeep->sweep_is_due)
        schedule(upkeep);
}

static void on_sweep_due(void *ctx) {
    struct upkeep *upkeep = ctx;
    timer_start(&upkeep->sweep_timer, retention_interval_ns(upkeep->config) / MILLISECOND_NS,
                on_sweep_due, upkeep);
    if (!upkeep->sweep_is_due)
        tree_clear(&upkeep->over_share, NULL);
    upkeep->sweep_is_due = true;
    schedule(upkeep);
}

struct upkeep *upkeep_start(const char *root, const struct server *server, struct lane *writes) {
    const struct server_config *config = server->config;
    struct upkeep *upkeep = NEW(struct upkeep);
    upkeep->clock_path = xasprintf("%s/clock", config->store.data_dir);
    load_clock(upkeep->clock_path, server->view);
    upkeep->config = &config->recording;
    upkeep->disk.resource = "disk for recordings";
    upkeep->round.retention =
        (struct retention){.root = root,
                           .config = upkeep->config,
                           .max_recordings = MAX(config->session_history_count, MIN_RECORDINGS)};
    upkeep->job = (struct lane_job){
        .begin = begin_round, .work = run_round, .done = end_round, .ctx = upkeep};
    upkeep->round_is_running = true;
    on_sweep_due(upkeep);
    lane_add(writes, &upkeep->job);
    return upkeep;
}

int64_t upkeep_opening_bytes(const struct upkeep *upkeep) {
    return upkeep->opening_bytes;
}

int upkeep_check_room(struct upkeep *upkeep, const char *account, int64_t bytes,
                      struct error *err) {
    if (quota_check(&upkeep->disk, account, bytes, err) == 0)
        return 0;
    schedule(upkeep); /* the disk may have more room than when it was measured */
    if (quota_held(&upkeep->disk, account) < bytes)
        return error_set(err, ERR_FULL, "the server's disk for recordings is full");
    if (!tree_put(&upkeep->over_share, account, upkeep)) {
        log_warn("recording: account \"%s\" is over its share, with %jd MiB", account,
                 (intmax_t)quota_held(&upkeep->disk, account) / (intmax_t)MIB);
        upkeep->sweep_is_due = true;
    }
    return -1;
}

void upkeep_charge(struct upkeep *upkeep, const char *account, int64_t bytes) {
    quota_charge(&upkeep->disk, account, bytes);
    quota_charge(&upkeep->unwritten, account, bytes);
}

void upkeep_note_written(struct upkeep *upkeep, const char *account, int64_t bytes) {
    quota_charge(&upkeep->unwritten, account, -bytes);
    quota_charge(&upkeep->unswept, account, bytes);
}

void upkeep_sync(struct upkeep *upkeep, const struct strings *paths) {
    VEC_EACH (char, path, paths)
        tree_put(&upkeep->unsynced, path, upkeep);
    if (upkeep->unsynced.count)
        schedule(upkeep);
}

struct recordings_usage upkeep_usage(const struct upkeep *upkeep) {
    return upkeep->usage;
}

static void on_last_round_done(void *ctx) {
    struct upkeep *upkeep = ctx;
    retention_deinit(&upkeep->round.retention);
    quota_deinit(&upkeep->disk);
    quota_deinit(&upkeep->unwritten);
    quota_deinit(&upkeep->unswept);
    tree_clear(&upkeep->over_share, NULL);
    free(upkeep->clock_path);
    free_later(upkeep);
    upkeep->stopped(upkeep->ctx);
}

static void on_drained(void *ctx) {
    struct upkeep *upkeep = ctx;
    lane_add(&upkeep->lane, &upkeep->job);
    lane_drain(&upkeep->lane, on_last_round_done, upkeep);
}

void upkeep_stop(struct upkeep *upkeep, callback_fn *done, void *ctx) {
    upkeep->is_stopping = true;
    upkeep->stopped = done;
    upkeep->ctx = ctx;
    timer_stop(&upkeep->round_timer);
    timer_stop(&upkeep->sweep_timer);
    lane_drain(&upkeep->lane, on_drained, upkeep);
}
