#include "cli/cp/repack.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/library.h"
#include "base/portable.h"
#include "base/text.h"
#include "copy/library.h"

#define TAR_BLOCK_BYTES 512

/* Apart from `lib`, all of which the shim must link. */
#define MORE_FUNCTIONS(X)                                                                          \
    X(archive_entry_copy_hardlink)                                                                 \
    X(archive_entry_sparse_next)                                                                   \
    X(archive_entry_sparse_reset)                                                                  \
    X(archive_entry_stat)                                                                          \
    X(archive_filter_bytes)                                                                        \
    X(archive_read_header_position)                                                                \
    X(archive_read_support_filter_bzip2)                                                           \
    X(archive_read_support_filter_gzip)                                                            \
    X(archive_read_support_filter_xz)                                                              \
    X(archive_read_support_filter_zstd)                                                            \
    X(archive_write_finish_entry)                                                                  \
    X(archive_write_open)

static struct {
#define MEMBER(name) __typeof__(name) *(name);
    MORE_FUNCTIONS(MEMBER)
} more;

struct repacker {
    int input, output, write_errno;
    const char *top_name;
    const struct copy_events *events;
    struct archive *reader, *writer;
    uint8_t *block;
    bool input_ended, is_inside_entry, has_skipped;
    struct error *err;
};

/* Standard input and output may have been left non-blocking by whoever shares them. */
static bool may_retry(int fd, short event) {
    if (errno != EAGAIN && errno != EINTR)
        return false;
    return poll(&(struct pollfd){fd, .events = event}, 1, -1) >= 0 || errno == EINTR;
}

static la_ssize_t read_block(struct archive *archive, void *ctx, const void **block) {
    struct repacker *repacker = ctx;
    ssize_t len;
    *block = repacker->block;
    do
        len = read(repacker->input, repacker->block, COPY_BLOCK_BYTES);
    while (len < 0 && may_retry(repacker->input, POLLIN));
    repacker->input_ended |= len <= 0;
    return MAX(len, 0);
}

static la_ssize_t write_block(struct archive *archive, void *ctx, const void *block, size_t size) {
    struct repacker *repacker = ctx;
    for (struct span rest = span_of(block, size); rest.len;) {
        ssize_t len = write(repacker->output, rest.data, rest.len);
        if (len < 0 && !may_retry(repacker->output, POLLOUT)) {
            repacker->write_errno = errno;
            return -1;
        }
        span_take(&rest, (size_t)MAX(len, 0));
    }
    return (la_ssize_t)size;
}

static int fail_as_cut(const struct repacker *repacker) {
    if (repacker->top_name)
        return error_set(repacker->err, ERR_GONE, "the archive was cut short");
    return error_set(repacker->err, ERR_INVALID, "standard input is not a whole tar archive");
}

static int fail_to_read(const struct repacker *repacker) {
    if (repacker->input_ended)
        return fail_as_cut(repacker);
    AUTO_FREE char *why = text_printable(library_failure(repacker->reader));
    return error_set(repacker->err, ERR_INVALID, "read the tar archive: %s", why);
}

static int fail_to_write(const struct repacker *repacker) {
    int cause = repacker->write_errno;
    return error_set(repacker->err, cause == EPIPE && !repacker->top_name ? ERR_GONE : ERR_FAILED,
                     "write the archive: %s",
                     cause ? strerror(cause) : library_failure(repacker->writer));
}

static int refuse(const struct repacker *repacker, const char *path, const char *why) {
    AUTO_FREE char *name = text_printable(path);
    return error_set(repacker->err, ERR_FAILED, "%.380s: %s", name, why);
}

/* The name for the output, to free, or NULL. As tar does, it drops the user's leading slashes. */
static char *name_for(const struct repacker *repacker, const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_BUF struct buf name = {0};
    char *rest = copy;
    const char *top = repacker->top_name ? strsep(&rest, "/") : ".";
    bool is_outside = repacker->top_name && !text_equal(top, repacker->top_name);
    buf_printf(&name, "%s", top);
    for (const char *part; (part = strsep(&rest, "/"));) {
        is_outside |= text_equal(part, "..");
        if (*part && !text_equal(part, "."))
            buf_printf(&name, "/%s", part);
    }
    if (is_outside)
        refuse(repacker, path, "it is outside what was asked for");
    return is_outside ? NULL : xstrdup(buf_text(&name));
}

