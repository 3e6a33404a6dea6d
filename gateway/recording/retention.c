#include "gateway/recording/retention.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/recording/disk.h"
#include "gateway/recording/recorder.h"

struct stored_file {
    struct segment_name name;
    int64_t written_ns, bytes;
    char recording_name[64];
};

struct survey {
    const char *recording_name;
    struct vec files;
    int64_t bytes;
};

static void add_file(void *ctx, const char *folder, struct segment_name name) {
    struct survey *survey = ctx;
    AUTO_FREE char *path = disk_path(folder, name);
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    struct stored_file *file = NEW(struct stored_file);
    file->name = name;
    file->written_ns = status.st_mtim.tv_sec * SECOND_NS + status.st_mtim.tv_nsec;
    file->bytes = status.st_size + FILE_OVERHEAD_BYTES;
    text_copy(file->recording_name, sizeof(file->recording_name), survey->recording_name);
    survey->bytes += file->bytes;
    vec_push(&survey->files, file);
}

static void survey_root(const char *root, struct survey *survey) {
    struct error err;
    DIR *directory = opendir(root);
    if (!directory) {
        error_errno(&err, "%s", root);
        log_error("recording: retention cannot list %s", err.message);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(directory));) {
        AUTO_FREE char *folder = xasprintf("%s/%s", root, entry->d_name);
        survey->recording_name = entry->d_name;
        if (is_recording_name(entry->d_name) && disk_list(folder, add_file, survey, &err) < 0)
            log_error("recording: retention skips %s: %s", folder, err.message);
    }
    closedir(directory);
}

static int oldest_first(const void *left, const void *right) {
    const struct stored_file *a = *(void *const *)left, *b = *(void *const *)right;
    if (a->written_ns != b->written_ns)
        return a->written_ns < b->written_ns ? -1 : 1;
    return (a->name.first > b->name.first) - (a->name.first < b->name.first);
}

static int remove_file(const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "open");
    if (disk_take_header(fd, err) < 0 && err->code != ERR_INVALID)
        return -1;
    return unlink(path) < 0 ? error_errno(err, "remove") : 0;
}

/* Whether the file has stopped counting. One of a newer format has, though it stays: or enough of
 * those would have every new recording deleted at once. */
static bool expire(const char *root, const struct stored_file *file, bool is_old) {
    AUTO_FREE char *folder = xasprintf("%s/%s", root, file->recording_name);
    AUTO_FREE char *path = disk_path(folder, file->name);
    struct error err;
    if (remove_file(path, &err) < 0) {
        log_warn("recording: retention leaves %s: %s", path, err.message);
        return err.code == ERR_UNSUPPORTED;
    }
    rmdir(folder); /* only with its last file */
    log_at(is_old ? LOG_INFO : LOG_WARN,
           "recording: deleted the part of session %.36s from entry %" PRId64 ": %s",
           file->recording_name, file->name.first,
           is_old ? "it is past its retention" : "recordings are over max_size_mb");
    return true;
}

int64_t retention_sweep(const char *root, const struct recording_config *config) {
    struct survey survey = {0};
    survey_root(root, &survey);
    if (survey.files.count)
        qsort(survey.files.items, survey.files.count, sizeof(void *), oldest_first);
    int64_t now_ns = clock_now_ns();
    /* Some room is made, or else every write at the limit would cost a sweep. */
    bool is_over = config->max_bytes && survey.bytes > config->max_bytes;
    int64_t goal = is_over ? config->max_bytes - config->max_bytes / 10 : INT64_MAX;
    VEC_EACH (struct stored_file, file, &survey.files) {
        bool is_old = config->retention_ns && now_ns - file->written_ns > config->retention_ns;
        if ((is_old || survey.bytes > goal) && expire(root, file, is_old))
            survey.bytes -= file->bytes;
        free(file);
    }
    vec_clear(&survey.files);
    return survey.bytes;
}
