/* The audit log's file, which is private and grows by whole lines, or the agent's stdout. The
 * audit_file functions block, and only one thread may call them at a time. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct audit_file {
    const char *path;
    int fd;            /* -1 while it is closed */
    bool ends_midline; /* after a crash, or if a partial line could not be truncated */
};

MUST_USE int audit_file_open(struct audit_file *file, struct error *err);
/* Opens the file if it is closed or has been deleted. After a failure too, `durable_bytes` is the
 * length of the lines that are whole and on disk. */
MUST_USE int audit_file_append(struct audit_file *file, struct span lines, size_t *durable_bytes,
                               struct error *err);