static void copy_holes(const struct repacker *repacker, struct archive_entry *to,
                       struct archive_entry *from) {
    const struct copy_events *events = repacker->events;
    if (!more.archive_entry_sparse_reset(from) ||
        (!repacker->top_name && !events->reads_sparse(events->ctx)))
        return;
    for (la_int64_t start, len; more.archive_entry_sparse_next(from, &start, &len) == ARCHIVE_OK;)
        lib.archive_entry_sparse_add_entry(to, start, len);
}

/* Frees `header`. */
static int write_header(struct repacker *repacker, struct archive_entry *header) {
    /* libarchive warns of a name that is not ASCII, but stores its bytes. */
    int result = lib.archive_write_header(repacker->writer, header);
    lib.archive_entry_free(header);
    return result < ARCHIVE_WARN ? fail_to_write(repacker) : 0;
}

static struct archive_entry *header_new(const char *name, const struct stat *status) {
    struct archive_entry *header = lib.archive_entry_new();
    lib.archive_entry_copy_stat(header, status);
    lib.archive_entry_unset_atime(header);
    lib.archive_entry_unset_ctime(header);
    lib.archive_entry_copy_pathname(header, name);
    return header;
}

static int pass_data(struct repacker *repacker, const char *name, int64_t size) {
    const struct copy_events *events = repacker->events;
    const void *data;
    size_t len;
    la_int64_t offset, done = 0;
    int result;
    repacker->is_inside_entry = size > 0;
    while ((result = lib.archive_read_data_block(repacker->reader, &data, &len, &offset)) == 0) {
        if (offset < done || offset > size || (int64_t)len > size - offset)
            return refuse(repacker, name, "its data is out of place");
        if (!library_write_zeros(repacker->writer, offset - done) ||
            (len && lib.archive_write_data(repacker->writer, data, len) < 0))
            return fail_to_write(repacker);
        done = offset + (int64_t)len;
        repacker->is_inside_entry = done < size;
        if (events->on_progress)
            events->on_progress(events->ctx, name, len, done, size);
    }
    if (result != ARCHIVE_EOF)
        return fail_to_read(repacker);
    /* libarchive writes a sparse file's map only with the first bytes. */
    if (!done && !library_write_zeros(repacker->writer, MIN(size, 1)))
        return fail_to_write(repacker);
    repacker->is_inside_entry = false;
    return more.archive_write_finish_entry(repacker->writer) < 0 ? fail_to_write(repacker) : 0;
}

static int pass_entry(struct repacker *repacker, struct archive_entry *entry) {
    const char *path = lib.archive_entry_pathname(entry), *twin = lib.archive_entry_hardlink(entry);
    AUTO_FREE char *name = name_for(repacker, path);
    AUTO_FREE char *twin_name = name && twin ? name_for(repacker, twin) : NULL;
    if (!name || (twin && !twin_name))
        return -1;
    struct stat status = *more.archive_entry_stat(entry);
    mode_t type = twin ? S_IFREG : status.st_mode & S_IFMT;
    if (type != S_IFREG && type != S_IFDIR && type != S_IFLNK) {
        refuse(repacker, path, "not a file, folder or link");
        repacker->events->on_skipped(repacker->events->ctx, repacker->err->message);
        repacker->has_skipped = true;
        return 0;
    }
    bool has_data = type == S_IFREG && !twin;
    status.st_mode = type | (status.st_mode & (ACCESSPERMS | S_ISVTX));
    status.st_size = has_data ? status.st_size : 0;
    struct archive_entry *header = header_new(name, &status);
    if (twin)
        more.archive_entry_copy_hardlink(header, twin_name);
    else if (type == S_IFLNK)
        lib.archive_entry_copy_symlink(header, lib.archive_entry_symlink(entry));
    else if (has_data)
        copy_holes(repacker, header, entry);
    if (write_header(repacker, header) < 0)
        return -1;
    return has_data ? pass_data(repacker, path, status.st_size) : 0;
}

/* libarchive would accept an archive that stops between two entries. */
static bool has_read_end_marker(struct archive *reader) {
    return more.archive_filter_bytes(reader, 0) - more.archive_read_header_position(reader) >=
           TAR_BLOCK_BYTES;
}

