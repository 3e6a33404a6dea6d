#include "node/task/files/cursor.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define PIECE_BYTES (128 * KIB)

void file_cursor_init(struct file_cursor *cursor, const char *alloc_dir,
                      const struct file_query *query) {
    *cursor = (struct file_cursor){query, xstrdup(alloc_dir), .found.handle = -1, .file = -1};
}

void file_cursor_deinit(struct file_cursor *cursor) {
    found_file_clear(&cursor->found);
    fd_close(&cursor->file);
    free(cursor->alloc_dir);
}

/* An inode's number alone is soon used again. */
static int64_t number_of(int fd) {
    struct statx status = {0};
    statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    uint64_t born = (uint64_t)status.stx_btime.tv_sec << 30 | status.stx_btime.tv_nsec;
    return (int64_t)((status.stx_ino ^ born) & INT64_MAX);
}

static int resume(struct file_cursor *cursor, struct error *err) {
    const struct file_query *query = cursor->query;
    if (cursor->number != query->file_number)
        return error_set(err, ERR_GONE, "file \"%.400s\" was replaced", query->path);
    cursor->offset = MAX(query->offset, 0);
    cursor->end = MAX(query->end, cursor->offset);
    return 0;
}

/* An offset past either end of the file means that end. */
static int locate(struct file_cursor *cursor, struct error *err) {
    const struct file_query *query = cursor->query;
    if (file_lookup(cursor->alloc_dir, query->path, &cursor->found, err) < 0 ||
        (cursor->file = found_file_open(&cursor->found, query->path, err)) < 0)
        return -1;
    cursor->number = number_of(cursor->file);
    if (text_equal(query->origin, "file"))
        return resume(cursor, err);
    int64_t size = cursor->found.status.st_size, distance = MIN(MAX(query->offset, 0), size);
    cursor->offset = text_equal(query->origin, "end") ? size - distance : distance;
    cursor->end = query->follow ? INT64_MAX : size;
    if (query->limit > 0 && query->limit < cursor->end - cursor->offset)
        cursor->end = cursor->offset + query->limit;
    return 0;
}

int file_cursor_read(struct file_cursor *cursor, struct buf *piece, struct error *err) {
    const char *path = cursor->query->path;
    if (cursor->file < 0 && locate(cursor, err) < 0)
        return -1;
    /* Asked before reading, so that what was written before a removal is not lost. */
    bool has_gone = cursor->query->follow && !found_file_is_in_place(&cursor->found);
    size_t wanted = (size_t)MIN((int64_t)PIECE_BYTES, cursor->end - cursor->offset);
    ssize_t got = pread(cursor->file, buf_reserve(piece, PIECE_BYTES), wanted, cursor->offset);
    struct stat status;
    if (got < 0 || fstat(cursor->file, &status) < 0)
        return error_errno(err, "read %.400s", path);
    piece->len += (size_t)got;
    cursor->offset += got;
    cursor->event = NULL;
    cursor->is_over = cursor->offset == cursor->end;
    if (got || cursor->is_over)
        return 0;
    if (!cursor->query->follow)
        return error_set(err, ERR_GONE, "file \"%.400s\" shrank while it was read", path);
    if (has_gone) {
        cursor->event = "file deleted";
        cursor->is_over = true;
    } else if (status.st_size < cursor->offset) {
        cursor->event = "file truncated";
        cursor->end -= cursor->end == INT64_MAX ? 0 : cursor->offset;
        cursor->offset = 0;
    }
    return 0;
}
