#include "gateway/audit/disk_space.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define INTERVAL_MS 1000
/* On a small disk, the margin and the reserve are each a sixteenth of it. */
#define MARGIN_BYTES ((int64_t)(64 * MIB))
#define RESERVE_BYTES ((int64_t)(4 * MIB))
#define SPENT_AT_ONCE_BYTES ((off_t)(128 * KIB))

struct reading {
    int64_t for_data, for_audit; /* free beyond the margin */
};

struct disk_space {
    char *data_dir, *reserve_path;
    char *audit_dir;           /* empty for stdout, whose room cannot be measured */
    struct reading last, next; /* `next` belongs to the worker thread */
    struct timer timer;
    bool is_stopped;
};

/* A disk that cannot be measured counts as having space: writing to it will report the fault. */
static int64_t free_beyond_margin(const char *path, int64_t *sixteenth) {
    struct statvfs disk;
    if (statvfs(path, &disk) < 0 || !disk.f_blocks)
        return INT64_MAX / 2;
    *sixteenth = (int64_t)(disk.f_blocks * disk.f_frsize / 16);
    return (int64_t)(disk.f_bavail * disk.f_frsize) - MIN(MARGIN_BYTES, *sixteenth);
}

static void measure(void *ctx) {
    struct disk_space *space = ctx;
    int64_t sixteenth = RESERVE_BYTES;
    space->next.for_audit = free_beyond_margin(space->audit_dir, &sixteenth);
    space->next.for_data = free_beyond_margin(space->data_dir, &sixteenth);
    int64_t wanted = MIN(RESERVE_BYTES, sixteenth);
    struct stat reserve;
    if (space->next.for_data < wanted ||
        (stat(space->reserve_path, &reserve) == 0 && reserve.st_size >= wanted))
        return;
    AUTO_CLOSE int fd = open(space->reserve_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    posix_fallocate(fd, 0, wanted); /* the next round tries again */
}

static void destroy(struct disk_space *space) {
    free(space->data_dir);
    free(space->audit_dir);
    free(space->reserve_path);
    free(space);
}

static void on_due(void *ctx);

static void on_measured(void *ctx) {
    struct disk_space *space = ctx;
    space->last = space->next;
    if (space->is_stopped)
        destroy(space);
    else
        timer_start_roughly(&space->timer, INTERVAL_MS, on_due, space);
}

static void on_due(void *ctx) {
    loop_work(measure, on_measured, ctx);
}

struct disk_space *disk_space_watch(const struct server_config *config) {
    struct disk_space *space = NEW(struct disk_space);
    AUTO_FREE char *audit_file = xstrdup(config->audit_file);
    space->data_dir = xstrdup(config->store.data_dir);
    space->audit_dir = xstrdup(text_equal(audit_file, AUDIT_TO_STDOUT) ? "" : dirname(audit_file));
    space->reserve_path = xasprintf("%s/reserve", space->data_dir);
    measure(space);
    space->last = space->next;
    timer_start_roughly(&space->timer, INTERVAL_MS, on_due, space);
    return space;
}

void disk_space_stop(struct disk_space *space) {
    if (!space)
        return;
    space->is_stopped = true;
    if (!timer_is_running(&space->timer)) /* a measurement is running, and on_measured frees */
        return;
    timer_stop(&space->timer);
    destroy(space);
}

int64_t disk_space_for_audit(const struct disk_space *space) {
    return MAX(space->last.for_audit, 0);
}

int disk_space_check(const struct disk_space *space, struct error *err) {
    if (space->last.for_data > 0 && space->last.for_audit > 0)
        return 0;
    return error_set(err, ERR_UNAVAILABLE, "the disk of %s is full",
                     space->last.for_data > 0 ? "the audit log" : "data_dir");
}

bool disk_space_spend_reserve(struct disk_space *space) {
    struct stat reserve;
    return stat(space->reserve_path, &reserve) == 0 && reserve.st_size &&
           truncate(space->reserve_path, MAX(reserve.st_size - SPENT_AT_ONCE_BYTES, 0)) == 0;
}
