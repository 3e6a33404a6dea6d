/* The audit log's file, which is private and grows by whole lines, or the agent's stdout. The
 * audit_file functions block, and only one thread may call them at a time. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct audit_file {
    const char *path;
    int fd;            /* -1 while it is closed */
    bool ends_midline; /* after a crash, or if a partial line could not be truncated */
    bool has_content;  /* as far as this server knows */
};

/* How much of the lines an append has written, also if it failed. */
struct audit_appended {
    size_t kept_bytes;    /* are in the file */
    size_t durable_bytes; /* are whole lines, and on disk */
};

MUST_USE int audit_file_open(struct audit_file *file, struct error *err);
/* Whether somebody has truncated the open file to nothing, as logrotate's copytruncate does. */
bool audit_file_was_emptied(const struct audit_file *file);
/* Appends up to `limit` of the open file's last bytes to `out`. Stdout has none. */
void audit_file_read_tail(const struct audit_file *file, size_t limit, struct buf *out);
/* Opens the file if it is closed or has been deleted. */
MUST_USE int audit_file_append(struct audit_file *file, struct span lines,
                               struct audit_appended *appended, struct error *err);
