/* Everything that a policy can grant. A new capability is one row of CAPABILITIES. */
#pragma once

/* The blocks of a policy. The first three have a label, which is the `name` of acl_allows. */
enum rule_kind {
    RULE_NAMESPACE,
    RULE_HOST_VOLUME,
    RULE_NODE_POOL,
    RULE_NODE,
    RULE_AGENT,
    RULE_OPERATOR,
    RULE_QUOTA,
    RULE_PLUGIN,
    RULE_KIND_COUNT,
};

/* The values of `policy = "..."`, and one more way to grant. */
enum shorthand {
    IN_LIST = 1,
    IN_READ = 2,
    IN_WRITE = 4,
    IN_SCALE = 8,
    IN_ORCH = 16, /* no shorthand: `orch_capabilities` may name it */
};

/* Constant, block, name in `capabilities`, shorthands that hold it, capability that implies it.
 * Nomad's are all here, even where orch has no use for them, so that its policies load. */
/* clang-format off */
#define CAPABILITIES(ROW) \
    ROW(CAP_LIST_JOBS, RULE_NAMESPACE, "list-jobs", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_PARSE_JOB, RULE_NAMESPACE, "parse-job", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_READ_JOB, RULE_NAMESPACE, "read-job", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_SUBMIT_JOB, RULE_NAMESPACE, "submit-job", IN_WRITE, CAP_NONE) \
    ROW(CAP_DISPATCH_JOB, RULE_NAMESPACE, "dispatch-job", IN_WRITE, CAP_NONE) \
    ROW(CAP_READ_LOGS, RULE_NAMESPACE, "read-logs", IN_WRITE, CAP_NONE) \
    ROW(CAP_READ_FS, RULE_NAMESPACE, "read-fs", IN_WRITE, CAP_NONE) \
    ROW(CAP_ALLOC_EXEC, RULE_NAMESPACE, "alloc-exec", IN_WRITE | IN_ORCH, CAP_NONE) \
    ROW(CAP_ALLOC_NODE_EXEC, RULE_NAMESPACE, "alloc-node-exec", IN_ORCH, CAP_NONE) \
    ROW(CAP_ALLOC_EXEC_AS, RULE_NAMESPACE, "alloc-exec-as", IN_ORCH, CAP_NONE) \
    ROW(CAP_ALLOC_PORT_FORWARD, RULE_NAMESPACE, "alloc-port-forward", IN_ORCH, CAP_NONE) \
    ROW(CAP_ALLOC_REVERSE_FORWARD, RULE_NAMESPACE, "alloc-reverse-forward", IN_ORCH, CAP_NONE) \
    ROW(CAP_ALLOC_LIFECYCLE, RULE_NAMESPACE, "alloc-lifecycle", IN_WRITE, CAP_NONE) \
    ROW(CAP_SESSION_READ, RULE_NAMESPACE, "session-read", IN_ORCH, CAP_NONE) \
    ROW(CAP_SESSION_WATCH, RULE_NAMESPACE, "session-watch", IN_ORCH, CAP_SESSION_JOIN) \
    ROW(CAP_SESSION_JOIN, RULE_NAMESPACE, "session-join", IN_ORCH, CAP_NONE) \
    ROW(CAP_SESSION_KILL, RULE_NAMESPACE, "session-kill", IN_ORCH, CAP_NONE) \
    ROW(CAP_ACCESS_REQUEST, RULE_NAMESPACE, "access-request", IN_ORCH, CAP_NONE) \
    ROW(CAP_ACCESS_APPROVE, RULE_NAMESPACE, "access-approve", IN_ORCH, CAP_NONE) \
    ROW(CAP_SENTINEL_OVERRIDE, RULE_NAMESPACE, "sentinel-override", 0, CAP_NONE) \
    ROW(CAP_SUBMIT_RECOMMENDATION, RULE_NAMESPACE, "submit-recommendation", IN_WRITE, CAP_NONE) \
    ROW(CAP_SCALE_JOB, RULE_NAMESPACE, "scale-job", IN_WRITE | IN_SCALE, CAP_NONE) \
    ROW(CAP_READ_JOB_SCALING, RULE_NAMESPACE, "read-job-scaling", \
        IN_READ | IN_WRITE | IN_SCALE, CAP_NONE) \
    ROW(CAP_LIST_SCALING_POLICIES, RULE_NAMESPACE, "list-scaling-policies", \
        IN_READ | IN_WRITE | IN_SCALE, CAP_NONE) \
    ROW(CAP_READ_SCALING_POLICY, RULE_NAMESPACE, "read-scaling-policy", \
        IN_READ | IN_WRITE | IN_SCALE, CAP_NONE) \
    ROW(CAP_CSI_LIST_VOLUME, RULE_NAMESPACE, "csi-list-volume", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_CSI_READ_VOLUME, RULE_NAMESPACE, "csi-read-volume", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_CSI_MOUNT_VOLUME, RULE_NAMESPACE, "csi-mount-volume", IN_WRITE, CAP_NONE) \
    ROW(CAP_CSI_WRITE_VOLUME, RULE_NAMESPACE, "csi-write-volume", IN_WRITE, CAP_NONE) \
    ROW(CAP_CSI_REGISTER_PLUGIN, RULE_NAMESPACE, "csi-register-plugin", 0, CAP_NONE) \
    ROW(CAP_HOST_VOLUME_READ, RULE_NAMESPACE, "host-volume-read", \
        IN_READ | IN_WRITE, CAP_HOST_VOLUME_CREATE) \
    ROW(CAP_HOST_VOLUME_CREATE, RULE_NAMESPACE, "host-volume-create", \
        IN_WRITE, CAP_HOST_VOLUME_REGISTER) \
    ROW(CAP_HOST_VOLUME_REGISTER, RULE_NAMESPACE, "host-volume-register", \
        0, CAP_HOST_VOLUME_WRITE) \
    ROW(CAP_HOST_VOLUME_DELETE, RULE_NAMESPACE, "host-volume-delete", 0, CAP_HOST_VOLUME_WRITE) \
    ROW(CAP_HOST_VOLUME_WRITE, RULE_NAMESPACE, "host-volume-write", 0, CAP_NONE) \
    ROW(CAP_MOUNT_READONLY, RULE_HOST_VOLUME, "mount-readonly", IN_READ, CAP_MOUNT_READWRITE) \
    ROW(CAP_MOUNT_READWRITE, RULE_HOST_VOLUME, "mount-readwrite", IN_WRITE, CAP_NONE) \
    ROW(CAP_NODE_POOL_READ, RULE_NODE_POOL, "read", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_NODE_POOL_WRITE, RULE_NODE_POOL, "write", IN_WRITE, CAP_NONE) \
    ROW(CAP_NODE_POOL_DELETE, RULE_NODE_POOL, "delete", IN_WRITE, CAP_NONE) \
    ROW(CAP_NODE_READ, RULE_NODE, NULL, IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_NODE_WRITE, RULE_NODE, NULL, IN_WRITE, CAP_NONE) \
    ROW(CAP_AGENT_READ, RULE_AGENT, NULL, IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_AGENT_WRITE, RULE_AGENT, NULL, IN_WRITE, CAP_NONE) \
    ROW(CAP_OPERATOR_READ, RULE_OPERATOR, NULL, IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_OPERATOR_WRITE, RULE_OPERATOR, NULL, IN_WRITE, CAP_NONE) \
    ROW(CAP_SNAPSHOT_SAVE, RULE_OPERATOR, "snapshot-save", IN_WRITE, CAP_NONE) \
    ROW(CAP_LICENSE_READ, RULE_OPERATOR, "license-read", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_KEYRING_READ, RULE_OPERATOR, "keyring-read", IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_KEYRING_ROTATE, RULE_OPERATOR, "keyring-rotate", IN_WRITE, CAP_NONE) \
    ROW(CAP_KEYRING_DELETE, RULE_OPERATOR, "keyring-delete", IN_WRITE, CAP_NONE) \
    ROW(CAP_QUOTA_READ, RULE_QUOTA, NULL, IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_QUOTA_WRITE, RULE_QUOTA, NULL, IN_WRITE, CAP_NONE) \
    ROW(CAP_PLUGIN_LIST, RULE_PLUGIN, NULL, IN_LIST | IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_PLUGIN_READ, RULE_PLUGIN, NULL, IN_READ | IN_WRITE, CAP_NONE) \
    ROW(CAP_PLUGIN_WRITE, RULE_PLUGIN, NULL, IN_WRITE, CAP_NONE)

#define CAPABILITY_CONSTANT(constant, ...) constant,
enum capability {
    CAP_NONE,             /* never granted */
    CAP_MANAGEMENT,       /* held by management tokens alone */
    CAP_ANY_IN_NAMESPACE, /* held with any other in that namespace */
    CAPABILITIES(CAPABILITY_CONSTANT)
    CAP_COUNT,
};
/* clang-format on */

struct capability_row {
    enum rule_kind kind;
    const char *name;    /* NULL if only a shorthand grants it */
    unsigned shorthands; /* of enum shorthand */
    enum capability implied_by;
};

extern const struct capability_row capability_rows[CAP_COUNT];
