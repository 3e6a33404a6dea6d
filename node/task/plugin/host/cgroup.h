/* The cgroup that a host makes for a plugin's task. Plugins built on Nomad 1.7 or later put the
 * task there, and set its limits themselves. `folder` is its absolute path. All block. */
#pragma once

#include "node/task/plugin/protocol.h"

/* Returns the folder, to free, without creating it. Fails if the agent is not root. */
MUST_USE char *plugin_cgroup_choose(const Drv__TaskConfig *task, struct error *err);
MUST_USE int plugin_cgroup_create(const char *folder, struct error *err);
/* Fails if the plugin could not limit the task's memory and CPU in it. */
MUST_USE int plugin_cgroup_check(const char *folder, struct error *err);
/* Kills what is left in it. Does nothing if it does not exist, or `folder` is empty. */
MUST_USE int plugin_cgroup_remove(const char *folder, struct error *err);
