#include "gateway/audit/recording/retention.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/recorder.h"

#define CHARGED_NS DAY_NS
#define PROTECTED_NS (7 * DAY_NS) /* no younger file is evicted */
/* An account floods if it writes more in a day than this fraction of the capacity: in the protected
 * week it would take more than half. */
#define FLOOD_DIVISOR 14
/* An account that is over its share while holding less than this fraction of the capacity was
 * squeezed by others, and does not count as flooding. */
#define VICTIM_DIVISOR 64
#define HIGH_PERCENT 90
#define MAX_RESERVE_BYTES (512 * (int64_t)MIB)
#define MIN_INTERVAL_NS SECOND_NS
#define MAX_INTERVAL_NS (10 * MINUTE_NS)
#define UNLIMITED_BYTES (INT64_MAX / 256)

struct stored_recording {
    char *folder;
    char *account; /* NULL if an earlier release wrote it */
    bool is_flood;
    struct stored_file *newest;
    size_t file_count;
};

struct stored_file {
    struct stored_recording *recording;
    struct segment_name name;
    int64_t age_ns, bytes; /* no bytes once it is deleted */
};

struct scan {
    struct retention *retention;
    struct vec recordings, files;
    struct stored_recording *current;
    struct tree first_seen;
    int64_t bytes;
};

int64_t retention_interval_ns(const struct recording_config *config) {
    int64_t tenth_ns = config->retention_ns ? config->retention_ns / 10 : MAX_INTERVAL_NS;
    return MIN(MAX(tenth_ns, MIN_INTERVAL_NS), MAX_INTERVAL_NS);
}

static int64_t max_bytes_of(const struct recording_config *config) {
    return config->max_bytes ? MIN(config->max_bytes, UNLIMITED_BYTES) : UNLIMITED_BYTES;
}

struct file_system {
    int64_t size, available;
};

static struct file_system measure_file_system(const char *root) {
    struct statvfs status;
    if (statvfs(root, &status) < 0 || !status.f_blocks)
        return (struct file_system){UNLIMITED_BYTES, UNLIMITED_BYTES};
    return (struct file_system){
        (int64_t)MIN(status.f_blocks * status.f_frsize, (uint64_t)UNLIMITED_BYTES),
        (int64_t)MIN(status.f_bavail * status.f_frsize, (uint64_t)UNLIMITED_BYTES)};
}

int64_t retention_spare_bytes(const char *root) {
    struct file_system disk = measure_file_system(root);
    return disk.available - MIN(disk.size / 4, MAX_RESERVE_BYTES);
}

int64_t retention_capacity(const struct recording_config *config, int64_t used, int64_t spare) {
    return MIN(max_bytes_of(config), MAX(used + spare, 0));
}

/* A file that was written while the clock was ahead ages from when this process first saw it. */
static int64_t age_of(struct scan *scan, const char *path, struct timespec written) {
    int64_t age_ns = scan->retention->now_ns - (written.tv_sec * SECOND_NS + written.tv_nsec);
    if (age_ns >= 0)
        return age_ns;
    AUTO_FREE char *key = xasprintf("%s@%jd", path, (intmax_t)written.tv_sec);
    uint64_t *seen_ns = tree_remove(&scan->retention->first_seen, key);
    if (!seen_ns) {
        seen_ns = NEW(uint64_t);
        *seen_ns = uv_hrtime();
    }
    free(tree_put(&scan->first_seen, key, seen_ns));
    return (int64_t)(uv_hrtime() - *seen_ns);
}

static void add_file(void *ctx, const char *folder, struct segment_name name) {
    struct scan *scan = ctx;
    AUTO_FREE char *path = disk_path(folder, name);
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    struct stored_recording *recording = scan->current;
    struct stored_file *file = NEW(struct stored_file);
    *file = (struct stored_file){recording, name, age_of(scan, path, status.st_mtim),
                                 status.st_size + FILE_OVERHEAD_BYTES};
    if (!recording->newest || file->age_ns < recording->newest->age_ns)
        recording->newest = file;
    recording->file_count++;
    scan->bytes += file->bytes;
    vec_push(&scan->files, file);
}

