/* Unpacking. Each path is opened one component at a time from an open folder, following no link. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/vec.h"
#include "copy/copy.h"
#include "copy/draft.h"
#include "copy/holes.h"
#include "copy/library.h"

#define REMEMBERED_FOLDERS 16384

/* An open folder. Its mode and time are set last: filling it needs write access and changes its
 * time. */
struct level {
    int fd;
    char *name;
    bool is_new, has_attributes;
    mode_t mode;
    struct timespec times[2];
};

struct identity {
    dev_t device;
    ino_t inode;
};

struct unpacker {
    struct archive *archive;
    struct archive_entry *entry;
    const struct copy_events *events;
    int input;
    bool was_cut, keeps_modes;
    uint8_t *block;
    char *top_name;
    char *new_name; /* for the top-level entry; NULL if it keeps its name, inside a folder */
    const char *destination;
    struct level levels[COPY_MAX_DEPTH + 1]; /* the first holds the top-level entry */
    size_t depth;
    struct identity *finished; /* a ring of the folders that were made and given their attributes */
    size_t finished_count;
    int skipped;
    char *pending_name; /* of a top-level file that is still a draft */
    struct error *err;
};

static int refuse(struct unpacker *unpacker, const char *why) {
    AUTO_FREE char *name = text_printable(lib.archive_entry_pathname(unpacker->entry));
    AUTO_FREE char *place = text_printable(unpacker->destination);
    error_set(unpacker->err, ERR_FAILED, "copy %.200s to %.200s: %s", name, place, why);
    return -1;
}

static int fail(struct unpacker *unpacker) {
    return refuse(unpacker, strerror(errno));
}

static int fail_to_read(struct unpacker *unpacker) {
    if (unpacker->was_cut)
        return error_set(unpacker->err, ERR_GONE, "the archive was cut short");
    AUTO_FREE char *why = text_printable(library_failure(unpacker->archive));
    return error_set(unpacker->err, ERR_INVALID, "read the archive: %s", why);
}

/* An archive marks its own end. libarchive would accept one that stops between two entries. */
static la_ssize_t read_block(struct archive *archive, void *ctx, const void **block) {
    struct unpacker *unpacker = ctx;
    *block = unpacker->block;
    ssize_t len = read(unpacker->input, unpacker->block, COPY_BLOCK_BYTES);
    unpacker->was_cut |= len <= 0;
    return len > 0 ? len : ARCHIVE_FATAL;
}

static struct level attributes_of(struct archive_entry *entry) {
    return (struct level){
        .mode = lib.archive_entry_perm(entry) & (ACCESSPERMS | S_ISVTX),
        .times = {{.tv_nsec = UTIME_OMIT},
                  {lib.archive_entry_mtime(entry), lib.archive_entry_mtime_nsec(entry)}}};
}

/* EPERM is ignored: an existing folder may be another user's, and some file systems have no
 * modes. */
static bool set_attributes(int fd, const struct level *wanted) {
    return (fchmod(fd, wanted->mode) == 0 || errno == EPERM) &&
           (futimens(fd, wanted->times) == 0 || errno == EPERM);
}

static void remember_folder(struct unpacker *unpacker, int fd) {
    struct stat status;
    if (!unpacker->finished)
        unpacker->finished = xcalloc(REMEMBERED_FOLDERS, sizeof(struct identity));
    if (fstat(fd, &status) == 0)
        unpacker->finished[unpacker->finished_count++ % REMEMBERED_FOLDERS] =
            (struct identity){status.st_dev, status.st_ino};
}

/* bsdtar lists all of a folder before it descends, so a finished folder can get more entries. */
static void reopen_if_finished(const struct unpacker *unpacker, struct level *level) {
    struct stat status;
    if (fstat(level->fd, &status) < 0)
        return;
    for (size_t i = 0; i < MIN(unpacker->finished_count, REMEMBERED_FOLDERS); i++) {
        const struct identity *each = &unpacker->finished[i];
        if (each->device != status.st_dev || each->inode != status.st_ino)
            continue;
        level->is_new = level->has_attributes = true;
        level->mode = status.st_mode & ALLPERMS;
        level->times[0].tv_nsec = UTIME_OMIT;
        level->times[1] = status.st_mtim;
        fchmod(level->fd, level->mode | S_IRWXU);
        return;
    }
}

