/* The audit log's lines that the archive does not have yet, in <data_dir>/audit.spool/. They are
 * kept apart from the log, which others rotate and delete, and which may be stdout.
 *
 * Lines gather in the file "open". Sealing names it "<chain>-<first Seq>-<last Seq>.log", and it
 * never changes again. These calls block. The log's thread and the archive's may both make them. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "model/audit_link.h"

#define SPOOL_MAX_FILE_BYTES (8 * MIB)

MUST_USE struct spool *spool_open(const char *data_dir, const char *log_path, struct error *err);
void spool_close(struct spool *spool);

/* Takes the lines that the log has just got, which end at `head`. Any that the spool has missed
 * before are read from the log. */
void spool_add(struct spool *spool, struct span lines, const struct audit_link *head);
MUST_USE int spool_seal(struct spool *spool, struct error *err);
MUST_USE int spool_list_sealed(const struct spool *spool, struct strings *paths, struct error *err);
void spool_remove(struct spool *spool, const char *path, size_t bytes);
/* Does not block. */
int64_t spool_bytes(const struct spool *spool);
