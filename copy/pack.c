#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "copy/checksum.h"
#include "copy/copy.h"
#include "copy/holes.h"
#include "copy/library.h"

#define APPEND_WAIT_MS 100

struct packer {
    struct archive *archive;
    struct archive_entry_linkresolver *links;
    const struct copy_events *events;
    uint8_t *block;
    int skipped;
    struct error *err;
};

/* One thing to pack: `name` in `folder`, which the stream calls `path`. */
struct item {
    int folder, depth;
    const char *name, *path;
    struct stat status;
    struct extents data; /* of a file: what is sent */
    bool is_sparse;
};

static int pack_item(struct packer *packer, struct item *item);

char *copy_top_name(const char *path) {
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    AUTO_FREE char *name = xstrndup(path + start, end - start);
    return xstrdup(*name && !text_equal(name, "..") ? name : ".");
}

static int fail(struct packer *packer, const struct item *item, const char *why) {
    AUTO_FREE char *name = text_printable(item->depth ? item->path : item->name);
    return error_set(packer->err, ERR_FAILED, "%.380s: %s", name, why);
}

static int skip(struct packer *packer, const struct item *item, const char *why) {
    fail(packer, item, why);
    if (!item->depth)
        return -1;
    packer->events->on_skipped(packer->events->ctx, packer->err->message);
    packer->skipped++;
    return 0;
}

static int fail_to_write(struct packer *packer) {
    bool reader_left = lib.archive_errno(packer->archive) == EPIPE;
    return error_set(packer->err, reader_left ? ERR_GONE : ERR_FAILED, "write the archive: %s",
                     library_failure(packer->archive));
}

static void add_holes(struct archive_entry *entry, const struct item *item) {
    for (size_t i = 0; i < item->data.count; i++) {
        const struct extent *data = &item->data.items[i];
        lib.archive_entry_sparse_add_entry(entry, data->start, data->end - data->start);
    }
    if (!item->data.count) /* without any map, it would not count as sparse */
        lib.archive_entry_sparse_add_entry(entry, item->status.st_size, 0);
}

/* Returns how many bytes must follow (none for a further hard link), or -1. */
static int64_t write_header(struct packer *packer, const struct item *item, const char *link) {
    struct archive_entry *entry = lib.archive_entry_new(), *spare = NULL;
    lib.archive_entry_copy_stat(entry, &item->status);
    lib.archive_entry_unset_atime(entry);
    lib.archive_entry_unset_ctime(entry);
    lib.archive_entry_copy_pathname(entry, item->path);
    if (link)
        lib.archive_entry_copy_symlink(entry, link);
    if (S_ISREG(item->status.st_mode))
        lib.archive_entry_linkify(packer->links, &entry, &spare);
    int64_t size = lib.archive_entry_hardlink(entry) ? 0 : item->status.st_size;
    if (size && item->is_sparse)
        add_holes(entry, item);
    /* libarchive warns of a name that is not ASCII, but stores its bytes. */
    int result = lib.archive_write_header(packer->archive, entry);
    lib.archive_entry_free(entry);
    return result < ARCHIVE_WARN ? fail_to_write(packer) : size;
}

/* Fills the block from `offset` of the file up to `end`, adds it to `sum`, and returns its length.
 */
static ssize_t read_block(struct packer *packer, const struct item *item, int fd, int64_t offset,
                          int64_t end, uint64_t *sum) {
    size_t len = (size_t)MIN((int64_t)COPY_BLOCK_BYTES, end - offset);
    for (size_t filled = 0; filled < len;) {
        ssize_t got = pread(fd, packer->block + filled, len - filled, offset + (off_t)filled);
        if (got <= 0) /* going on would fill the file with zeros */
            return fail(packer, item, got ? strerror(errno) : "it shrank while it was read");
        filled += (size_t)got;
    }
    *sum = checksum_add(*sum, span_of(packer->block, len));
    return (ssize_t)len;
}

/* Whether the file was modified without growing. An append updates the time before the size, so
 * this waits briefly for the size to follow. */
