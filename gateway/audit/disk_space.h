/* Watches the free space on a server's disks, and reserves a little so that access can still be
 * revoked when a disk is full. */
#pragma once

#include "gateway/core/config.h"

struct disk_space *disk_space_watch(const struct server_config *config);
/* Takes NULL. */
void disk_space_stop(struct disk_space *space);

/* What the audit log's disk had free a moment ago, beyond a margin that is left for the store. */
int64_t disk_space_for_audit(const struct disk_space *space);
/* Fails while a disk has less than that margin. */
MUST_USE int disk_space_check(const struct disk_space *space, struct error *err);
/* Frees enough of the reserve for one small write to the store. False if none is left. */
bool disk_space_spend_reserve(struct disk_space *space);
