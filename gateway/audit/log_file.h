/* A private file that grows by whole lines. Its functions block, and take one thread at a time. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct audit_file {
    const char *path;
    int fd;            /* -1 while it is closed */
    bool ends_midline; /* after a crash, or where half a line could not be taken back */
};

MUST_USE int audit_file_open(struct audit_file *file, struct error *err);
/* Opens the file if it is closed or has been deleted. After a failure too, `kept` is the length of
 * the lines that are whole and on disk. */
MUST_USE int audit_file_append(struct audit_file *file, struct span lines, size_t *kept,
                               struct error *err);
