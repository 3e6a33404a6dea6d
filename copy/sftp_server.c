#include "copy/sftp_server.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "copy/sftp_reply.h"

#define MAX_HANDLES 256
/* Whole pages, with room in a packet for the rest of a write. */
#define MAX_DATA_BYTES (SFTP_MAX_PACKET_BYTES - 4 * KIB)
/* Small, as what is read past a packet's end is moved to the front of the buffer. */
#define READ_AHEAD_BYTES (8 * KIB)
#define INPUT_BYTES (SFTP_LENGTH_BYTES + SFTP_MAX_PACKET_BYTES + READ_AHEAD_BYTES)
#define BATCH_BYTES (32 * KIB) /* of replies for one write, and of names for one reply */
#define REPLY_HEAD_BYTES 9

struct open_file {
    int fd;
    DIR *folder; /* owns `fd`, or NULL */
    uint64_t opened_at;
    size_t path_len;
    uint8_t path[SFTP_HANDLE_PATH_BYTES];
};

struct sftp_server {
    struct open_file *files[MAX_HANDLES];
    struct buf out;
    uint64_t offset; /* of the current request, in the input */
    /* The current request, with its paths as strings and its handle's file. */
    struct sftp_request request;
    char path[PATH_MAX], new_path[PATH_MAX];
    struct open_file *file;
};

/* Appends what follows the ID in the reply, and returns the reply's type. */
typedef enum sftp_reply_type handler_fn(struct sftp_server *server);

static enum sftp_reply_type reply_status(struct sftp_server *server, enum sftp_status status,
                                         const char *text) {
    sftp_put_status(&server->out, status, text);
    return SFTP_REPLY_STATUS;
}

/* For what a system call has returned. */
static enum sftp_reply_type reply_result(struct sftp_server *server, int result) {
    sftp_put_errno(&server->out, result < 0 ? errno : 0);
    return SFTP_REPLY_STATUS;
}

static enum sftp_reply_type reply_name(struct sftp_server *server, const char *name) {
    sftp_put_number(&server->out, 4, 1);
    sftp_put_name(&server->out, name, NULL);
    return SFTP_REPLY_NAMES;
}

/* Handles. */

static int free_slot(const struct sftp_server *server) {
    for (int slot = 0; slot < MAX_HANDLES; slot++)
        if (!server->files[slot])
            return slot;
    errno = EMFILE;
    return -1;
}

static enum sftp_reply_type reply_handle(struct sftp_server *server, int slot, int fd,
                                         DIR *folder) {
    struct span path = server->request.path;
    span_take(&path, path.len - MIN(path.len, SFTP_HANDLE_PATH_BYTES));
    struct open_file *file = server->files[slot] = NEW(struct open_file);
    *file = (struct open_file){fd, folder, server->offset, .path_len = path.len};
    memcpy(file->path, path.data, path.len);
    sftp_put_number(&server->out, 4, SFTP_HANDLE_HEAD_BYTES + path.len);
    sftp_put_number(&server->out, 1, (uint64_t)slot);
    sftp_put_number(&server->out, 8, file->opened_at);
    buf_append(&server->out, path);
    return SFTP_REPLY_HANDLE;
}

static struct open_file *find_file(const struct sftp_server *server,
                                   const struct sftp_handle *handle) {
    struct open_file *file = server->files[handle->slot];
    return file && file->opened_at == handle->opened_at && file->path_len == handle->path.len &&
                   memcmp(file->path, handle->path.data, file->path_len) == 0
               ? file
               : NULL;
}

static int close_slot(struct sftp_server *server, size_t slot) {
    AUTO_FREE struct open_file *file = TAKE(server->files[slot]);
    return !file ? 0 : file->folder ? closedir(file->folder) : close(file->fd);
}

static enum sftp_reply_type serve_close(struct sftp_server *server) {
    return reply_result(server, close_slot(server, server->request.handle.slot));
}

/* Files. */

static mode_t mode_or(const struct sftp_server *server, mode_t usual) {
    const struct sftp_attributes *attributes = &server->request.attributes;
    return attributes->present & SFTP_HAS_MODE ? attributes->mode : usual;
}

