/* Background work for recordings: syncing files to disk, retention, and the quota that shares the
 * disk among accounts. It also saves the steady clock across restarts. */
#pragma once

#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/recording/work_queue.h"

/* Borrows all arguments. The first sweep measures each account's usage. It runs on the queue
 * `writes`, so that nothing is written before the usage is known. */
struct maintenance *maintenance_start(const char *root, const struct server *server,
                                      struct work_queue *writes);
/* Call once `writes` has drained. Syncs the remaining files, frees the object, then calls
 * `done`. */
void maintenance_stop(struct maintenance *maintenance, callback_fn *done, void *ctx);

/* What a recording is charged before its first byte. */
int64_t maintenance_opening_bytes(const struct maintenance *maintenance);
/* Fails with ERR_FULL and the cause if the account has no room for `bytes` more. */
MUST_USE int maintenance_check_quota(struct maintenance *maintenance, const char *account,
                                     int64_t bytes, struct error *err);
/* Charge bytes before they are written, and note the same bytes afterwards. */
void maintenance_charge(struct maintenance *maintenance, const char *account, int64_t bytes);
void maintenance_note_written(struct maintenance *maintenance, const char *account, int64_t bytes);
void maintenance_sync(struct maintenance *maintenance, const struct strings *paths);

void maintenance_observe(struct maintenance *maintenance,
                         const struct recordings_observer *observer, void *ctx);
void maintenance_note_index(struct maintenance *maintenance, int64_t bytes);
struct recordings_usage maintenance_usage(const struct maintenance *maintenance);
