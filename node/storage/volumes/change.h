/* What one operation does to a dynamic volume and to its record, client/volumes/<id>.json.
 * Everything here blocks. */
#pragma once

#include "node/storage/volumes/plugins.h"
#include "node/storage/volumes/volumes.h"

/* To free. */
char *volume_record_path(const char *state_dir, const char *id);
/* Adds the saved records to `volumes`. A record that cannot be read is logged and skipped. */
MUST_USE int volume_records_load(const char *state_dir, struct vec *volumes, struct error *err);

/* `*record` is NULL for a volume that the node does not know. Even after a failure it is left as
 * what the disk holds. */
MUST_USE int volume_change(const struct volume_plugins *plugins, const char *state_dir,
                           enum volume_verb verb, const struct host_volume *wanted,
                           struct host_volume **record, struct error *err);

/* The volume's path with links resolved, to free. A registered volume must be beneath an allowed
 * path. */
MUST_USE char *volume_resolve(const struct volume_settings *settings,
                              const struct host_volume *volume, struct error *err);
/* Whether `inner` is `outer` or lies beneath it, by their text alone. */
bool path_contains(const char *outer, const char *inner);
