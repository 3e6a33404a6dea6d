/* Reads what a plugin says of itself, within bounds. No I/O. */
#pragma once

#include "node/task/plugin/protocol.h"

#define PLUGIN_MAX_TEXT_BYTES 512

/* What a plugin has declared. It is kept on disk, so that the next agent can take up the plugin's
 * tasks whether or not the plugin starts. */
struct plugin_facts {
    char *name, *default_user;
    bool isolates_files, has_images, mounts_volumes, sends_signals, has_exec_options;
    bool joins_networks, creates_networks, has_own_logs;
};

DECLARE_RECORD(plugin_facts)

/* Fails unless it is a task driver that this host can talk to. */
MUST_USE int plugin_info_check(const Drv__PluginInfo *info, struct error *err);
/* Sets all but the name. */
void plugin_facts_read(struct plugin_facts *facts, const Drv__CapabilitiesReply *reply);
/* Replaces `attributes`. */
void fingerprint_read_attributes(const Drv__Fingerprint *print, struct string_map *attributes);