static int leave_folders(struct unpacker *unpacker, size_t depth, struct error *err) {
    int result = 0;
    for (; unpacker->depth > depth; unpacker->depth--) {
        struct level *level = &unpacker->levels[unpacker->depth];
        AUTO_FREE char *name = text_printable(level->name);
        if (level->has_attributes && !set_attributes(level->fd, level))
            result = error_errno(err, "set the mode and time of %s", name);
        if (level->has_attributes)
            remember_folder(unpacker, level->fd);
        close(level->fd);
        free(level->name);
    }
    return result;
}

/* Opens the folders that the first `count` parts name, and makes those that are missing. */
static int enter_folders(struct unpacker *unpacker, const struct strings *parts, size_t count,
                         mode_t last_mode) {
    size_t shared = 0;
    while (shared < MIN(count, unpacker->depth) &&
           text_equal(unpacker->levels[shared + 1].name, parts->items[shared]))
        shared++;
    if (leave_folders(unpacker, shared, unpacker->err) < 0)
        return -1;
    if (count > COPY_MAX_DEPTH)
        return refuse(unpacker, "too many levels of folders");
    for (size_t i = shared; i < count; i++) {
        int parent = unpacker->levels[i].fd;
        const char *name = parts->items[i];
        bool is_new = mkdirat(parent, name, i + 1 == count ? last_mode : ACCESSPERMS) == 0;
        if (!is_new && errno != EEXIST)
            return fail(unpacker);
        int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            return errno == ENOTDIR ? refuse(unpacker, "a file or link is in the place of a folder")
                                    : fail(unpacker);
        unpacker->levels[++unpacker->depth] =
            (struct level){.fd = fd, .name = xstrdup(name), .is_new = is_new};
        if (!is_new)
            reopen_if_finished(unpacker, &unpacker->levels[unpacker->depth]);
    }
    return 0;
}

/* Splits a name in the stream into its components, relative to the destination. */
static int split_path(struct unpacker *unpacker, const char *path, struct strings *parts) {
    AUTO_FREE char *copy = xstrdup(path);
    char *rest = copy;
    const char *top = strsep(&rest, "/");
    if (!unpacker->top_name)
        unpacker->top_name = xstrdup(top);
    if (!*top || text_equal(top, "..") || !text_equal(top, unpacker->top_name))
        return refuse(unpacker, "it is outside what was asked for");
    strings_add(parts, unpacker->new_name ? unpacker->new_name : top);
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, ".."))
            return refuse(unpacker, "it is outside what was asked for");
        if (*part && !text_equal(part, "."))
            strings_add(parts, part);
    }
    return 0;
}

static int make_folder(struct unpacker *unpacker, const struct strings *parts) {
    struct level wanted = attributes_of(unpacker->entry);
    if (enter_folders(unpacker, parts, parts->count, wanted.mode | S_IRWXU) < 0)
        return -1;
    struct level *level = &unpacker->levels[unpacker->depth];
    wanted.fd = level->fd;
    wanted.name = level->name;
    wanted.has_attributes = wanted.is_new = level->is_new; /* an existing folder keeps its own */
    *level = wanted;
    return 0;
}

/* Anybody may have put a file into a sticky folder, and must not get what replaces it. */
static bool find_replaced(int folder, const char *name, struct stat *old) {
    struct stat parent;
    return fstatat(folder, name, old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old->st_mode) &&
           fstat(folder, &parent) == 0 && (!(parent.st_mode & S_ISVTX) || old->st_uid == geteuid());
}

/* Only root may give a file away, but a member of its group may keep that. */
static bool take_owner(int fd, const struct stat *old) {
    return fchown(fd, old->st_uid, old->st_gid) == 0 || fchown(fd, (uid_t)-1, old->st_gid) == 0;
}

/* `old` is the file whose mode and owner it takes, or NULL. */
static int fill_file(struct unpacker *unpacker, int fd, bool is_device, const struct stat *old) {
    const struct copy_events *events = unpacker->events;
    int64_t size = lib.archive_entry_size(unpacker->entry), end = 0;
    const void *data;
    size_t len;
    la_int64_t offset;
    int result;
    while ((result = lib.archive_read_data_block(unpacker->archive, &data, &len, &offset)) == 0) {
        if (offset < 0 || offset > size || (int64_t)len > size - offset)
            return refuse(unpacker, "it has data past its end");
        if (offset != end &&
            (is_device ? zeros_write(fd, offset - end) : lseek(fd, offset, SEEK_SET)) < 0)
            return fail(unpacker);
        if (fd_write_all(fd, span_of(data, len), unpacker->err) < 0)
            return fail(unpacker);
        end = offset + (int64_t)len;
        if (events->on_progress)
            events->on_progress(events->ctx, lib.archive_entry_pathname(unpacker->entry), len, end,
                                size);
    }
    if (result != ARCHIVE_EOF)
        return fail_to_read(unpacker);
    if (is_device)
        return zeros_write(fd, size - end) < 0 ? fail(unpacker) : 0;
    struct level wanted = attributes_of(unpacker->entry);
    if (old)
        wanted.mode = old->st_mode & ACCESSPERMS;
    if ((end < size && ftruncate(fd, size) < 0) || !set_attributes(fd, &wanted))
        return fail(unpacker);
    if (old)
        take_owner(fd, old);
    return 0;
}