static bool was_overwritten(int fd, const struct stat *before) {
    for (int waited_ms = 0; waited_ms < APPEND_WAIT_MS; waited_ms++) {
        struct stat now;
        if (fstat(fd, &now) < 0 || now.st_size < before->st_size)
            break;
        if (now.st_size > before->st_size || (now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
                                              now.st_mtim.tv_nsec == before->st_mtim.tv_nsec))
            return false;
        poll(NULL, 0, 1);
    }
    return true;
}

static int sum_file(struct packer *packer, const struct item *item, int fd, uint64_t *sum) {
    for (size_t i = 0; i < item->data.count; i++) {
        const struct extent *data = &item->data.items[i];
        for (int64_t at = data->start, len; at < data->end; at += len)
            if ((len = read_block(packer, item, fd, at, data->end, sum)) < 0)
                return -1;
    }
    return 0;
}

/* Room that was reserved but never written turns from a hole into data once it is cached, so what
 * now passes for data is read. */
static bool is_still_hole(struct packer *packer, const struct item *item, int fd,
                          struct extent hole) {
    for (int64_t at = hole.start; at < hole.end;) {
        struct extent data = extent_next(fd, at, hole.end);
        if (data.start == data.end)
            break;
        ssize_t len = read_block(packer, item, fd, data.start, data.end, &(uint64_t){0});
        if (len < 0 || *packer->block ||
            memcmp(packer->block, packer->block + 1, (size_t)len - 1) != 0)
            return false;
        at = data.start + len;
    }
    return true;
}

static bool keeps_its_holes(struct packer *packer, const struct item *item, int fd) {
    const struct extents *data = &item->data;
    for (size_t i = 0; i <= data->count; i++) {
        struct extent hole = {i ? data->items[i - 1].end : 0,
                              i < data->count ? data->items[i].start : item->status.st_size};
        if (!is_still_hole(packer, item, fd, hole))
            return false;
    }
    return true;
}

/* Reads the file twice, since times and sizes cannot tell an append from a rewrite that also grows,
 * and miss writes through a mapping. The last block goes only if both readings agree, so that the
 * receiver never has the whole of a mixed file.
 *
 * The first reading must come before any write that can wait for the receiver. The stream's first
 * block cannot, and goes ahead so that the receiver learns a large file's size at once. */
static int write_file(struct packer *packer, const struct item *item, int fd) {
    bool sends_first =
        !item->depth && !item->is_sparse && item->status.st_size > (int64_t)COPY_BLOCK_BYTES;
    uint64_t first_sum = 0, sent_sum = 0;
    if (!sends_first && sum_file(packer, item, fd, &first_sum) < 0)
        return -1;
    int64_t size = write_header(packer, item, NULL), done = 0;
    if (size <= 0)
        return (int)size;
    if (!item->data.count) /* libarchive writes the map only with the first bytes */
        return library_write_zeros(packer->archive, 1) ? 0 : fail_to_write(packer);
    for (size_t i = 0; i < item->data.count; i += done == item->data.items[i].end) {
        const struct extent *data = &item->data.items[i];
        if (!library_write_zeros(packer->archive, data->start - done))
            return fail_to_write(packer);
        done = MAX(done, data->start);
        if (sends_first && done == COPY_BLOCK_BYTES && sum_file(packer, item, fd, &first_sum) < 0)
            return -1;
        bool is_last = i + 1 == item->data.count && data->end - done <= (int64_t)COPY_BLOCK_BYTES;
        if (is_last && !keeps_its_holes(packer, item, fd))
            return fail(packer, item, "it changed while it was read");
        ssize_t len = read_block(packer, item, fd, done, data->end, &sent_sum);
        if (len < 0)
            return -1;
        done += len;
        if (is_last && (sent_sum != first_sum || was_overwritten(fd, &item->status)))
            return fail(packer, item, "it changed while it was read");
        if (lib.archive_write_data(packer->archive, packer->block, (size_t)len) != len)
            return fail_to_write(packer);
        if (packer->events->on_progress)
            packer->events->on_progress(packer->events->ctx, item->path, (size_t)len, done, size);
    }
    return 0;
}

/* True of the files in /proc, but not of an empty log that has just got its first line. */
static bool hides_its_size(int fd, const struct stat *opened) {
    struct stat now;
    return !opened->st_size && read(fd, &(char){0}, 1) != 0 &&
           (fstat(fd, &now) < 0 || !now.st_size);
}

