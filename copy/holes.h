/* Where a sparse file has its data. */
#pragma once

#include <sys/stat.h>

#include "base/memory.h"

#define MAX_EXTENTS 16384 /* a file's further holes count as data */

struct extents {
    struct extent {
        int64_t start, end;
    } * items; /* in order, and none is empty */
    size_t count;
};

/* The first data of `fd` between `from` and `size`. Without any, it is empty and starts at `size`.
 * Where the file system cannot tell, all is data. Moves the file's offset. */
struct extent extent_next(int fd, int64_t from, int64_t size);
/* Adds the file's data to `extents`, and says whether there are holes. */
bool extents_find(struct extents *extents, int fd, const struct stat *status);
/* Makes it one extent with all of a file. */
void extents_fill(struct extents *extents, int64_t size);
void extents_clear(struct extents *extents);

/* Writes `len` zeros at the offset of `fd`. Sets errno on failure. */
MUST_USE int zeros_write(int fd, int64_t len);
