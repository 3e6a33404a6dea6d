#include "cli/cp/remains.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "base/portable.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/alloc/files.h"
#include "cli/core/find.h"
#include "cli/core/output.h"
#include "cli/cp/progress.h"
#include "copy/copy.h"
#include "copy/library.h"

#define PERMISSION_LETTERS 9

struct packer {
    struct alloc_files files;
    const char *task;
    struct archive *archive;
    bool has_skipped;
    struct error *err;
};

/* One thing to pack: `path` in the allocation's folder, which the archive calls `name`. */
struct item {
    struct packer *packer;
    const json_t *entry;
    const char *path, *name;
    int depth;
    bool has_header;
    int64_t size;
};

/* From Go's letters, such as "dtrwxrwxrwx". The type is 0 for what is no file, folder or link. */
static mode_t mode_of(const json_t *entry) {
    const char *text = json_text_at(entry, "FileMode");
    if (strlen(text) <= PERMISSION_LETTERS)
        return 0;
    size_t marks = strlen(text) - PERMISSION_LETTERS;
    mode_t mode = *text == 'd'            ? S_IFDIR
                  : *text == 'L'          ? S_IFLNK
                  : strchr("-ugt", *text) ? S_IFREG
                                          : 0;
    for (unsigned i = 0; i < PERMISSION_LETTERS; i++)
        mode |= text[marks + i] == '-' ? 0 : (mode_t)S_IRUSR >> i;
    return mode | (memchr(text, 't', marks) ? S_ISVTX : 0);
}

static int fail_to_write(const struct packer *packer) {
    return error_set(packer->err, ERR_FAILED, "write the archive: %s",
                     library_failure(packer->archive));
}

static int write_header(struct item *item) {
    struct error ignored;
    int64_t time_ns;
    if (time_parse(json_text_at(item->entry, "ModTime"), &time_ns, &ignored) < 0)
        time_ns = 0;
    struct stat status = {.st_mode = mode_of(item->entry),
                          .st_size = item->size,
                          .st_mtim = {time_ns / SECOND_NS, time_ns % SECOND_NS}};
    struct archive_entry *header = lib.archive_entry_new();
    lib.archive_entry_copy_stat(header, &status);
    lib.archive_entry_copy_pathname(header, item->name);
    if (S_ISLNK(status.st_mode))
        lib.archive_entry_copy_symlink(header, json_text_at(item->entry, "LinkTarget"));
    int result = lib.archive_write_header(item->packer->archive, header);
    lib.archive_entry_free(header);
    item->has_header = true;
    return result < ARCHIVE_WARN ? fail_to_write(item->packer) : 0;
}

static int skip(const struct item *item, const char *why) {
    if (!item->depth)
        return error_set(item->packer->err, ERR_FAILED, "%.200s: %s", item->path, why);
    progress_erase();
    print_problem("%s: %s", item->path, why);
    item->packer->has_skipped = true;
    return 0;
}

/* A refusal leaves one item out. An outage ends the copy. */
static int skip_if_refused(const struct item *item) {
    const struct error cause = *item->packer->err;
    bool is_refusal = cause.code <= ERR_FAILED && cause.code != ERR_FULL;
    return is_refusal && item->depth ? skip(item, cause.message) : -1;
}

static int write_data(void *ctx, struct span data, struct error *err) {
    struct item *item = ctx;
    if (!item->has_header && write_header(item) < 0)
        return -1;
    la_ssize_t written = lib.archive_write_data(item->packer->archive, data.data, data.len);
    return written == (la_ssize_t)data.len ? 0 : fail_to_write(item->packer);
}

/* The header waits for the first bytes, since until then the file can still be left out. */
static int pack_file(struct item *item) {
    struct packer *packer = item->packer;
    item->size = MAX(json_int_at(item->entry, "Size"), 0);
    if (files_read(&packer->files, item->path, 0, item->size, (struct sink){write_data, item},
                   packer->err) < 0)
        return item->has_header ? -1 : skip_if_refused(item);
    return item->has_header ? 0 : write_header(item);
}

static bool is_closed(const struct packer *packer, const char *path) {
    const char *rest = text_after(path, packer->task);
    return rest && (text_equal(rest, "/secrets") || text_equal(rest, "/private"));
}

static int pack_item(struct item *item);

