/* A task's handle: the configuration sent to a plugin, and the state that the plugin returns for
 * recovering the task. */
#pragma once

#include "node/task/driver/driver.h"
#include "node/task/plugin/protocol.h"

/* A handle with everything but the driver's own settings. Free it with grpc_message_free. */
Drv__Handle *handle_new(const struct task_config *config, const char *stdout_path,
                        const char *stderr_path);
/* Checks the driver's settings against the plugin's schema, and adds them. */
MUST_USE int handle_configure(Drv__Handle *handle, const Schema__Spec *spec, const json_t *config,
                              struct error *err);
/* The folder of the task's cgroup; empty if it has none. */
const char *handle_cgroup(const Drv__Handle *handle);
void handle_set_cgroup(Drv__Handle *handle, const char *folder);
/* Both block. Loading fails with ERR_NOT_FOUND if none was saved. */
MUST_USE int handle_save(const Drv__Handle *handle, const char *state_dir, struct error *err);
MUST_USE Drv__Handle *handle_load(const char *state_dir, struct error *err);

/* A sentence, to free, with the address and ports that the plugin reports for the task. */
MUST_USE char *network_override_describe(const Drv__NetworkOverride *network, struct error *err);
