/* What one operation does to a dynamic volume and to its record, client/volumes/<id>.json.
 * Everything here blocks. */
#pragma once

#include "node/storage/volumes/plugins.h"
#include "node/storage/volumes/volumes.h"

/* To free. */
char *volume_record_path(const char *state_dir, const char *id);
/* Adds the records to `volumes`. One that cannot be read is logged and left out. */
MUST_USE int volume_records_load(const char *state_dir, struct vec *volumes, struct error *err);

/* `*record` is NULL for a volume that the node does not know. Even after a failure it is left as
 * what the disk holds. */
MUST_USE int volume_change(const struct volume_plugins *plugins, const char *state_dir,
                           enum volume_verb verb, const struct host_volume *wanted,
                           struct host_volume **record, struct error *err);

/* Its path with no link in it, to free. A registered one must be beneath an allowed path. */
MUST_USE char *volume_resolve(const struct volume_settings *settings,
                              const struct host_volume *volume, struct error *err);
/* Whether `inner` is `outer` or lies beneath it, by their text alone. */
bool path_holds(const char *outer, const char *inner);
