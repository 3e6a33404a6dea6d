/* The built-in plugin: a folder beneath `volumes_dir`, with no limit on its size. Both block. */
#pragma once

#include "model/volume/host_volume.h"

#define MKDIR_PLUGIN "mkdir"
#define MKDIR_VERSION "0.0.1"

MUST_USE int mkdir_create(const char *volumes_dir, struct host_volume *volume, struct error *err);
MUST_USE int mkdir_delete(const char *volumes_dir, const struct host_volume *volume,
                          struct error *err);
