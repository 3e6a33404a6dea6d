/* What a plugin is told of a task, and gives back to recover it by. */
#pragma once

#include "node/task/driver/driver.h"
#include "node/task/plugin/protocol.h"

/* With all but the driver's own settings. For grpc_message_free. */
Drv__Handle *handle_new(const struct task_config *config, const char *stdout_path,
                        const char *stderr_path);
/* Checks those settings, and adds them. */
MUST_USE int handle_configure(Drv__Handle *handle, const Schema__Spec *spec, const json_t *config,
                              struct error *err);
/* Both block. Loading fails with ERR_NOT_FOUND if none was saved. */
MUST_USE int handle_save(const Drv__Handle *handle, const char *state_dir, struct error *err);
MUST_USE Drv__Handle *handle_load(const char *state_dir, struct error *err);

/* Where the task says that it can be reached, in words, to free. */
MUST_USE char *network_override_describe(const Drv__NetworkOverride *network, struct error *err);
