/* What makes and removes volumes: the built-in mkdir, and executables with Nomad's contract.
 * Everything here blocks. Once loaded, the set is only read, from any thread. */
#pragma once

#include "model/node.h"
#include "model/volume/host_volume.h"
#include "node/task/node_config.h"

struct volume_plugins {
    const struct volume_settings *settings;
    const struct node *node;
    int cancel;           /* a descriptor that becomes readable to kill running plugins */
    struct strings names; /* the plugins that gave a fingerprint; no other is ever run */
};

/* Fills `names`, and adds each version to `attributes`. A plugin that fails is logged and skipped.
 */
void volume_plugins_fingerprint(struct volume_plugins *plugins, struct string_map *attributes);
/* Sets the volume's path and capacity. */
MUST_USE int volume_plugin_create(const struct volume_plugins *plugins, struct host_volume *volume,
                                  struct error *err);
MUST_USE int volume_plugin_delete(const struct volume_plugins *plugins,
                                  const struct host_volume *volume, struct error *err);
MUST_USE int volume_plugin_check(const struct volume_plugins *plugins, const char *name,
                                 struct error *err);
