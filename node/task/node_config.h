/* The agent's settings, as a node reads them. */
#pragma once

#include <jansson.h>

#include "base/vec.h"
#include "net/tls.h"

/* Past any of these, finished allocations are collected. */
struct gc_limits {
    int64_t interval_ns, max_allocs, disk_percent, inodes_percent;
};

struct volume_settings {
    struct vec statics; /* of static_volume */
    char *dir, *plugin_dir;
    struct strings allowed_paths; /* for registering */
    int64_t plugin_timeout_ns;
};

/* Of the machine, and what tasks may not use of that. A total of 0 is measured. */
struct capacity_settings {
    int64_t cpu_mhz, memory_mb, reserved_cpu_mhz, reserved_memory_mb;
};

/* A `plugin` block that names no built-in driver. */
struct plugin_block {
    char *name; /* of its file in plugin_dir */
    struct strings args;
    json_t *config; /* as HCL_OBJECT reads it; NULL if it has none */
};

/* Borrowed from the agent's settings, which outlive the node. No string is NULL. */
struct node_config {
    const char *name, *region, *datacenter, *pool, *class;
    const char *data_dir; /* absolute; the node keeps to "client" and "alloc" beneath it */
    const struct string_map *meta;
    const struct strings *servers; /* RPC addresses */
    const struct tls_files *tls;   /* NULL for plain links */
    const char *network_interface; /* empty for loopback */
    struct capacity_settings capacity;
    struct gc_limits gc;
    struct volume_settings volumes;
    const char *toolbox; /* the path of a static busybox */
    const char *plugin_dir;
    struct vec plugins; /* of plugin_block */
    bool raw_exec_enabled, disable_remote_exec;
    struct {
        bool enabled;
        const char *runc_path, *init_path;   /* empty for where distributions put them */
        const struct strings *rootfs;        /* the folders that a job may ask for */
        const struct string_map *chroot_env; /* empty for the default */
        const struct strings *settings_files;
    } exec;
};
