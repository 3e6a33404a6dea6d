#include "gateway/audit/recording/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "gateway/audit/archive/layout.h"

#define ACCOUNT_FILE "account"
#define FLOOD_FILE "flood"
#define ARCHIVED_SUFFIX ".archived"

char *disk_path(const char *folder, struct segment_name name) {
    AUTO_FREE char *text = segment_name_format(name);
    return xasprintf("%s/%s", folder, text);
}

/* Retention may remove the folder between the two steps, but not twice in a row. */
static int create_in(const char *folder, const char *path) {
    int fd = -1;
    for (int attempt = 0; attempt < 2 && fd < 0; attempt++) {
        if (mkdir(folder, 0700) < 0 && errno != EEXIST)
            return -1;
        fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    return fd;
}

static int write_account(const struct segment_writer *writer, struct strings *unsynced,
                         struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" ACCOUNT_FILE, writer->folder);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == EEXIST ? 0 : error_errno(err, "create");
    strings_add(unsynced, path);
    return fd_write_all(fd, span_of_text(writer->account), err);
}

char *disk_read_account(const char *folder) {
    AUTO_FREE char *path = xasprintf("%s/" ACCOUNT_FILE, folder);
    AUTO_BUF struct buf account = {0};
    struct error err;
    return file_read(path, ACCOUNT_FILE_BYTES, &account, &err) < 0 ? NULL
                                                                   : xstrdup(buf_text(&account));
}

/* If this fails, the next sweep tries again. */
void disk_mark_flood(const char *folder) {
    AUTO_FREE char *path = xasprintf("%s/" FLOOD_FILE, folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    fd_close(&fd);
}

bool disk_is_flood(const char *folder) {
    AUTO_FREE char *path = xasprintf("%s/" FLOOD_FILE, folder);
    return access(path, F_OK) == 0;
}

int64_t disk_archived_bytes(const char *path) {
    AUTO_FREE char *mark = xasprintf("%s" ARCHIVED_SUFFIX, path);
    struct stat status;
    return stat(mark, &status) == 0 ? status.st_size : 0;
}

bool disk_is_archived(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size <= disk_archived_bytes(path) : errno == ENOENT;
}

/* The mark is all hole, so it needs no room on a full disk. Losing it only repeats a copy. */
int disk_mark_archived(const char *path, int64_t bytes, struct error *err) {
    AUTO_FREE char *mark = xasprintf("%s" ARCHIVED_SUFFIX, path);
    AUTO_CLOSE int fd = open(mark, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || ftruncate(fd, bytes) < 0 ? error_errno(err, "%s", mark) : 0;
}

bool disk_has_archived_records(const char *folder) {
    for (enum record_stage stage = STAGE_LIVE; stage <= STAGE_ENDED; stage++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, record_file_name(stage));
        if (!disk_is_archived(path))
            return false;
    }
    return true;
}

int disk_remove(const char *path, struct error *err) {
    AUTO_FREE char *mark = xasprintf("%s" ARCHIVED_SUFFIX, path);
    unlink(mark);
    return unlink(path) < 0 ? error_errno(err, "remove") : 0;
}

/* Opens the file that takes the entry at `offset`: a new one if the last is full or removed. */
static int open_for(struct segment_writer *writer, uint64_t offset, struct strings *unsynced,
                    struct error *err) {
    if (writer->size && writer->size < writer->full_size) {
        AUTO_FREE char *path = disk_path(writer->folder, writer->name);
        int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        if (fd >= 0) {
            strings_add(unsynced, path);
            return fd;
        }
        if (errno != ENOENT)
            return error_errno(err, "open");
    }
    writer->name.first = (int64_t)offset;
    writer->size = SEGMENT_HEADER_BYTES;
    AUTO_FREE char *path = disk_path(writer->folder, writer->name);
    int fd = create_in(writer->folder, path);
    if (fd < 0)
        return error_errno(err, "create");
    strings_add(unsynced, path);
    strings_add(unsynced, writer->folder);
    if (write_account(writer, unsynced, err) < 0 ||
        fd_write_all(fd, span_of_text(writer->has_marks ? SEGMENT_MARKED_HEADER : SEGMENT_HEADER),
                     err) < 0)
        fd_close(&fd);
    return fd;
}

int disk_append(struct segment_writer *writer, struct span entries, uint64_t first,
                struct strings *unsynced, struct error *err) {
    for (uint64_t offset = first; entries.len;) {
        AUTO_CLOSE int fd = open_for(writer, offset, unsynced, err);
        if (fd < 0)
            return -1;
        struct span rest = entries;
        struct frame entry;
        do {
            if (!segment_take_entry(&rest, offset++, &entry))
                return error_set(err, ERR_PROTOCOL, "an entry is out of order or too large");
        } while (rest.len && writer->size + entries.len - rest.len < writer->full_size);
        struct span piece = span_take(&entries, entries.len - rest.len);
        writer->size += piece.len;
        if (fd_write_all(fd, piece, err) < 0)
            return -1;
        struct timespec stamp = {writer->stamp_ns / SECOND_NS, writer->stamp_ns % SECOND_NS};
        futimens(fd, (struct timespec[]){stamp, stamp});
    }
    return 0;
}

int disk_list(const char *folder, segment_fn *on_file, void *ctx, struct error *err) {
    DIR *directory = opendir(folder);
    if (!directory)
        return errno == ENOENT ? 0 : error_errno(err, "list files");
    struct segment_name name;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (segment_name_parse(entry->d_name, &name))
            on_file(ctx, folder, name);
    closedir(directory);
    return 0;
}

static void note_found(void *ctx, const char *folder, struct segment_name name) {
    *(bool *)ctx = true;
}

void disk_remove_if_empty(const char *folder) {
    bool has_files = false;
    struct error err;
    if (disk_list(folder, note_found, &has_files, &err) < 0 || has_files)
        return;
    AUTO_FREE char *account = xasprintf("%s/" ACCOUNT_FILE, folder);
    AUTO_FREE char *flood = xasprintf("%s/" FLOOD_FILE, folder);
    unlink(account);
    unlink(flood);
    for (enum record_stage stage = STAGE_LIVE; stage <= STAGE_ENDED; stage++) {
        AUTO_FREE char *record = xasprintf("%s/%s", folder, record_file_name(stage));
        if (disk_remove(record, &err) < 0 && err.code != ERR_NOT_FOUND)
            return;
    }
    rmdir(folder);
}

void segment_names_add(struct segment_names *names, struct segment_name name) {
    if (!(names->count & (names->count - 1))) /* doubles at each power of two */
        names->items = xreallocarray(names->items, 2 * names->count + 1, sizeof(name));
    names->items[names->count++] = name;
}

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int by_segment(const void *left, const void *right) {
    const struct segment_name *a = left, *b = right;
    return a->began_ns != b->began_ns ? compare(a->began_ns, b->began_ns)
                                      : compare(a->first, b->first);
}

static int by_offset(const void *left, const void *right) {
    const struct segment_name *a = left, *b = right;
    return a->first != b->first ? compare(a->first, b->first) : compare(a->began_ns, b->began_ns);
}

int disk_take_header(int fd, struct error *err) {
    uint8_t start[SEGMENT_HEADER_BYTES];
    ssize_t got = read(fd, start, sizeof(start));
    if (got < 0)
        return error_errno(err, "read");
    struct span header = span_of(start, (size_t)got);
    return segment_take_header(&header, err) < 0 ? -1 : got == sizeof(start);
}

/* A file that retention has removed counts as empty. */
static int read_entries(const char *path, struct buf *entries, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : error_errno(err, "open");
    int has_header = disk_take_header(fd, err);
    return has_header <= 0 ? has_header : fd_read_all(fd, SEGMENT_MAX_BYTES, entries, err);
}

/* Whether the file has entries from `from` on. */
static bool take_from(struct segment_name name, int64_t from, segment_read_fn *read, void *ctx,
                      struct excerpt *excerpt) {
    AUTO_BUF struct buf file = {0};
    if (read(ctx, name, &file, &excerpt->problem) < 0)
        return false;
    struct span entries =
        segment_entries_from(buf_span(&file), (uint64_t)name.first, (uint64_t)from);
    excerpt->name = (struct segment_name){name.began_ns, MAX(name.first, from)};
    buf_append(&excerpt->entries, entries);
    return entries.len;
}

void excerpt_choose(struct segment_names *names, int64_t from, segment_read_fn *read, void *ctx,
                    struct excerpt *excerpt) {
    struct segment_name *files = names->items;
    if (!names->count)
        return;
    qsort(files, names->count, sizeof(*files), by_segment);
    for (size_t i = 0; i < names->count; i++) {
        bool is_passed = i + 1 < names->count && files[i + 1].began_ns == files[i].began_ns &&
                         files[i + 1].first <= from;
        if (files[i].first <= from && !is_passed && take_from(files[i], from, read, ctx, excerpt))
            return;
    }
    qsort(files, names->count, sizeof(*files), by_offset);
    for (size_t i = 0; i < names->count; i++)
        if (files[i].first > from && take_from(files[i], from, read, ctx, excerpt))
            return;
}

bool excerpt_precedes(struct segment_name name, const struct excerpt *other) {
    return !other->entries.len || by_offset(&name, &other->name) < 0;
}

static int read_file(void *ctx, struct segment_name name, struct buf *entries, struct error *err) {
    const char *folder = ctx;
    AUTO_FREE char *path = disk_path(folder, name);
    /* Users read this, so it does not say where the server keeps its data. */
    return read_entries(path, entries, err) < 0
               ? error_wrap(err, "%s/%s", basename(folder), basename(path))
               : 0;
}

static void add_name(void *names, const char *folder, struct segment_name name) {
    segment_names_add(names, name);
}

int disk_list_names(const char *folder, struct segment_names *names, struct error *err) {
    return disk_list(folder, add_name, names, err);
}

void disk_read(const char *folder, int64_t from, struct excerpt *excerpt) {
    struct segment_names names = {0};
    if (disk_list_names(folder, &names, &excerpt->problem) == 0)
        excerpt_choose(&names, from, read_file, (void *)folder, excerpt);
    free(names.items);
}
