/* What the files of this folder share. A process serves one driver. */
#pragma once

#include "node/task/driver/driver.h"
#include "node/task/plugin/protocol.h"
#include "rpc/grpc/server.h"

struct plugin_options {
    char *runc_path, *init_path, *state_dir;
    struct strings rootfs, private_paths;
    struct string_map chroot_env;
};

struct served {
    const struct driver *driver;
    struct plugin_options *options;
    struct node_config config; /* the options as the driver reads them */
    struct driver_info health;
};

extern struct served served;

/* settings.c. Empty bytes give the defaults. Fingerprints the driver anew. */
MUST_USE int served_configure(struct span packed, struct error *err);
grpc_handler_fn serve_config_schema, serve_task_config_schema;

/* about.c */
grpc_handler_fn serve_plugin_info, serve_set_config, serve_init, serve_capabilities,
    serve_fingerprint;

/* launch.c. Both go by the TaskConfig alone, and so need nothing from an earlier process. */
MUST_USE struct driver_task *launch_start(const Drv__TaskConfig *config, struct error *err);
MUST_USE struct driver_task *launch_recover(const Drv__TaskConfig *config, struct error *err);
/* Where the task's ports are, with the config's strings. One allocation; NULL if it has none. */
Drv__NetworkOverride *launch_network_override(const Drv__TaskConfig *config);

/* tasks.c */
enum served_stage {
    SERVED_STARTING,
    SERVED_RUNNING,
    SERVED_ENDED,
    SERVED_RELEASING,
};

struct served_task {
    Drv__TaskConfig *config;
    struct driver_task *run;
    enum served_stage stage;
    int64_t started_ns, ended_ns;
    struct exit_status status;
    struct error failure; /* of the start, or why the status is not known; else its code is 0 */
    bool never_ran, must_stop, must_destroy, is_measuring;
    int stop_signal;
    int64_t stop_timeout_ns;
    struct grpc_waiters starters, recoverers, waiters, stoppers, destroyers;
    struct vec meters;
};

MUST_USE struct served_task *served_task_running(const char *id, struct error *err);
grpc_handler_fn serve_start, serve_recover, serve_wait, serve_stop, serve_destroy, serve_inspect,
    serve_signal, serve_events;

/* stats.c */
void meters_report(void *ctx, const struct task_usage *usage, const struct error *err);
void meters_end(struct served_task *task);
grpc_handler_fn serve_stats;

/* execs.c. Signal 0 hangs up. */
MUST_USE int execs_signal(const char *task_id, const char *exec_id, int number, struct error *err);
grpc_handler_fn serve_exec, serve_exec_streaming;

/* networks.c */
grpc_handler_fn serve_create_network, serve_destroy_network;
