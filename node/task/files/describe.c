#include "node/task/files/describe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "node/task/files/lookup.h"

#define MAX_SCANNED_ENTRIES 1000000
#define MAX_TARGET_BYTES 255
#define SNIFFED_BYTES 512

/* As Go writes it. */
static void set_mode(json_t *entry, mode_t mode) {
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "%s%s%s%s%s%s%s%s%s", S_ISDIR(mode) ? "d" : "", S_ISLNK(mode) ? "L" : "",
               S_ISBLK(mode) || S_ISCHR(mode) ? "D" : "", S_ISFIFO(mode) ? "p" : "",
               S_ISSOCK(mode) ? "S" : "", mode & S_ISUID ? "u" : "", mode & S_ISGID ? "g" : "",
               S_ISCHR(mode) ? "c" : "", mode & S_ISVTX ? "t" : "");
    if (!text.len)
        buf_printf(&text, "-");
    for (unsigned i = 0; i < 9; i++)
        buf_printf(&text, "%c", mode & (S_IRUSR >> i) ? "rwx"[i % 3] : '-');
    json_set_text(entry, "FileMode", buf_text(&text));
}

static json_t *describe(const char *name, const struct stat *status, const char *content_type) {
    int64_t seconds = MAX(MIN(status->st_mtim.tv_sec, INT64_MAX / SECOND_NS - 1), 0);
    AUTO_FREE char *time = time_format(seconds * SECOND_NS + status->st_mtim.tv_nsec);
    AUTO_FREE char *text = text_cut(name, NAME_MAX);
    json_t *entry =
        json_pack("{ss sb sI ss ss}", "Name", text, "IsDir", S_ISDIR(status->st_mode), "Size",
                  (json_int_t)status->st_size, "ModTime", time, "ContentType", content_type);
    set_mode(entry, status->st_mode);
    return entry;
}

/* Never a type that a browser would run. */
static const char *content_type_of(const struct found_file *found) {
    struct error ignored;
    AUTO_CLOSE int fd = found_file_open(found, "", &ignored);
    uint8_t start[SNIFFED_BYTES];
    ssize_t len = fd < 0 ? 0 : read(fd, start, sizeof(start));
    bool is_text = len > 0;
    for (ssize_t i = 0; i < len; i++)
        is_text &= start[i] >= ' ' || (start[i] && strchr("\t\n\f\r\x1b", start[i]));
    if (text_ends_with(found->place, ".json"))
        return "application/json";
    return is_text ? "text/plain; charset=utf-8" : "application/octet-stream";
}

json_t *file_describe(const char *alloc_dir, const struct file_query *query, struct error *err) {
    CLEANUP(found_file_clear) struct found_file found = {.handle = -1};
    if (file_lookup(alloc_dir, query->path, &found, err) < 0)
        return NULL;
    /* A link keeps the name that it was asked by. */
    const char *name = basename(query->path);
    if (!*name || text_equal(name, ".") || text_equal(name, ".."))
        name = basename(found.place);
    return describe(name, &found.status, content_type_of(&found));
}

/* Names are compared as the caller sees them, since the next page is asked for by one. */
static int by_name(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Each name is the text to show, a NUL, and the bytes on disk. */
static char *name_pair(const char *raw) {
    AUTO_FREE char *text = text_cut(raw, NAME_MAX);
    return xasprintf("%s%c%s", text, 0, raw);
}

static void keep_first(struct vec *names, size_t count) {
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), by_name);
    while (names->count > count)
        free(names->items[--names->count]);
}

static void names_clear(struct vec *names) {
    keep_first(names, 0);
    vec_clear(names);
}

/* Holds at most two pages of names, however large the folder is. */
static int find_page(DIR *folder, const struct file_query *query, struct vec *names,
                     struct error *err) {
    bool is_paged = query->page_size > 0;
    size_t size = is_paged ? (size_t)MIN(query->page_size, FILES_MAX_ENTRIES) : FILES_MAX_ENTRIES;
    const char *beyond = NULL; /* the last name of a page that is full */
    const struct dirent *entry;
    for (size_t scanned = 0; errno = 0, (entry = readdir(folder));) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        if (++scanned > MAX_SCANNED_ENTRIES)
            return error_set(err, ERR_TOO_LARGE, "the folder has over %d entries",
                             MAX_SCANNED_ENTRIES);
        AUTO_FREE char *name = name_pair(entry->d_name);
        if (strcmp(name, query->after) > 0 && (!beyond || strcmp(name, beyond) < 0))
            vec_push(names, TAKE(name));
        if (!is_paged && names->count > size)
            return error_set(err, ERR_TOO_LARGE,
                             "the folder has over %zu entries: list it with orch alloc fs, or with "
                             "per_page",
                             size);
        if (names->count == 2 * size) {
            keep_first(names, size);
            beyond = names->items[size - 1];
        }
    }
    if (errno)
        return error_errno(err, "list %.400s", query->path);
    keep_first(names, size);
    return 0;
}

/* An entry that has gone meanwhile is still named, with no mode: a short page is the last. */
static json_t *describe_entry(int folder, const char *name) {
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0)
        status = (struct stat){0};
    json_t *entry = describe(name, &status, "");
    if (!text_equal(json_text_at(entry, "Name"), name)) /* which may be another file's */
        json_object_set_new(entry, "IsNameAltered", json_true());
    char target[MAX_TARGET_BYTES + 2] = "";
    ssize_t len =
        S_ISLNK(status.st_mode) ? readlinkat(folder, name, target, sizeof(target) - 1) : 0;
    if (len > 0 && len <= MAX_TARGET_BYTES) /* sets nothing unless it is UTF-8 */
        json_object_set_new(entry, "LinkTarget", json_string(target));
    return entry;
}

json_t *folder_describe(const char *alloc_dir, const struct file_query *query, struct error *err) {
    CLEANUP(found_file_clear) struct found_file found = {.handle = -1};
    if (file_lookup(alloc_dir, query->path, &found, err) < 0)
        return NULL;
    if (!S_ISDIR(found.status.st_mode))
        return error_set(err, ERR_INVALID, "file \"%.400s\" is not a directory", query->path), NULL;
    int fd = openat(found.handle, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        error_errno(err, "list %.400s", query->path);
        fd_close(&fd);
        return NULL;
    }
    CLEANUP(names_clear) struct vec names = {0};
    json_t *list = find_page(folder, query, &names, err) < 0 ? NULL : json_array();
    for (size_t i = 0; list && i < names.count; i++)
        json_array_append_new(list, describe_entry(fd, strchr(names.items[i], 0) + 1));
    closedir(folder);
    return list;
}