static int open_flags(uint32_t asked) {
    int access = !(asked & SFTP_OPEN_WRITE) ? O_RDONLY : asked & SFTP_OPEN_READ ? O_RDWR : O_WRONLY;
    return access | (asked & SFTP_OPEN_APPEND ? O_APPEND : 0) |
           (asked & SFTP_OPEN_CREATE ? O_CREAT : 0) | (asked & SFTP_OPEN_TRUNCATE ? O_TRUNC : 0) |
           (asked & SFTP_OPEN_EXCLUSIVE ? O_EXCL : 0);
}

/* A server's own input and memory have names in /proc. What was written to them would not be in the
 * audit log, and its memory is a copy of its parent's, which holds the agent's variables. */
static const char *why_unfit(int fd, bool writes) {
    struct stat status;
    struct statfs system;
    if (fstat(fd, &status) < 0 || S_ISFIFO(status.st_mode))
        return "A pipe cannot be opened";
    if ((writes || !(status.st_mode & S_IROTH)) &&
        (fstatfs(fd, &system) < 0 || system.f_type == PROC_SUPER_MAGIC))
        return "In /proc, only what everybody may read can be opened, and only to read";
    return NULL;
}

static enum sftp_reply_type serve_open(struct sftp_server *server) {
    uint32_t asked = server->request.open_flags;
    int slot = free_slot(server);
    int fd = slot < 0 ? -1
                      : open(server->path, open_flags(asked) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                             mode_or(server, 0666));
    if (fd < 0)
        return reply_result(server, -1);
    const char *unfit = why_unfit(fd, asked & SFTP_OPEN_WRITE);
    if (!unfit)
        return reply_handle(server, slot, fd, NULL);
    close(fd);
    return reply_status(server, SFTP_PERMISSION_DENIED, unfit);
}

static enum sftp_reply_type serve_read(struct sftp_server *server) {
    size_t wanted = MIN(server->request.length, MAX_DATA_BYTES);
    uint8_t *room = buf_reserve(&server->out, 4 + wanted);
    ssize_t got = pread(server->file->fd, room + 4, wanted, (off_t)server->request.position);
    if (got < 0)
        return reply_result(server, -1);
    if (!got && wanted)
        return reply_status(server, SFTP_END_OF_FILE, "End of file");
    store_be(room, 4, (uint64_t)got);
    server->out.len += 4 + (size_t)got;
    return SFTP_REPLY_DATA;
}

static enum sftp_reply_type serve_write(struct sftp_server *server) {
    uint64_t position = server->request.position;
    for (struct span data = server->request.data; data.len;) {
        errno = EIO; /* if nothing is taken */
        ssize_t taken = pwrite(server->file->fd, data.data, data.len, (off_t)position);
        if (taken <= 0)
            return reply_result(server, -1);
        position += span_take(&data, (size_t)taken).len;
    }
    return reply_result(server, 0);
}

static enum sftp_reply_type serve_fsync(struct sftp_server *server) {
    return reply_result(server, fsync(server->file->fd));
}

/* Attributes. */

static enum sftp_reply_type serve_stat(struct sftp_server *server) {
    struct stat status;
    if ((server->file                              ? fstat(server->file->fd, &status)
         : server->request.operation == SFTP_LSTAT ? lstat(server->path, &status)
                                                   : stat(server->path, &status)) < 0)
        return reply_result(server, -1);
    sftp_put_attributes(&server->out, &status);
    return SFTP_REPLY_ATTRIBUTES;
}

