/* Gives the audit log's lines their links (model/audit_link.h) as they are written, so a line that
 * is dropped or fails leaves no gap. The newest link is also kept in <data_dir>/audit.chain, for a
 * start at which the log is rotated away or is stdout. These calls block, and only one thread may
 * make them at a time. */
#pragma once

#include "gateway/audit/log_file.h"
#include "model/audit_link.h"

struct audit_chain {
    struct audit_link head;
    const char *after; /* for the next line, or NULL */
    char *path;
    int fd;
    bool is_unsaved;
    struct spool *spool; /* gets the lines too; may be NULL */
};

/* Finds where the chain has got to. `file` is open. On failure there is nothing to close. */
MUST_USE int audit_chain_open(struct audit_chain *chain, const char *data_dir, const char *server,
                              const struct audit_file *file, struct error *err);
/* Each of `lines` is a JSON object. `durable_bytes` is how much of them is on disk, also after a
 * failure. */
MUST_USE int audit_chain_append(struct audit_chain *chain, struct audit_file *file,
                                struct span lines, size_t *durable_bytes, struct error *err);
void audit_chain_close(struct audit_chain *chain);
