/* Finds a path in an allocation's folder, which its tasks may be changing against the reader. The
 * functions block. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct found_file {
    int handle;  /* O_PATH, so that nothing has been opened; -1 before the lookup */
    char *place; /* the path on the host, with no link in it */
    struct stat status;
};

/* Follows only links that stay in `alloc_dir`, and enters no other mount, and no task's `secrets`
 * or `private`. A leading slash in `path` means that folder. Clear `found` even on failure. */
MUST_USE int file_lookup(const char *alloc_dir, const char *path, struct found_file *found,
                         struct error *err);
/* Returns a descriptor to read from, if it is a regular file with one name. `path` is for errors.
 */
MUST_USE int found_file_open(const struct found_file *found, const char *path, struct error *err);
/* False once it has been removed, replaced or renamed. */
bool found_file_is_in_place(const struct found_file *found);
void found_file_clear(struct found_file *found);