/* The owner comes before the mode, as a new owner clears the set-ID bits. */
static int set_attributes(const struct sftp_attributes *to, const struct open_file *file,
                          const char *path, int flags) {
    const struct timespec times[] = {{.tv_sec = to->accessed}, {.tv_sec = to->modified}};
    if (to->present & SFTP_HAS_SIZE &&
        (file ? ftruncate(file->fd, (off_t)to->size) : truncate(path, (off_t)to->size)) < 0)
        return -1;
    if (to->present & SFTP_HAS_OWNER && (file ? fchown(file->fd, to->uid, to->gid)
                                              : fchownat(AT_FDCWD, path, to->uid, to->gid, flags)))
        return -1;
    if (to->present & SFTP_HAS_MODE &&
        (file ? fchmod(file->fd, to->mode) : fchmodat(AT_FDCWD, path, to->mode, flags)) < 0)
        return -1;
    if (!(to->present & SFTP_HAS_TIMES))
        return 0;
    return file ? futimens(file->fd, times) : utimensat(AT_FDCWD, path, times, flags);
}

static enum sftp_reply_type serve_setstat(struct sftp_server *server) {
    const struct sftp_attributes *to = &server->request.attributes;
    int flags = server->request.operation == SFTP_LSETSTAT ? AT_SYMLINK_NOFOLLOW : 0;
    if (flags && to->present & SFTP_HAS_SIZE)
        return reply_status(server, SFTP_BAD_MESSAGE, "A link's size cannot be set");
    return reply_result(server, set_attributes(to, server->file, server->path, flags));
}

static enum sftp_reply_type serve_statvfs(struct sftp_server *server) {
    struct statvfs of;
    if ((server->file ? fstatvfs(server->file->fd, &of) : statvfs(server->path, &of)) < 0)
        return reply_result(server, -1);
    uint64_t flags = (of.f_flag & ST_RDONLY ? 1 : 0) | (of.f_flag & ST_NOSUID ? 2 : 0);
    const uint64_t numbers[] = {of.f_bsize,  of.f_frsize, of.f_blocks, of.f_bfree,
                                of.f_bavail, of.f_files,  of.f_ffree,  of.f_favail,
                                of.f_fsid,   flags,       of.f_namemax};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sftp_put_number(&server->out, 8, numbers[i]);
    return SFTP_REPLY_EXTENDED;
}

/* Folders and names. */

static enum sftp_reply_type serve_opendir(struct sftp_server *server) {
    int slot = free_slot(server);
    DIR *folder = slot < 0 ? NULL : opendir(*server->path ? server->path : ".");
    return folder ? reply_handle(server, slot, dirfd(folder), folder) : reply_result(server, -1);
}

