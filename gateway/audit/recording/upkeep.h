/* What follows a write without holding it up: syncing it to the disk, retention, and the quota that
 * shares the recordings' disk among accounts. It also keeps the steady clock across restarts. */
#pragma once

#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/lane.h"
#include "gateway/audit/recording/recorder.h"

/* Borrows all. The first sweep finds what the accounts hold. It runs on `writes`, so that nothing
 * is written before that is known. */
struct upkeep *upkeep_start(const char *root, const struct server *server, struct lane *writes);
/* Once `writes` has drained. Syncs what is left, frees it, then calls `done`. */
void upkeep_stop(struct upkeep *upkeep, callback_fn *done, void *ctx);

/* What a recording is charged before its first byte. */
int64_t upkeep_opening_bytes(const struct upkeep *upkeep);
/* Fails with ERR_FULL and the cause if the account has no room for `bytes` more. */
MUST_USE int upkeep_check_room(struct upkeep *upkeep, const char *account, int64_t bytes,
                               struct error *err);
/* For bytes that are about to be written; and for the same bytes once they are. */
void upkeep_charge(struct upkeep *upkeep, const char *account, int64_t bytes);
void upkeep_note_written(struct upkeep *upkeep, const char *account, int64_t bytes);
void upkeep_sync(struct upkeep *upkeep, const struct strings *paths);

struct recordings_usage upkeep_usage(const struct upkeep *upkeep);
