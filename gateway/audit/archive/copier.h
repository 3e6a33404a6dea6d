/* Decides when recordings and the audit log go to the archive, and tries again until they have. */
#pragma once

#include "gateway/audit/archive/s3.h"
#include "gateway/audit/archive/spool.h"
#include "gateway/core/server.h"

/* Borrows its arguments. */
struct copier *copier_start(struct server *server, const struct bucket *bucket,
                            struct spool *spool);
/* Spends a few seconds at most on what is left, frees the object, then calls `done`. */
void copier_stop(struct copier *copier, callback_fn *done, void *ctx);
void copier_note_written(struct copier *copier, const char *recording_name);

struct copier_status {
    bool is_failing;
    int64_t waiting_recordings, waiting_audit_bytes, written_objects;
};
struct copier_status copier_status(const struct copier *copier);