static enum sftp_reply_type serve_readdir(struct sftp_server *server) {
    const struct open_file *file = server->file;
    if (!file->folder)
        return reply_status(server, SFTP_FAILURE, "Not a folder");
    AUTO_BUF struct buf names = {0};
    size_t count = 0;
    for (; names.len < BATCH_BYTES; count++) {
        errno = 0;
        const struct dirent *entry = readdir(file->folder);
        if (!entry)
            break;
        struct stat status;
        bool is_known = fstatat(file->fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
        sftp_put_name(&names, entry->d_name, is_known ? &status : NULL);
    }
    if (!count)
        return errno ? reply_result(server, -1)
                     : reply_status(server, SFTP_END_OF_FILE, "End of folder");
    sftp_put_number(&server->out, 4, count);
    buf_append(&server->out, buf_span(&names));
    return SFTP_REPLY_NAMES;
}

static int rename_if_free(const char *from, const char *to) {
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
    if (result == 0 || (errno != EINVAL && errno != ENOSYS))
        return result;
    struct stat status; /* not every file system has that flag */
    if (lstat(to, &status) < 0)
        return rename(from, to);
    errno = EEXIST;
    return -1;
}

static int change_names(const struct sftp_server *server) {
    switch (server->request.operation) {
    case SFTP_REMOVE:
        return unlink(server->path);
    case SFTP_MKDIR:
        return mkdir(server->path, mode_or(server, 0777));
    case SFTP_RMDIR:
        return rmdir(server->path);
    case SFTP_RENAME:
        return rename_if_free(server->path, server->new_path);
    case SFTP_POSIX_RENAME:
        return rename(server->path, server->new_path);
    case SFTP_SYMLINK:
        return symlink(server->path, server->new_path);
    default:
        return link(server->path, server->new_path);
    }
}

static enum sftp_reply_type serve_change(struct sftp_server *server) {
    return reply_result(server, change_names(server));
}

static enum sftp_reply_type serve_readlink(struct sftp_server *server) {
    char target[PATH_MAX] = "";
    return readlink(server->path, target, sizeof(target) - 1) < 0 ? reply_result(server, -1)
                                                                  : reply_name(server, target);
}

/* The last name need not exist: clients ask for the path of what they are about to make. */
static enum sftp_reply_type reply_real_path(struct sftp_server *server, const char *path) {
    AUTO_FREE char *real = realpath(*path ? path : ".", NULL);
    if (real || errno != ENOENT)
        return real ? reply_name(server, real) : reply_result(server, -1);
    AUTO_FREE char *parent = xasprintf("%s%s", *path == '/' ? "" : "./", path);
    for (size_t len = strlen(parent); len > 2 && parent[len - 1] == '/';)
        parent[--len] = 0;
    char *name = strrchr(parent, '/');
    *name++ = 0;
    if (!(real = realpath(*parent ? parent : "/", NULL)))
        return reply_result(server, -1);
    AUTO_FREE char *joined = xasprintf("%s/%s", text_equal(real, "/") ? "" : real, name);
    return reply_name(server, joined);
}

static enum sftp_reply_type serve_realpath(struct sftp_server *server) {
    return reply_real_path(server, server->path);
}

static enum sftp_reply_type refuse_other_home(struct sftp_server *server) {
    return reply_status(server, SFTP_NO_SUCH_FILE, "No user's home is known by name");
}

static enum sftp_reply_type serve_expand_path(struct sftp_server *server) {
    char *path = server->path;
    if (*path == '~' && path[1] && path[1] != '/')
        return refuse_other_home(server);
    if (*path == '~')
        *path = '.';
    return reply_real_path(server, path);
}

static enum sftp_reply_type serve_home_directory(struct sftp_server *server) {
    return *server->path ? refuse_other_home(server) : reply_real_path(server, ".");
}

/* The conversation. */

static enum sftp_reply_type serve_init(struct sftp_server *server) {
    for (const struct sftp_form *form = sftp_forms; form < sftp_forms + SFTP_OPERATION_COUNT;
         form++) {
        if (!form->extension)
            continue;
        sftp_put_string(&server->out, span_of_text(form->extension));
        sftp_put_string(&server->out, span_of_text(form->version));
    }
    server->request.id = 3; /* the version stands where other replies have the ID */
    return SFTP_REPLY_VERSION;
}

static enum sftp_reply_type serve_limits(struct sftp_server *server) {
    sftp_put_number(&server->out, 8, SFTP_MAX_PACKET_BYTES);
    sftp_put_number(&server->out, 8, MAX_DATA_BYTES);
    sftp_put_number(&server->out, 8, MAX_DATA_BYTES);
    sftp_put_number(&server->out, 8, MAX_HANDLES);
    return SFTP_REPLY_EXTENDED;
}

static enum sftp_reply_type serve_unknown(struct sftp_server *server) {
    return reply_status(server, SFTP_UNSUPPORTED, "Unknown request");
}

static enum sftp_reply_type serve_malformed(struct sftp_server *server) {
    return reply_status(server, SFTP_BAD_MESSAGE, "Malformed request");
}

static handler_fn *const handlers[SFTP_OPERATION_COUNT] = {
    [SFTP_UNKNOWN] = serve_unknown,
    [SFTP_MALFORMED] = serve_malformed,
    [SFTP_INIT] = serve_init,
    [SFTP_OPEN] = serve_open,
    [SFTP_CLOSE] = serve_close,
    [SFTP_READ] = serve_read,
    [SFTP_WRITE] = serve_write,
    [SFTP_LSTAT] = serve_stat,
    [SFTP_FSTAT] = serve_stat,
    [SFTP_SETSTAT] = serve_setstat,
    [SFTP_FSETSTAT] = serve_setstat,
    [SFTP_OPENDIR] = serve_opendir,
    [SFTP_READDIR] = serve_readdir,
    [SFTP_REMOVE] = serve_change,
    [SFTP_MKDIR] = serve_change,
    [SFTP_RMDIR] = serve_change,
    [SFTP_REALPATH] = serve_realpath,
    [SFTP_STAT] = serve_stat,
    [SFTP_RENAME] = serve_change,
    [SFTP_READLINK] = serve_readlink,
    [SFTP_SYMLINK] = serve_change,
    [SFTP_POSIX_RENAME] = serve_change,
    [SFTP_STATVFS] = serve_statvfs,
    [SFTP_FSTATVFS] = serve_statvfs,
    [SFTP_HARDLINK] = serve_change,
    [SFTP_FSYNC] = serve_fsync,
    [SFTP_LSETSTAT] = serve_setstat,
    [SFTP_LIMITS] = serve_limits,
    [SFTP_EXPAND_PATH] = serve_expand_path,
    [SFTP_HOME_DIRECTORY] = serve_home_directory,
};

static void copy_path(char to[static PATH_MAX], struct span path) {
    memcpy(to, path.data, path.len);
    to[path.len] = 0;
}

static enum sftp_reply_type dispatch(struct sftp_server *server) {
    const struct sftp_request *request = &server->request;
    const char *fields = sftp_forms[request->operation].fields;
    server->file = NULL;
    if (fields && *fields == 'h' && !(server->file = find_file(server, &request->handle)))
        return reply_status(server, SFTP_FAILURE, "No such handle");
    if (fields) {
        copy_path(server->path, request->path);
        copy_path(server->new_path, request->new_path);
    }
    return handlers[request->operation](server);
}

static void answer(struct sftp_server *server, struct span packet) {
    struct buf *out = &server->out;
    size_t start = out->len;
    buf_reserve(out, REPLY_HEAD_BYTES);
    out->len += REPLY_HEAD_BYTES;
    server->request = sftp_request_parse(packet);
    enum sftp_reply_type type = dispatch(server);
    uint8_t *head = out->memory + out->start + start;
    store_be(head, SFTP_LENGTH_BYTES, out->len - start - SFTP_LENGTH_BYTES);
    head[SFTP_LENGTH_BYTES] = (uint8_t)type;
    store_be(head + SFTP_HEAD_BYTES, 4, server->request.id);
    server->offset += packet.len;
}

static int flush(struct sftp_server *server, int output, struct error *err) {
    struct span replies = buf_span(&server->out);
    server->out.len = 0; /* keeps the memory */
    return fd_write_all(output, replies, err);
}

static int converse(struct sftp_server *server, int input, int output, struct error *err) {
    AUTO_FREE uint8_t *buffer = xmalloc(INPUT_BYTES);
    for (struct span unread = span_of(buffer, 0);;) {
        ssize_t size =
            unread.len < SFTP_HEAD_BYTES ? SFTP_HEAD_BYTES : sftp_packet_size(unread.data, err);
        if (size < 0)
            return -1;
        bool is_whole = unread.len >= (size_t)size;
        if (is_whole)
            answer(server, span_take(&unread, (size_t)size));
        if ((!is_whole || server->out.len >= BATCH_BYTES) && flush(server, output, err) < 0)
            return -1;
        if (is_whole)
            continue;
        if (unread.data != buffer)
            unread.data = memmove(buffer, unread.data, unread.len);
        ssize_t got =
            read(input, buffer + unread.len, (size_t)size - unread.len + READ_AHEAD_BYTES);
        if (got < 0)
            return error_errno(err, "read a request");
        if (!got)
            return unread.len ? error_set(err, ERR_GONE, "the last SFTP request was cut short") : 0;
        unread.len += (size_t)got;
    }
}

int sftp_serve(int input, int output, struct error *err) {
    AUTO_FREE struct sftp_server *server = NEW(struct sftp_server);
    signal(SIGXFSZ, SIG_IGN); /* so that only that write fails */
    int result = converse(server, input, output, err);
    for (size_t slot = 0; slot < MAX_HANDLES; slot++)
        close_slot(server, slot);
    buf_clear(&server->out);
    return result;
}