static int open_input(struct repacker *repacker) {
    struct archive *reader = repacker->reader;
    lib.archive_read_support_format_tar(reader);
    if (!repacker->top_name) {
        more.archive_read_support_filter_bzip2(reader);
        more.archive_read_support_filter_gzip(reader);
        more.archive_read_support_filter_xz(reader);
        more.archive_read_support_filter_zstd(reader);
    }
    if (lib.archive_read_open(reader, repacker, NULL, read_block, NULL) != ARCHIVE_OK)
        return fail_to_read(repacker);
    const struct stat folder = {.st_mode = S_IFDIR | 0755, .st_mtim.tv_sec = time(NULL)};
    return repacker->top_name ? 0 : write_header(repacker, header_new(".", &folder));
}

static int pass_all(struct repacker *repacker) {
    struct archive_entry *entry;
    if (open_input(repacker) < 0)
        return -1;
    for (int result;
         (result = lib.archive_read_next_header(repacker->reader, &entry)) != ARCHIVE_EOF;) {
        if ((result != ARCHIVE_OK && result != ARCHIVE_WARN) || !lib.archive_entry_pathname(entry))
            return fail_to_read(repacker);
        if (pass_entry(repacker, entry) < 0)
            return -1;
    }
    if (!has_read_end_marker(repacker->reader))
        return fail_as_cut(repacker);
    if (repacker->top_name &&
        (!repacker->events->confirm(repacker->events->ctx) || repacker->has_skipped))
        return repacker->has_skipped
                   ? error_set(repacker->err, ERR_FAILED, "the archive is incomplete")
                   : fail_as_cut(repacker);
    /* The user's tar pads its archive, and must not see a broken pipe for that. */
    for (const void *padding; !repacker->input_ended;)
        read_block(repacker->reader, repacker, &padding);
    return lib.archive_write_close(repacker->writer) == ARCHIVE_OK ? 0 : fail_to_write(repacker);
}

/* GNU tar takes an archive that stops between two entries for whole. So begin an extended header,
 * which makes no file, and leave out the text that it promises. */
static void break_off(struct repacker *repacker) {
    struct {
        char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], type;
        char link[100], magic[6], version[2], rest[247];
    } header = {"incomplete", "0000644",        "0000000",
                "0000000",    "00000001000",    "00000000000",
                .type = 'x',  .magic = "ustar", .version = {'0', '0'}};
    uint16_t sum = 0;
    memset(header.checksum, ' ', sizeof(header.checksum));
    for (size_t i = 0; i < sizeof(header); i++)
        sum = (uint16_t)(sum + ((const uint8_t *)&header)[i]);
    snprintf(header.checksum, sizeof(header.checksum), "%06o", sum);
    more.archive_write_finish_entry(repacker->writer);
    write_block(repacker->writer, repacker, &header, sizeof(header));
}

int repack(int input, int output, const char *top_name, const struct copy_events *events,
           struct error *err) {
#define ROW(name) {#name, (void **)&more.name},
    static const struct library_function functions[] = {MORE_FUNCTIONS(ROW)};
    if (library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions), "copying needs libarchive",
                     err) < 0)
        return -1;
    AUTO_FREE uint8_t *block = xmalloc(COPY_BLOCK_BYTES);
    struct repacker repacker = {input,
                                output,
                                .top_name = top_name,
                                .events = events,
                                .reader = lib.archive_read_new(),
                                .writer = lib.archive_write_new(),
                                .block = block,
                                .err = err};
    lib.archive_write_set_format_pax(repacker.writer);
    /* With no buffer, the output always ends where the writer stands. */
    lib.archive_write_set_bytes_per_block(repacker.writer, 0);
    int result = more.archive_write_open(repacker.writer, &repacker, NULL, write_block, NULL) < 0
                     ? fail_to_write(&repacker)
                     : pass_all(&repacker);
    if (result < 0 && !repacker.is_inside_entry && !repacker.write_errno)
        break_off(&repacker);
    if (result < 0)
        lib.archive_write_fail(repacker.writer); /* or freeing it would write the end */
    lib.archive_write_free(repacker.writer);
    lib.archive_read_free(repacker.reader);
    return result < 0 ? -1 : repacker.has_skipped;
}