static int pack_file(struct packer *packer, struct item *item) {
    AUTO_CLOSE int fd =
        openat(item->folder, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &item->status) < 0)
        return skip(packer, item, strerror(errno));
    if (!S_ISREG(item->status.st_mode))
        return skip(packer, item, "it was replaced while it was read");
    if (hides_its_size(fd, &item->status))
        return skip(packer, item, "its size is not known, as in /proc");
    const struct copy_events *events = packer->events;
    item->is_sparse = events->reads_sparse && extents_find(&item->data, fd, &item->status) &&
                      events->reads_sparse(events->ctx);
    if (!item->is_sparse)
        extents_fill(&item->data, item->status.st_size);
    int result = write_file(packer, item, fd);
    extents_clear(&item->data);
    return result;
}

static int pack_link(struct packer *packer, const struct item *item) {
    AUTO_FREE char *target = xcalloc(1, PATH_MAX + 1);
    if (readlinkat(item->folder, item->name, target, PATH_MAX) < 0)
        return skip(packer, item, strerror(errno));
    return write_header(packer, item, target) < 0 ? -1 : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_MAX_DEPTH bounds it
static int pack_children(struct packer *packer, const struct item *item, DIR *listing) {
    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(listing);
        if (!found)
            return errno ? skip(packer, item, strerror(errno)) : 0;
        if (text_equal(found->d_name, ".") || text_equal(found->d_name, ".."))
            continue;
        AUTO_FREE char *path = xasprintf("%s/%s", item->path, found->d_name);
        struct item child = {dirfd(listing), item->depth + 1, .name = found->d_name, .path = path};
        if (pack_item(packer, &child) < 0)
            return -1;
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static int pack_folder(struct packer *packer, const struct item *item) {
    if (item->depth == COPY_MAX_DEPTH)
        return skip(packer, item, "too many levels of folders");
    int fd = openat(item->folder, item->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        int cause = errno;
        fd_close(&fd);
        return skip(packer, item, strerror(cause));
    }
    int result = write_header(packer, item, NULL) < 0 ? -1 : pack_children(packer, item, listing);
    closedir(listing);
    return result;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int pack_item(struct packer *packer, struct item *item) {
    if (fstatat(item->folder, item->name, &item->status, AT_SYMLINK_NOFOLLOW) < 0)
        return skip(packer, item, strerror(errno));
    switch (item->status.st_mode & S_IFMT) {
    case S_IFREG:
        return pack_file(packer, item);
    case S_IFLNK:
        return pack_link(packer, item);
    case S_IFDIR:
        return pack_folder(packer, item);
    default:
        return skip(packer, item, "not a file, folder or link");
    }
}

static int pack_all(struct packer *packer, const char *path, int fd) {
    AUTO_FREE char *top_name = copy_top_name(path);
    lib.archive_entry_linkresolver_set_strategy(packer->links, ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE);
    lib.archive_write_set_format_pax(packer->archive);
    lib.archive_write_set_bytes_per_block(packer->archive, COPY_BLOCK_BYTES);
    lib.archive_write_set_bytes_in_last_block(packer->archive, 1);
    if (lib.archive_write_open_fd(packer->archive, fd) != ARCHIVE_OK)
        return fail_to_write(packer);
    if (pack_item(packer, &(struct item){.folder = AT_FDCWD, .name = path, .path = top_name}) < 0)
        return -1;
    return lib.archive_write_close(packer->archive) == ARCHIVE_OK ? 0 : fail_to_write(packer);
}

int copy_pack(const char *path, int fd, const struct copy_events *events, struct error *err) {
    AUTO_FREE uint8_t *block = xmalloc(COPY_BLOCK_BYTES);
    struct packer packer = {.archive = lib.archive_write_new(),
                            .links = lib.archive_entry_linkresolver_new(),
                            .events = events,
                            .block = block,
                            .err = err};
    int result = pack_all(&packer, path, fd);
    if (result < 0)
        lib.archive_write_fail(packer.archive); /* or freeing it would write the end */
    lib.archive_write_free(packer.archive);
    lib.archive_entry_linkresolver_free(packer.links);
    return result < 0 ? -1 : packer.skipped;
}
