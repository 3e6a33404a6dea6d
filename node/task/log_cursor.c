#include "node/task/log_cursor.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define PIECE_BYTES (128 * KIB)
#define MAX_FILES 100000
#define LOCATE_ATTEMPTS 8

/* The end of each file, oldest first. */
struct log_files {
    struct buf memory;
    struct log_place *ends;
    size_t count;
};

static void log_files_clear(struct log_files *files) {
    buf_clear(&files->memory);
}

void log_cursor_init(struct log_cursor *cursor, const char *alloc_dir,
                     const struct log_query *query) {
    *cursor = (struct log_cursor){.query = query,
                                  .alloc_dir = xstrdup(alloc_dir),
                                  .stem = xasprintf("%s.%s.", query->task, query->type),
                                  .folder = -1,
                                  .file = -1};
}

void log_cursor_deinit(struct log_cursor *cursor) {
    fd_close(&cursor->folder);
    fd_close(&cursor->file);
    free(cursor->alloc_dir);
    free(cursor->stem);
}

static int open_folder(struct log_cursor *cursor, struct error *err) {
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    AUTO_FREE char *path = xasprintf("%s/alloc", cursor->alloc_dir);
    AUTO_CLOSE int shared = open(path, flags);
    if (shared < 0 || (cursor->folder = openat(shared, "logs", flags)) < 0)
        return error_errno(err, "open " LOG_FOLDER);
    return 0;
}

static bool is_plain_file(const struct stat *status) {
    return S_ISREG(status->st_mode) && status->st_nlink <= 1;
}

static int by_number(const void *a, const void *b) {
    const struct log_place *left = a, *right = b;
    return (left->number > right->number) - (left->number < right->number);
}

static int list_files(const struct log_cursor *cursor, struct log_files *files, struct error *err) {
    int fd = openat(cursor->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        error_errno(err, "list " LOG_FOLDER);
        fd_close(&fd);
        return -1;
    }
    for (const struct dirent *entry; files->count <= MAX_FILES && (entry = readdir(folder));) {
        const char *suffix = text_after(entry->d_name, cursor->stem);
        struct log_place end;
        struct stat status;
        if (!suffix || !text_to_int(suffix, 0, INT64_MAX / 2, &end.number) ||
            fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !is_plain_file(&status))
            continue;
        end.offset = status.st_size;
        buf_append(&files->memory, span_of(&end, sizeof(end)));
        files->count++;
    }
    closedir(folder);
    if (files->count > MAX_FILES)
        return error_set(err, ERR_TOO_LARGE, "the log has over %d files", MAX_FILES);
    files->ends = (struct log_place *)files->memory.memory;
    if (files->count)
        qsort(files->ends, files->count, sizeof(*files->ends), by_number);
    return 0;
}

static int move_to(struct log_cursor *cursor, struct log_place place, struct error *err) {
    AUTO_FREE char *name = xasprintf("%s%jd", cursor->stem, (intmax_t)place.number);
    /* Opening a FIFO or a device has effects, so look first, and then open that very file. */
    AUTO_CLOSE int handle = openat(cursor->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) < 0)
        return error_errno(err, "open %s", name);
    if (!is_plain_file(&status))
        return error_set(err, ERR_FAILED, "%s is not a regular file", name);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", handle);
    fd_close(&cursor->file);
    cursor->file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    cursor->at = place;
    return cursor->file < 0 ? error_errno(err, "open %s", name) : 0;
}

/* An offset past either end of the log means that end. */
static struct log_place first_place(const struct log_query *query, const struct log_files *files) {
    if (text_equal(query->origin, "file"))
        return (struct log_place){query->file_number, query->offset};
    bool backwards = text_equal(query->origin, "end");
    int64_t left = query->offset;
    for (size_t i = 0;; i++) {
        struct log_place end = files->ends[backwards ? files->count - 1 - i : i];
        if (left <= end.offset || i == files->count - 1) {
            left = MIN(left, end.offset);
            return (struct log_place){end.number, backwards ? end.offset - left : left};
        }
        left -= end.offset;
    }
}

static int locate(struct log_cursor *cursor, struct error *err) {
    if (open_folder(cursor, err) < 0)
        return -1;
    for (int attempt = 0; attempt < LOCATE_ATTEMPTS; attempt++) { /* it may be rotating */
        CLEANUP(log_files_clear) struct log_files files = {0};
        if (list_files(cursor, &files, err) < 0)
            return -1;
        if (!files.count) {
            error_set(err, ERR_NOT_FOUND, "task \"%s\" has no %s log", cursor->query->task,
                      cursor->query->type);
            continue;
        }
        cursor->end = files.ends[files.count - 1];
        if (move_to(cursor, first_place(cursor->query, &files), err) == 0)
            return 0;
    }
    return -1;
}

static bool is_in_last_file(const struct log_cursor *cursor) {
    return !cursor->query->follow && cursor->at.number >= cursor->end.number;
}

static int read_piece(struct log_cursor *cursor, struct buf *piece, struct error *err) {
    size_t wanted = PIECE_BYTES;
    if (is_in_last_file(cursor))
        wanted = MIN(wanted, (size_t)(cursor->end.offset - cursor->at.offset));
    ssize_t got = pread(cursor->file, buf_reserve(piece, PIECE_BYTES), wanted, cursor->at.offset);
    if (got < 0)
        return error_errno(err, "read the log");
    piece->len += (size_t)got;
    cursor->at.offset += got;
    return 0;
}

static struct log_place next_file(const struct log_cursor *cursor, const struct log_files *files) {
    for (size_t i = 0; i < files->count; i++)
        if (files->ends[i].number > cursor->at.number)
            return (struct log_place){files->ends[i].number, 0};
    return (struct log_place){cursor->at.number + 1, 0};
}

/* `last` is the end of the last file that was read. Every full file has about its size. */
static void mark_gap(struct log_cursor *cursor, struct log_place last, struct buf *piece) {
    bool is_past_end = !cursor->query->follow && cursor->at.number > cursor->end.number;
    int64_t files = (is_past_end ? cursor->end.number : cursor->at.number) - last.number - 1;
    double bytes = (double)files * (double)last.offset;
    if (is_past_end) {
        bytes += (double)cursor->end.offset;
        cursor->end = cursor->at;
    }
    buf_printf(piece,
               "\n[orch: about %.0f bytes of output were rotated away before they were read]\n",
               bytes);
    cursor->has_gap = true;
}

int log_cursor_read(struct log_cursor *cursor, struct buf *piece, struct error *err) {
    if (cursor->file < 0 && locate(cursor, err) < 0)
        return -1;
    for (int misses = 0;;) {
        /* Listed before reading: a file is complete only once a later one exists. */
        CLEANUP(log_files_clear) struct log_files files = {0};
        if (list_files(cursor, &files, err) < 0 || read_piece(cursor, piece, err) < 0)
            return -1;
        bool has_later = files.count && files.ends[files.count - 1].number > cursor->at.number;
        if (piece->len || is_in_last_file(cursor) || (cursor->query->follow && !has_later))
            return 0;
        struct log_place last = cursor->at;
        if (move_to(cursor, next_file(cursor, &files), err) < 0) {
            if (err->code != ERR_NOT_FOUND || ++misses == LOCATE_ATTEMPTS) /* it may be rotating */
                return -1;
        } else if (cursor->at.number > last.number + 1) {
            mark_gap(cursor, last, piece);
            return 0;
        }
    }
}
