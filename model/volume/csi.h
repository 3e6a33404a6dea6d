/* CSI plugins, the volumes that they provide, and allocations' claims on those. */
#pragma once

#include "model/volume/host_volume.h"

/* One task that runs a plugin, as its node reports it. */
struct csi_instance {
    char *plugin_id, *alloc_id, *provider, *version;
    bool is_controller, is_node;
    bool healthy;
    char *description;
    bool needs_controller; /* the plugin has a controller service, in this task or another */
    /* Of a controller. */
    bool creates, attaches, attaches_read_only, lists, clones, snapshots, lists_snapshots;
    /* Of a node plugin. */
    char *external_node_id;
    int64_t max_volumes; /* 0 for no limit */
    bool stages;
    struct string_map topology;
};

struct csi_topology {
    struct string_map segments;
};

struct csi_topology_request {
    struct vec required, preferred; /* of csi_topology */
};

enum csi_volume_state {
    CSI_VOLUME_READY,
    CSI_VOLUME_CREATING,
    CSI_VOLUME_DELETING,
    CSI_VOLUME_FAILED, /* was never made; is kept for a while, unseen, for its error to be read */
};

struct csi_volume {
    struct stamp stamp;
    char *id, *name, *namespace, *plugin_id, *external_id;
    int64_t capacity_min_bytes, capacity_max_bytes;
    struct vec capabilities;             /* of volume_capability */
    struct mount_options *mount_options; /* may be NULL */
    struct string_map secrets, parameters, context;
    char *snapshot_id, *clone_id;
    char *storage_name; /* if not empty, the plugin gets it in place of `name` */
    struct csi_topology_request *requested_topologies; /* may be NULL */

    /* From its plugin. */
    int64_t capacity_bytes;
    struct vec topologies; /* of csi_topology: where it can be used; empty for anywhere */

    enum csi_volume_state state;
    /* Of the latest create or delete. It is stored before the plugin hears of it. */
    char *operation_id, *error;
    struct string_map delete_secrets; /* given with the delete, and for it alone */
    int64_t error_code, modify_time_ns;
};

enum csi_claim_state {
    CSI_CLAIM_ATTACHING, /* the controller may or may not have attached the volume */
    CSI_CLAIM_ATTACHED,  /* the node may mount it */
    CSI_CLAIM_UNMOUNTED, /* its allocation has finished, and only the controller's part is left */
};

/* Written with the allocation, and deleted once the volume has been released in full. */
struct csi_claim {
    struct stamp stamp;
    char *namespace, *volume_id, *alloc_id, *node_id;
    char *plugin_id, *external_node_id;
    char *access_mode, *attachment_mode;
    bool read_only;
    enum csi_claim_state state;
    struct string_map publish_context;
    bool was_published; /* or will be, by a controller, which can cut off a node that is down */
    bool is_forced;     /* `volume detach`: the node's confirmation is not waited for */
    char *error;        /* why its next step keeps failing */
};

struct csi_snapshot {
    char *id, *name, *plugin_id, *source_volume_id, *external_source_volume_id;
    int64_t size_bytes, create_time; /* Unix seconds */
    bool is_ready;
    struct string_map secrets, parameters;
};

/* A request for a snapshot. It is stored before the plugin hears of it, and kept for a while after
 * the plugin's answer, for the requester to read. */
struct csi_snapshot_intent {
    struct stamp stamp;
    char *id, *namespace;
    struct csi_snapshot *snapshot; /* as requested; once it is made, as the plugin describes it */
    enum csi_volume_state state;   /* creating, ready or failed */
    char *error;
    int64_t error_code, modify_time_ns;
};

DECLARE_RECORD(csi_instance)
DECLARE_RECORD(csi_topology)
DECLARE_RECORD(csi_volume)
DECLARE_RECORD(csi_claim)
DECLARE_RECORD(csi_snapshot)
DECLARE_RECORD(csi_snapshot_intent)

/* In the order of CSI's numbers, from 1. Ends with NULL. */
extern const char *const csi_access_modes[];
#define CSI_MULTI_WRITER "multi-node-multi-writer"
#define CSI_SINGLE_WRITER "multi-node-single-writer"
#define CSI_MULTI_READER "multi-node-reader-only"
#define REDACTED "[REDACTED]"

MUST_USE int csi_modes_validate(const char *access_mode, const char *attachment_mode,
                                struct error *err);
/* Checks what a user has specified. */
MUST_USE int csi_volume_validate(const struct csi_volume *volume, struct error *err);
/* Whether a node plugin's topology lets it use the volume. */
bool csi_volume_reaches(const struct csi_volume *volume, const struct csi_instance *node_plugin);

/* Calls from a server to a node. All are idempotent, and take "PluginID" beside what is named.
 * ERR_UNAVAILABLE and ERR_UNKNOWN_OUTCOME mean that another try or another controller may work. No
 * error holds a secret or a mount flag. */
static inline bool csi_error_may_pass(const struct error *err) {
    return err->code == ERR_UNAVAILABLE || err->code == ERR_UNKNOWN_OUTCOME;
}

#define CSI_CALL_TIMEOUT_MS 120000
/* "Volume" and "Claim". Attaching replies with "PublishContext". */
#define CSI_ATTACH_METHOD "ClientCSI.ControllerAttachVolume"
#define CSI_DETACH_METHOD "ClientCSI.ControllerDetachVolume"
/* "Volume". Creating replies with a csi_volume that has only `external_id`, `capacity_bytes`,
 * `context` and `topologies`. */
#define CSI_VALIDATE_METHOD "ClientCSI.ControllerValidateVolume"
#define CSI_CREATE_METHOD "ClientCSI.ControllerCreateVolume"
#define CSI_DELETE_METHOD "ClientCSI.ControllerDeleteVolume"
/* "PerPage", "NextToken", and for snapshots "Secrets". They reply with "NextToken", and "Volumes"
 * in the shape of Nomad's external stubs or "Snapshots" of csi_snapshot. */
#define CSI_LIST_METHOD "ClientCSI.ControllerListVolumes"
#define CSI_LIST_SNAPSHOTS_METHOD "ClientCSI.ControllerListSnapshots"
/* "Snapshot". Creating replies with a csi_snapshot. */
#define CSI_CREATE_SNAPSHOT_METHOD "ClientCSI.ControllerCreateSnapshot"
#define CSI_DELETE_SNAPSHOT_METHOD "ClientCSI.ControllerDeleteSnapshot"
/* "Claim". Answers once the node holds nothing for it, which is at once if it never did. */
#define CSI_NODE_DETACH_METHOD "ClientCSI.NodeDetachVolume"

/* From a node, with "AllocID": a blocking query, whose reply has "Index" and "Claims", a list of
 * {"Volume", "Claim"}. It has only the claims that the allocation still holds. */
#define CSI_CLAIMS_METHOD "CSIVolume.GetClaims"
