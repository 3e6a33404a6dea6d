/* Decides which recordings are deleted, and which account the others are charged to.
 *
 * A file is charged to its session's account for a day, and then moves to a shared pool ("the
 * team's" in docs/recording.md). If the account flooded (wrote far more than its share), its
 * recordings stay charged to it. Files are deleted at the age of `retention`, and evicted earlier
 * only as the shared pool grows, so a flood evicts nothing. With an archive, a file stays until
 * that has it. */
#pragma once

#include "base/quota.h"
#include "gateway/core/config.h"

/* Parts of the capacity. */
#define RETENTION_WARN_PERCENT 60
#define RETENTION_EVICT_PERCENT 80

/* How often a sweep is due. */
int64_t retention_interval_ns(const struct recording_config *config);

/* Set the first three members and zero the rest. The same object serves every sweep. */
struct retention {
    const char *root;
    const struct recording_config *config;
    /* Each recording counts as at least this fraction of the capacity, for its session's row. */
    int64_t max_recordings;

    /* Set before each sweep. */
    int64_t now_ns;         /* by clock_settled_ns */
    int64_t index_bytes;    /* of the search index, which would give way */
    struct tree over_share; /* a set of accounts; a sweep empties it */

    /* What the last sweep left. */
    struct quota accounts;
    int64_t shared_bytes;
    int64_t recording_overhead_bytes;
    int64_t evicted_files; /* deleted before their age, by all sweeps */

    uint64_t swept_at_ns;   /* by uv_hrtime */
    struct tree first_seen; /* for files dated in the future: uv_hrtime, by path */
};

void retention_deinit(struct retention *retention);
/* Blocks, and logs each deletion. */
void retention_sweep(struct retention *retention);

/* What recordings may still take of their file system, which leaves a reserve for the store and the
 * audit log. Blocks. */
int64_t retention_spare_bytes(const char *root);
/* The most that recordings may take in all. */
int64_t retention_capacity(const struct recording_config *config, int64_t used, int64_t spare);
