/* The operations of the drivers whose tasks run under a supervisor. See driver.h for each. */
#pragma once

#include "node/task/driver/driver.h"
#include "node/task/supervisor/protocol.h"

/* A launch on the host. Its config may hold `command`, `args` and `own_setting`, unless NULL. */
MUST_USE struct task_launch *supervised_plan(const struct driver *driver,
                                             const struct task_config *config,
                                             const char *own_setting, struct error *err);
/* A launch of no command, which makes these FIFOs and copies from them to the task's logs. */
struct task_launch *supervised_plan_logs(const struct task_config *config, const char *stdout_path,
                                         const char *stderr_path);
/* Takes over the launch. */
struct driver_task *supervised_start(const char *state_dir, struct task_launch *wanted);
/* `runc` is empty for a task on the host. */
struct driver_task *supervised_recover(const char *state_dir, const char *runc, struct error *err);
void supervised_stop(struct driver_task *base, int signal, int64_t timeout_ns);
int supervised_signal(struct driver_task *base, int number, signalled_fn *done, void *ctx,
                      struct error *err);
void supervised_measure(struct driver_task *base);
struct source *supervised_exec(struct driver_task *base, const struct exec_spec *spec,
                               struct error *err);
int supervised_find_supervisor(struct driver_task *base, const struct exec_spec *spec,
                               struct supervisor_address *address, struct error *err);
void supervised_release(struct driver_task *base, bool destroy, callback_fn *done, void *ctx);
