/* A dynamic host volume: storage on one node that outlives tasks. */
#pragma once

#include "model/job.h"

enum host_volume_state {
    HOST_VOLUME_PENDING,
    HOST_VOLUME_READY,
    HOST_VOLUME_UNAVAILABLE
};

struct volume_capability {
    char *access_mode, *attachment_mode;
};

struct host_volume {
    struct stamp stamp;
    char *id, *name, *namespace;
    char *plugin_id; /* empty for a registered one */
    char *node_id, *node_pool;
    struct vec constraints, capabilities;
    int64_t capacity_min_bytes, capacity_max_bytes;
    struct string_map parameters;

    /* From its node. */
    char *host_path;
    int64_t capacity_bytes;

    enum host_volume_state state; /* only a ready one takes new allocations */
    int64_t create_time_ns, modify_time_ns;
};

DECLARE_RECORD(volume_capability)
DECLARE_RECORD(host_volume)

/* Calls to the node, whose argument is "Volume". All are idempotent. The first two reply with
 * "HostPath" and "CapacityBytes". */
#define HOST_VOLUME_CREATE_METHOD "ClientHostVolume.Create"
#define HOST_VOLUME_REGISTER_METHOD "ClientHostVolume.Register"
#define HOST_VOLUME_DELETE_METHOD "ClientHostVolume.Delete"

/* The node attribute that holds a plugin's version. */
#define HOST_VOLUME_PLUGIN_ATTRIBUTE "plugins.host_volume.%s.version"
