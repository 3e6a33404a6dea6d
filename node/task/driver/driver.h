/* What runs tasks. The operations follow Nomad's driver protocol, whose calls are named beside
 * them. None blocks, and none calls back before it returns. */
#pragma once

#include "base/loop.h"
#include "home/source.h"
#include "model/job/volumes.h"
#include "model/node.h"
#include "node/task/env.h"
#include "node/task/node_config.h"

struct task_mount {
    char *host_path, *task_path; /* absolute; the second has no "." or ".." */
    bool read_only;
    enum propagation propagation;
};

#define MAX_SIGNALS_UNDER_WAY 64 /* for one task */
#define DEFAULT_LOG_LIMITS ((struct log_limits){.max_files = 10, .max_file_mb = 10})

/* One run of a task; a restart is another. Valid only during the call that takes it. */
struct task_config {
    const char *run_id;
    const char *state_dir; /* for the driver to make, and to keep what it needs to recover */
    const struct task_dir *dir;
    const char *stdout_path, *stderr_path; /* FIFOs to write to in place of log files, or NULL */
    struct log_limits logs;
    const char *user;             /* the job's, or else the driver's default */
    const struct string_map *env; /* whole, and like `config` with its references replaced */
    const json_t *config;
    const struct resources *resources;
    const struct vec *mounts; /* of task_mount, parents first; empty unless it `mounts_volumes` */
    const char *network;      /* from create_network; empty for the host's */
    const struct placement *placement; /* for a plugin; built-in drivers do without */
};

/* CPU is reported as a rate, between two samples this far apart. */
#define CPU_SAMPLE_MS 250

/* Of all a task's processes, its execs included. A supervisor sends it as it is laid out. */
struct task_usage {
    int64_t user_cpu_ns, system_cpu_ns;                    /* since the run began */
    int64_t rss_bytes, cache_bytes, swap_bytes, max_bytes; /* -1 for what is not measured */
};

/* Exactly one of on_start_failed, on_exit and on_lost ends a run. */
struct driver_events {
    void (*on_started)(void *ctx);
    /* ERR_UNAVAILABLE means that another try may work. */
    void (*on_start_failed)(void *ctx, const struct error *err);
    /* WaitTask. No process, mount or cgroup of the task is left. */
    void (*on_exit)(void *ctx, struct exit_status status);
    /* The task has ended, but how is not known. */
    void (*on_lost)(void *ctx, const struct error *err);
    /* Answers `measure`, unless the run has ended or been released meanwhile. */
    void (*on_measured)(void *ctx, const struct task_usage *usage, const struct error *err);
    /* TaskEvents: a message for the task's history. Only plugins send any. */
    void (*on_task_message)(void *ctx, const char *message);
};

/* Embedded in the driver's own record. The owner sets both before it returns to the loop. */
struct driver_task {
    const struct driver_events *events;
    void *ctx;
};

/* What any process of the node needs to start a command in a task. Valid until the caller returns
 * to the loop. */
struct supervisor_address {
    const char *directory; /* the supervisor's; NULL if only the driver can start commands */
    int terminals;         /* the container's /dev/pts, or -1 for the host's */
};

/* `err` is NULL if the signal was delivered. */
typedef void signalled_fn(void *ctx, const struct error *err);

/* `network` is the path of a network namespace; NULL with an error, or after destroying one. */
typedef void driver_network_fn(void *ctx, const char *network, const struct error *err);

struct driver {
    const char *name;
    /* Capabilities. Its tasks see their folders as /alloc, /local and /secrets. */
    bool isolates_files;
    bool mounts_volumes;
    bool confines_mounts;     /* what a task mounts never shows on the host */
    bool has_own_users;       /* a task's user is one of its image, not of the host */
    const char *default_user; /* "" for the agent's own */

    /* Fingerprint, which comes before all else. `config` outlives the driver's tasks. NULL for a
     * plugin, whose health comes and goes, and whose `start` waits for it. */
    void (*fingerprint)(const struct driver *driver, const struct node_config *config,
                        struct driver_info *info);
    /* StartTask. NULL if the task's configuration is wrong. Use no other operation on the result
     * until its first event. */
    struct driver_task *(*start)(const struct driver *driver, const struct task_config *config,
                                 struct error *err);
    /* RecoverTask, while the agent starts. NULL, with ERR_NOT_FOUND, if the run never began. */
    struct driver_task *(*recover)(const struct driver *driver, const char *state_dir,
                                   struct error *err);
    /* StopTask. Signal 0 is the driver's default. If the task cannot be stopped, it is lost. */
    void (*stop)(struct driver_task *task, int signal, int64_t timeout_ns);
    /* SignalTask, to the main process. Unless this fails, `done` is called once, at the latest
     * when the run is released. */
    int (*signal)(struct driver_task *task, int number, signalled_fn *done, void *ctx,
                  struct error *err);
    /* TaskStats: takes one sample. Only one may be under way. */
    void (*measure)(struct driver_task *task);
    /* ExecTaskStreaming, and with its output gathered, ExecTask. */
    struct source *(*exec)(struct driver_task *task, const struct exec_spec *spec,
                           struct error *err);
    /* For an exec that is to outlive the agent. NULL for a plugin. */
    int (*find_supervisor)(struct driver_task *task, const struct exec_spec *spec,
                           struct supervisor_address *address, struct error *err);
    /* Frees the record and ends its events. With `destroy` (DestroyTask), which is for a run that
     * has ended, its state goes too. Without, the run is left to be recovered. */
    void (*release)(struct driver_task *task, bool destroy, callback_fn *done, void *ctx);

    /* CreateNetwork and DestroyNetwork: one namespace for an allocation, with only loopback. Both
     * are idempotent, and NULL for a driver that has none. `state_dir` is the allocation's. */
    void (*create_network)(const struct driver *driver, const char *state_dir,
                           driver_network_fn *done, void *ctx);
    void (*destroy_network)(const struct driver *driver, const char *state_dir,
                            driver_network_fn *done, void *ctx);
};

extern const struct driver exec_driver, raw_exec_driver;

/* Adds what no isolated task may read: the agent's settings files, TLS key and data folder. */
void list_agent_paths(const struct node_config *config, struct strings *paths);

/* The built-in drivers. Ends with NULL. */
extern const struct driver *const drivers[];
/* For plugins. */
void driver_add(const struct driver *driver);
void driver_remove(const struct driver *driver);
/* NULL if there is none. */
const struct driver *driver_find(const char *name);
