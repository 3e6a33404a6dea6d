/* What follows a write without holding it up: syncing it to the disk, and retention. */
#pragma once

#include "base/loop.h"
#include "gateway/config.h"
#include "gateway/recording/disk.h"

/* Borrows both. */
struct upkeep *upkeep_start(const char *root, const struct recording_config *config);
void upkeep_note(struct upkeep *upkeep, const struct disk_changes *changes);
/* Syncs what is left, frees it, then calls `done`. */
void upkeep_stop(struct upkeep *upkeep, callback_fn *done, void *ctx);
