/* A dynamic host volume: storage on one node that outlives tasks. */
#pragma once

#include "model/job/job.h"

enum host_volume_state {
    HOST_VOLUME_PENDING,
    HOST_VOLUME_READY,
    HOST_VOLUME_UNAVAILABLE
};

struct volume_capability {
    char *access_mode, *attachment_mode;
};

/* What a user asks of a server, and a server of a node. */
enum volume_verb {
    VERB_CREATE,
    VERB_REGISTER,
    VERB_DELETE
};

enum volume_action {
    VOLUME_ACTION_DONE,
    VOLUME_ACTION_PROVIDE, /* create or register, also as an update */
    VOLUME_ACTION_UNDO,    /* remove what a first VOLUME_ACTION_PROVIDE that failed may have left */
    VOLUME_ACTION_DELETE,
    VOLUME_ACTION_FORCE_DELETE, /* forgets the volume even if its plugin fails */
};

/* The latest thing that was asked of a volume. It is stored before the node hears of it. */
struct volume_operation {
    char *id;
    enum volume_action action;
    struct host_volume *wanted; /* what VOLUME_ACTION_PROVIDE makes of the volume if it succeeds */
    int64_t error_code;         /* 0 unless it has failed */
    char *error;
};

struct host_volume {
    struct stamp stamp;
    char *id, *name, *namespace;
    char *plugin_id; /* empty for a registered volume */
    char *node_id, *node_pool;
    struct vec constraints, capabilities;
    int64_t capacity_min_bytes, capacity_max_bytes;
    struct string_map parameters;

    /* From its node. */
    char *host_path;
    int64_t capacity_bytes;

    enum host_volume_state state; /* only a ready volume takes new allocations */
    int64_t create_time_ns, modify_time_ns;
    struct volume_operation *operation; /* may be NULL; never leaves the servers */
};

DECLARE_RECORD(volume_capability)
DECLARE_RECORD(host_volume)

/* Checks what a user has specified. */
MUST_USE int host_volume_validate(const struct host_volume *volume, struct error *err);
/* Whether an operation on the volume is under way. */
bool host_volume_is_busy(const struct host_volume *volume);
/* The volume as users and nodes get it. */
json_t *host_volume_encode(const struct host_volume *volume);

/* Calls to the node, whose argument is "Volume". All are idempotent. The first two reply with
 * "HostPath" and "CapacityBytes". */
#define HOST_VOLUME_CREATE_METHOD "ClientHostVolume.Create"
#define HOST_VOLUME_REGISTER_METHOD "ClientHostVolume.Register"
#define HOST_VOLUME_DELETE_METHOD "ClientHostVolume.Delete"

/* The node attribute that holds a plugin's version. */
#define HOST_VOLUME_PLUGIN_ATTRIBUTE "plugins.host_volume.%s.version"
