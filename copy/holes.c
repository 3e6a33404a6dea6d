#include "copy/holes.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"

#define STAT_BLOCK_BYTES 512

struct extent extent_next(int fd, int64_t from, int64_t size) {
    int64_t start = lseek(fd, from, SEEK_DATA);
    if (start < 0)
        return (struct extent){errno == ENXIO ? size : from, size};
    int64_t end = lseek(fd, start, SEEK_HOLE);
    return (struct extent){MIN(start, size), end > start ? MIN(end, size) : size};
}

static void add(struct extents *extents, struct extent extent) {
    if (extent.start == extent.end)
        return;
    extents->items = xreallocarray(extents->items, extents->count + 1, sizeof(extent));
    extents->items[extents->count++] = extent;
}

bool extents_find(struct extents *extents, int fd, const struct stat *status) {
    int64_t size = status->st_size, data_bytes = 0;
    if (status->st_blocks * STAT_BLOCK_BYTES >= size)
        return false;
    for (struct extent next = {0}; next.end < size;) {
        next = extent_next(fd, next.end, size);
        if (extents->count + 1 == MAX_EXTENTS)
            next.end = size;
        add(extents, next);
        data_bytes += next.end - next.start;
    }
    return data_bytes < size;
}

void extents_fill(struct extents *extents, int64_t size) {
    extents_clear(extents);
    add(extents, (struct extent){0, size});
}

void extents_clear(struct extents *extents) {
    free(TAKE(extents->items));
    extents->count = 0;
}

int zeros_write(int fd, int64_t len) {
    static const uint8_t zeros[4 * KIB];
    struct error ignored;
    for (; len > 0; len -= (int64_t)sizeof(zeros))
        if (fd_write_all(fd, span_of(zeros, (size_t)MIN(len, (int64_t)sizeof(zeros))), &ignored) <
            0)
            return -1;
    return 0;
}
