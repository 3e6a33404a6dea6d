/* What runs tasks. The operations follow Nomad's driver protocol, whose calls are named beside
 * them. None blocks, and none calls back before it returns. */
#pragma once

#include "base/loop.h"
#include "model/node.h"
#include "node/config.h"
#include "stream/source.h"

/* One run of a task; a restart is another. Valid only during the call that takes it. */
struct task_config {
    const char *state_dir; /* for the driver to make, and to keep what it needs to recover */
    const char *task_dir, *log_prefix;
    const char *user;
    const struct string_map *env; /* whole, and like `config` with its references replaced */
    const json_t *config;
};

/* Exactly one of the last three ends a run. */
struct driver_events {
    void (*on_started)(void *ctx);
    /* ERR_UNAVAILABLE means that another try may work. */
    void (*on_start_failed)(void *ctx, const struct error *err);
    /* WaitTask. No process of the task is left. */
    void (*on_exit)(void *ctx, struct exit_status status);
    /* It has ended, but how is not known. */
    void (*on_lost)(void *ctx, const struct error *err);
};

/* Embedded in the driver's own record. The owner sets both before it returns to the loop. */
struct driver_task {
    const struct driver_events *events;
    void *ctx;
};

struct driver {
    const char *name;
    bool isolates_files; /* Capabilities */

    /* Fingerprint. */
    void (*fingerprint)(const struct driver *driver, const struct node_config *config,
                        struct driver_info *info);
    /* StartTask. NULL if the task's configuration is wrong. Use no other operation on the result
     * until its first event. */
    struct driver_task *(*start)(const struct driver *driver, const struct task_config *config,
                                 struct error *err);
    /* RecoverTask, while the agent starts. NULL, with ERR_NOT_FOUND, if the run never began. */
    struct driver_task *(*recover)(const struct driver *driver, const char *state_dir,
                                   struct error *err);
    /* StopTask. Signal 0 is the driver's default. */
    void (*stop)(struct driver_task *task, int signal, int64_t timeout_ns);
    /* ExecTaskStreaming. */
    struct source *(*exec)(struct driver_task *task, const struct exec_spec *spec,
                           struct error *err);
    /* Frees the record and ends its events. With `destroy` (DestroyTask), which is for a run that
     * has ended, its state goes too. Without, the run is left to be recovered. */
    void (*release)(struct driver_task *task, bool destroy, callback_fn *done, void *ctx);
};

extern const struct driver raw_exec_driver;

/* Ends with NULL. */
extern const struct driver *const drivers[];
/* NULL if there is none. */
const struct driver *driver_find(const char *name);
