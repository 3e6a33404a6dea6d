/* The operations of a driver that is a plugin. See node/task/driver/driver.h for each. */
#pragma once

#include "node/task/plugin/host/plugin.h"

struct driver_task *hosted_start(const struct driver *driver, const struct task_config *config,
                                 struct error *err);
struct driver_task *hosted_recover(const struct driver *driver, const char *state_dir,
                                   struct error *err);
void hosted_stop(struct driver_task *base, int signal, int64_t timeout_ns);
int hosted_signal(struct driver_task *base, int number, signalled_fn *done, void *ctx,
                  struct error *err);
void hosted_measure(struct driver_task *base);
struct source *hosted_exec(struct driver_task *base, const struct exec_spec *spec,
                           struct error *err);
void hosted_release(struct driver_task *base, bool destroy, callback_fn *done, void *ctx);

/* Only for a plugin whose tasks can join a group's network. */

void hosted_create_network(const struct driver *driver, const char *state_dir,
                           driver_network_fn *done, void *ctx);
void hosted_destroy_network(const struct driver *driver, const char *state_dir,
                            driver_network_fn *done, void *ctx);

/* For hosted_exec: an exec in a plugin's task, as the source of a session. The plugin must be
 * ready. An option that the plugin cannot take is refused by name. */
MUST_USE struct source *exec_source_open(struct plugin *plugin, char *task_id,
                                         const struct exec_spec *spec, struct error *err);
