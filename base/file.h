/* Whole-file operations. They block: an agent calls them at start-up or through loop_work. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/portable.h"

/* Appends the file to `out`. ERR_NOT_FOUND if it is missing, ERR_TOO_LARGE past `limit`. */
MUST_USE int file_read(const char *path, size_t limit, struct buf *out, struct error *err);
MUST_USE int fd_read_all(int fd, size_t limit, struct buf *out, struct error *err);
MUST_USE int fd_write_all(int fd, struct span data, struct error *err);
/* Replaces the file durably: after a crash it holds the old content or the new. */
MUST_USE int file_replace(const char *path, struct span content, mode_t mode, struct error *err);
/* Like mkdir -p. Only the last directory gets `mode`; missing parents get 0755. */
MUST_USE int directory_make(const char *path, mode_t mode, struct error *err);
/* Like rm -rf, without following links or crossing into other mounts. */
MUST_USE int directory_remove(const char *path, struct error *err);

/* Raises the soft limit on file descriptors to the hard limit. */
void descriptors_raise_limit(void);
/* Closes `*fd` unless it is negative, and sets it to -1. */
void fd_close(int *fd);
#define AUTO_CLOSE CLEANUP(fd_close)