static void add_recording(struct scan *scan, const char *name) {
    struct error err;
    struct stored_recording *recording = scan->current = NEW(struct stored_recording);
    vec_push(&scan->recordings, recording);
    recording->folder = xasprintf("%s/%s", scan->retention->root, name);
    if (disk_list(recording->folder, add_file, scan, &err) < 0)
        log_error("recording: retention skips %s: %s", recording->folder, err.message);
    if (!recording->newest || !(recording->account = disk_read_account(recording->folder)))
        return;
    recording->is_flood = disk_is_flood(recording->folder);
    recording->newest->bytes += scan->retention->recording_overhead_bytes;
    scan->bytes += scan->retention->recording_overhead_bytes;
}

static void scan_root(struct scan *scan) {
    struct error err;
    DIR *directory = opendir(scan->retention->root);
    if (!directory) {
        error_errno(&err, "%s", scan->retention->root);
        log_error("recording: retention cannot list %s", err.message);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (is_recording_name(entry->d_name))
            add_recording(scan, entry->d_name);
    closedir(directory);
}

static void scan_deinit(struct scan *scan) {
    VEC_EACH (struct stored_file, file, &scan->files)
        free(file);
    VEC_EACH (struct stored_recording, recording, &scan->recordings) {
        free(recording->folder);
        free(recording->account);
        free(recording);
    }
    vec_clear(&scan->files);
    vec_clear(&scan->recordings);
}

static int oldest_first(const void *left, const void *right) {
    const struct stored_file *a = *(void *const *)left, *b = *(void *const *)right;
    if (a->age_ns != b->age_ns)
        return a->age_ns > b->age_ns ? -1 : 1;
    return (a->name.first > b->name.first) - (a->name.first < b->name.first);
}

static int remove_file(const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "open");
    if (disk_take_header(fd, err) < 0 && err->code != ERR_INVALID)
        return -1;
    return disk_remove(path, err);
}

/* Returns the bytes that no longer count against the capacity. A file of a newer format stays on
 * disk but stops counting, or enough such files would block recording for good. */
static int64_t expire(struct scan *scan, struct stored_file *file, bool is_early) {
    const char *folder = file->recording->folder;
    AUTO_FREE char *path = disk_path(folder, file->name);
    if (scan->retention->config->archive_url &&
        !(disk_is_archived(path) && disk_has_archived_records(folder)))
        return 0;
    struct error err;
    if (remove_file(path, &err) < 0) {
        log_warn("recording: retention leaves %s: %s", path, err.message);
        if (err.code != ERR_UNSUPPORTED)
            return 0;
    } else {
        if (!--file->recording->file_count)
            disk_remove_if_empty(folder);
        scan->retention->evicted_files += is_early;
        log_at(is_early ? LOG_WARN : LOG_INFO,
               "recording: deleted the part of session %.36s from entry %" PRId64 ": %s",
               basename(folder), file->name.first,
               is_early ? "newer recordings need the room" : "it is past its retention");
    }
    int64_t bytes = file->bytes;
    file->bytes = 0;
    scan->bytes -= bytes;
    return bytes;
}

static bool is_recent(const struct stored_file *file) {
    return file->recording->account && file->age_ns < CHARGED_NS;
}

static void mark_floods(struct scan *scan, int64_t capacity) {
    CLEANUP(quota_deinit) struct quota recent = {0};
    VEC_EACH (struct stored_file, file, &scan->files)
        if (is_recent(file))
            quota_charge(&recent, file->recording->account, file->bytes);
    VEC_EACH (struct stored_recording, recording, &scan->recordings) {
        if (!recording->account || recording->is_flood || !is_recent(recording->newest))
            continue;
        bool is_over_share = tree_get(&scan->retention->over_share, recording->account);
        recording->is_flood = quota_held(&recent, recording->account) >
                              capacity / (is_over_share ? VICTIM_DIVISOR : FLOOD_DIVISOR);
        if (recording->is_flood)
            disk_mark_flood(recording->folder);
    }
}