// NOLINTNEXTLINE(misc-no-recursion): COPY_MAX_DEPTH bounds it
static int pack_folder(struct item *item) {
    struct packer *packer = item->packer;
    AUTO_FREE char *after = NULL;
    if (item->depth == COPY_MAX_DEPTH)
        return skip(item, "too many levels of folders");
    for (size_t count = 1; count;) {
        json_auto_t *page = files_next_page(&packer->files, item->path, &after, packer->err);
        if (!page)
            return skip_if_refused(item);
        if (!item->has_header && write_header(item) < 0)
            return -1;
        count = json_array_size(page);
        for (size_t i = 0; i < count; i++) {
            const json_t *entry = json_array_get(page, i);
            AUTO_FREE char *path = xasprintf("%s/%s", item->path, json_text_at(entry, "Name"));
            AUTO_FREE char *name = xasprintf("%s/%s", item->name, json_text_at(entry, "Name"));
            struct item child = {packer, entry, path, name, .depth = item->depth + 1};
            if (!is_closed(packer, path) && pack_item(&child) < 0)
                return -1;
        }
    }
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int pack_item(struct item *item) {
    if (json_bool_at(item->entry, "IsNameAltered"))
        return skip(item, "its name is not UTF-8");
    switch (mode_of(item->entry) & S_IFMT) {
    case S_IFREG:
        return pack_file(item);
    case S_IFDIR:
        return pack_folder(item);
    case S_IFLNK:
        return *json_text_at(item->entry, "LinkTarget")
                   ? write_header(item)
                   : skip(item, "a link whose target the node does not tell");
    default:
        return skip(item, "not a file, folder or link");
    }
}

static int pack_all(struct item *top, int fd) {
    struct packer *packer = top->packer;
    struct archive *archive = packer->archive = lib.archive_write_new();
    lib.archive_write_set_format_pax(archive);
    lib.archive_write_set_bytes_per_block(archive, COPY_BLOCK_BYTES);
    lib.archive_write_set_bytes_in_last_block(archive, 1);
    int result = lib.archive_write_open_fd(archive, fd) == ARCHIVE_OK ? pack_item(top)
                                                                      : fail_to_write(packer);
    if (result == 0 && lib.archive_write_close(archive) != ARCHIVE_OK)
        result = fail_to_write(packer);
    if (result < 0)
        lib.archive_write_fail(archive); /* or freeing it would write the end */
    lib.archive_write_free(archive);
    return result;
}

static int download(struct packer *packer, const char *path, const char *top_name, int archive) {
    json_auto_t *entry = files_stat(&packer->files, path, packer->err);
    fcntl(archive, F_SETFL, 0); /* the session had made it non-blocking */
    if (!entry || pack_all(&(struct item){packer, entry, path, .name = top_name}, archive) < 0)
        return -1;
    return packer->has_skipped;
}

static bool starts_in(const char *path, const char *folder) {
    const char *rest = text_after(path, folder);
    return rest && (!*rest || *rest == '/');
}

/* Where a path of the task is in the allocation's folder, to free. NULL if it is not. */
static char *locate(const struct packer *packer, const char *source) {
    AUTO_FREE char *mark = xasprintf("/alloc/%s/", packer->files.alloc_id);
    const char *on_host = *source == '/' ? strstr(source, mark) : NULL;
    const char *relative = source + strspn(source, "/");
    if (on_host)
        return xstrdup(on_host + strlen(mark));
    if (starts_in(relative, "alloc"))
        return xstrdup(relative);
    if (text_equal(source, ".") || text_equal(source, "./"))
        return xstrdup(packer->task);
    if (*source != '/' || starts_in(relative, "local") || starts_in(relative, "secrets"))
        return xasprintf("%s/%s", packer->task, relative);
    return NULL;
}

static bool has_ended(const json_t *alloc, const char *task) {
    const char *status = json_text_at(alloc, "ClientStatus");
    const json_t *state = json_object_get(json_object_get(alloc, "TaskStates"), task);
    return text_equal(status, "complete") || text_equal(status, "failed") ||
           text_equal(status, "lost") || text_equal(json_text_at(state, "State"), "dead");
}

int copy_remains(const struct api *api, const struct invocation *invocation, const char *owner,
                 const char *source, int archive, struct error *err) {
    const char *task = flag_string(invocation, "task", "");
    struct error ignored;
    json_auto_t *alloc =
        flag_bool(invocation, "job", false)
            ? find_alloc_of_job(api, owner, flag_string(invocation, "group", ""), task, &ignored)
            : api_find_alloc(api, owner, &ignored);
    if (!has_ended(alloc, task) || (!*task && !(task = only_task(alloc, err))))
        return -1;
    if (!json_object_get(json_object_get(alloc, "TaskStates"), task))
        return error_set(err, ERR_NOT_FOUND, "no task \"%s\" in the allocation", task);
    if (flag_given(invocation, "user"))
        return error_set(err, ERR_INVALID, "the task has ended, so nothing runs as -user");
    struct packer packer = {{api_within(api, alloc), json_text_at(alloc, "ID")}, task, .err = err};
    AUTO_FREE char *path = locate(&packer, source);
    AUTO_FREE char *top_name = copy_top_name(source);
    if (!path)
        return error_set(
            err, ERR_GONE,
            "the task has ended, and only its own folder and /alloc can still be read");
    return download(&packer, path, top_name, archive);
}