/* Closes `fd`, which is -1 if it could not be opened. */
static int write_file(struct unpacker *unpacker, int fd, bool is_device, const struct stat *old) {
    if (fd < 0)
        return fail(unpacker);
    int result = fill_file(unpacker, fd, is_device, old);
    return close(fd) < 0 && result == 0 ? fail(unpacker) : result;
}

static int make_symlink(struct unpacker *unpacker, int folder, const char *name) {
    const char *target = lib.archive_entry_symlink(unpacker->entry);
    struct level wanted = attributes_of(unpacker->entry);
    if (symlinkat(target ? target : "", folder, name) < 0 ||
        utimensat(folder, name, wanted.times, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(unpacker);
    return 0;
}

static int make_hard_link(struct unpacker *unpacker, int folder, const char *name) {
    CLEANUP(strings_clear) struct strings parts = {0};
    if (split_path(unpacker, lib.archive_entry_hardlink(unpacker->entry), &parts) < 0)
        return -1;
    AUTO_CLOSE int from = fcntl(unpacker->levels[0].fd, F_DUPFD_CLOEXEC, 0);
    for (size_t i = 0; from >= 0 && i + 1 < parts.count; i++) {
        AUTO_CLOSE int parent = from;
        from = openat(parent, parts.items[i], O_SEARCH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    if (from < 0 || linkat(from, parts.items[parts.count - 1], folder, name, 0) < 0)
        return fail(unpacker);
    return 0;
}

static int make_draft(struct unpacker *unpacker, int folder, const char *final_name) {
    const char *name = draft_begin(folder);
    if (lib.archive_entry_hardlink(unpacker->entry))
        return make_hard_link(unpacker, folder, name);
    struct stat old;
    bool inherits = unpacker->keeps_modes && find_replaced(folder, final_name, &old);
    switch (lib.archive_entry_filetype(unpacker->entry)) {
    case AE_IFREG:
        return write_file(unpacker, draft_begin_file(folder, final_name), false,
                          inherits ? &old : NULL);
    case AE_IFLNK:
        return make_symlink(unpacker, folder, name);
    default:
        return refuse(unpacker, "not a file, folder or link");
    }
}

/* Checks a destination that a file or link is about to replace. */
static int check_replaceable(struct unpacker *unpacker) {
    struct stat old;
    if (text_ends_with(unpacker->destination, "/"))
        return refuse(unpacker, "no such folder");
    /* Following a link could lead anywhere, and replacing it would break the likes of
     * /dev/stdout. */
    if (lib.archive_entry_filetype(unpacker->entry) != AE_IFLNK &&
        lstat(unpacker->destination, &old) == 0 && S_ISLNK(old.st_mode))
        return refuse(unpacker, "the destination is a link; name the file that it leads to");
    return 0;
}

/* Only the destination itself may be a device: the stream's names never choose one. */
static bool is_for_device(const struct unpacker *unpacker) {
    struct stat old;
    return lib.archive_entry_filetype(unpacker->entry) == AE_IFREG &&
           lstat(unpacker->destination, &old) == 0 &&
           (S_ISCHR(old.st_mode) || S_ISBLK(old.st_mode));
}

static int unpack_entry(struct unpacker *unpacker) {
    CLEANUP(strings_clear) struct strings parts = {0};
    if (split_path(unpacker, lib.archive_entry_pathname(unpacker->entry), &parts) < 0)
        return -1;
    if (lib.archive_entry_filetype(unpacker->entry) == AE_IFDIR)
        return make_folder(unpacker, &parts);
    if (parts.count == 1 && text_equal(unpacker->top_name, "."))
        return refuse(unpacker, "a folder was asked for");
    mode_t type = lib.archive_entry_filetype(unpacker->entry);
    if (parts.count > 1 && (type == AE_IFIFO || type == AE_IFCHR || type == AE_IFBLK)) {
        refuse(unpacker, "not a file, folder or link");
        unpacker->events->on_skipped(unpacker->events->ctx, unpacker->err->message);
        unpacker->skipped += unpacker->skipped < INT_MAX;
        return 0;
    }
    if ((parts.count == 1 && unpacker->new_name && check_replaceable(unpacker) < 0) ||
        enter_folders(unpacker, &parts, parts.count - 1, ACCESSPERMS) < 0)
        return -1;
    if (parts.count == 1 && unpacker->new_name && is_for_device(unpacker))
        return write_file(unpacker,
                          open(unpacker->destination, O_WRONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC),
                          true, NULL);
    int result =
        make_draft(unpacker, unpacker->levels[unpacker->depth].fd, parts.items[parts.count - 1]);
    if (result == 0 && parts.count == 1 && type == AE_IFREG && unpacker->events->confirm) {
        unpacker->pending_name = xstrdup(parts.items[0]);
        return 0;
    }
    if (result == 0 && draft_publish(parts.items[parts.count - 1]) < 0)
        result = fail(unpacker);
    draft_discard();
    return result;
}

static int publish_pending(struct unpacker *unpacker, bool is_last) {
    AUTO_FREE char *name = TAKE(unpacker->pending_name);
    if (!name)
        return 0;
    if (is_last && !unpacker->events->confirm(unpacker->events->ctx))
        return error_set(unpacker->err, ERR_GONE, "the sender failed");
    AUTO_FREE char *place = text_printable(unpacker->destination);
    int result = draft_publish(name) < 0 ? error_errno(unpacker->err, "copy to %.400s", place) : 0;
    draft_discard();
    return result;
}

static int open_destination(struct unpacker *unpacker) {
    int *fd = &unpacker->levels[0].fd;
    *fd = open(unpacker->destination, O_SEARCH | O_DIRECTORY | O_CLOEXEC);
    if (*fd < 0 && (errno == ENOENT || errno == ENOTDIR)) {
        AUTO_FREE char *path = xstrdup(unpacker->destination);
        unpacker->new_name = copy_top_name(path);
        *fd = open(dirname(path), O_SEARCH | O_DIRECTORY | O_CLOEXEC);
    }
    AUTO_FREE char *name = text_printable(unpacker->destination);
    return *fd < 0 ? error_errno(unpacker->err, "copy to %.400s", name) : 0;
}

static int unpack_all(struct unpacker *unpacker) {
    if (open_destination(unpacker) < 0)
        return -1;
    lib.archive_read_support_format_tar(unpacker->archive);
    if (lib.archive_read_open(unpacker->archive, unpacker, NULL, read_block, NULL) != ARCHIVE_OK)
        return fail_to_read(unpacker);
    for (bool is_empty = true;; is_empty = false) {
        int result = lib.archive_read_next_header(unpacker->archive, &unpacker->entry);
        if (result == ARCHIVE_EOF && !unpacker->was_cut) {
            if (is_empty)
                return error_set(unpacker->err, ERR_INVALID, "the archive is empty");
            return publish_pending(unpacker, true) < 0 ? -1 : unpacker->skipped;
        }
        /* libarchive warns of a name that is not ASCII, but keeps its bytes. */
        if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) ||
            !lib.archive_entry_pathname(unpacker->entry))
            return fail_to_read(unpacker);
        if (publish_pending(unpacker, false) < 0 || unpack_entry(unpacker) < 0)
            return -1;
    }
}

int copy_unpack(int fd, const char *destination, const char *top_name, bool keeps_modes,
                const struct copy_events *events, struct error *err) {
    AUTO_FREE uint8_t *block = xmalloc(COPY_BLOCK_BYTES);
    struct unpacker unpacker = {.archive = lib.archive_read_new(),
                                .events = events,
                                .input = fd,
                                .keeps_modes = keeps_modes,
                                .block = block,
                                .top_name = top_name ? xstrdup(top_name) : NULL,
                                .destination = destination,
                                .err = err};
    draft_guard();
    struct error later;
    int result = unpack_all(&unpacker);
    draft_discard();
    free(unpacker.pending_name);
    if (leave_folders(&unpacker, 0, result < 0 ? &later : err) < 0)
        result = -1;
    fd_close(&unpacker.levels[0].fd);
    lib.archive_read_free(unpacker.archive);
    free(unpacker.finished);
    free(unpacker.top_name);
    free(unpacker.new_name);
    return result;
}