/* Evicts flood recordings or shared recordings, oldest first. Returns the bytes freed. */
static int64_t evict(struct scan *scan, bool floods, int64_t wanted) {
    int64_t freed = 0;
    VEC_EACH (struct stored_file, file, &scan->files)
        if (freed < wanted && file->bytes && file->age_ns >= PROTECTED_NS &&
            file->recording->is_flood == floods)
            freed += expire(scan, file, true);
    return freed;
}

/* Eviction is limited by how much the shared pool has grown since the last sweep, so neither a
 * flood nor another program that fills the disk can evict anything. The exception is a shared pool
 * that is itself near max_size_mb, as after that setting is lowered. */
static void evict_early(struct scan *scan, int64_t capacity, int64_t since_last_sweep_ns) {
    int64_t shared = 0, floods = 0, growth = 0;
    VEC_EACH (struct stored_file, file, &scan->files) {
        if (file->recording->is_flood) {
            floods += file->bytes;
        } else if (!is_recent(file)) {
            shared += file->bytes;
            if (file->age_ns >= CHARGED_NS && file->age_ns - CHARGED_NS < since_last_sweep_ns)
                growth += file->bytes;
        }
    }
    int64_t allowed = 2 * growth; /* catches up on the time that the server was stopped */
    int64_t over_limit = shared - max_bytes_of(scan->retention->config) * HIGH_PERCENT / 100;
    int64_t over_goal = shared - capacity * RETENTION_EVICT_PERCENT / 100;
    shared -= evict(scan, false, MAX(over_limit, MIN(over_goal, allowed)));
    evict(scan, true, MIN(shared + floods - capacity * HIGH_PERCENT / 100, allowed));
}

static void update_totals(const struct scan *scan) {
    struct retention *retention = scan->retention;
    quota_deinit(&retention->accounts);
    VEC_EACH (struct stored_file, file, &scan->files)
        if (file->recording->is_flood || is_recent(file))
            quota_charge(&retention->accounts, file->recording->account, file->bytes);
    retention->shared_bytes = scan->bytes - retention->accounts.used;
}

void retention_sweep(struct retention *retention) {
    const struct recording_config *config = retention->config;
    uint64_t began_ns = uv_hrtime();
    int64_t since_last_sweep_ns = retention->swept_at_ns
                                      ? (int64_t)(began_ns - retention->swept_at_ns)
                                      : retention_interval_ns(config);
    retention->swept_at_ns = began_ns;
    int64_t most_bytes = MIN(max_bytes_of(config), measure_file_system(retention->root).size);
    retention->recording_overhead_bytes =
        MAX(most_bytes / retention->max_recordings, ACCOUNT_FILE_BYTES);

    CLEANUP(scan_deinit) struct scan scan = {.retention = retention};
    scan_root(&scan);
    tree_clear(&retention->first_seen, free);
    retention->first_seen = scan.first_seen;
    if (scan.files.count)
        qsort(scan.files.items, scan.files.count, sizeof(void *), oldest_first);
    int64_t capacity = retention_capacity(config, scan.bytes + retention->index_bytes,
                                          retention_spare_bytes(retention->root));

    VEC_EACH (struct stored_file, file, &scan.files)
        if (config->retention_ns && file->age_ns > config->retention_ns)
            expire(&scan, file, false);
    mark_floods(&scan, capacity);
    tree_clear(&retention->over_share, NULL);
    evict_early(&scan, capacity, since_last_sweep_ns);
    update_totals(&scan);
}

void retention_deinit(struct retention *retention) {
    tree_clear(&retention->over_share, NULL);
    tree_clear(&retention->first_seen, free);
    quota_deinit(&retention->accounts);
}
