/* A job as submitted, with Nomad's JSON field names. */
#pragma once

#include "model/stamp.h"

enum job_kind {
    JOB_SERVICE,
    JOB_BATCH,
    JOB_SYSTEM,
    JOB_SYSBATCH
};
enum restart_mode {
    RESTART_FAIL,
    RESTART_DELAY
};

struct restart_policy {
    int64_t attempts, interval_ns, delay_ns;
    enum restart_mode mode;
};

struct resources {
    int64_t cpu_mhz, memory_mb, disk_mb;
};

struct constraint {
    char *left, *operator, * right; /* "LTarget", "Operand", "RTarget" */
};

struct port_request {
    char *label;
    int64_t value; /* 0 for any free one */
};

struct network {
    char *mode; /* "host", or "none" for a private namespace with only loopback */
    struct vec reserved_ports, dynamic_ports;
};

struct check {
    char *name, *type;       /* "http", "tcp" or "script" */
    char *port_label, *task; /* empty for those of its service */
    int64_t interval_ns, timeout_ns;
    char *protocol, *method, *path, *body;
    json_t *headers; /* names to lists of values, or NULL */
    bool skips_tls_verify;
    char *command;
    struct strings args;
};

/* Only its checks are carried out: orch has no catalogue. */
struct service {
    char *name, *port_label, *task;
    struct vec checks;
};

struct log_limits {
    int64_t max_files, max_file_mb;
};

struct mount_options {
    char *fs_type;
    struct strings flags; /* may hold secrets */
};

enum csi_plugin_kind {
    CSI_MONOLITH,
    CSI_CONTROLLER,
    CSI_NODE,
};

/* A task's `csi_plugin`. */
struct csi_plugin {
    char *id;
    enum csi_plugin_kind kind;     /* "Type" */
    char *mount_dir, *staging_dir; /* in the task; the second is "StagePublishBaseDir" */
    int64_t health_timeout_ns;
};

/* A group's `volume`. model/job/volumes.h gives these two their meaning. */
struct volume_request {
    char *alias, *type, *source;         /* "Name"; "host" or "csi"; its name or CSI ID */
    char *access_mode, *attachment_mode; /* may be empty */
    bool read_only, per_alloc;
    struct mount_options *mount_options; /* for CSI, over the volume's; may be NULL */
};

/* Its strings may refer to the task's environment. */
struct volume_mount {
    char *alias, *destination, *propagation; /* "Volume", "Destination", "PropagationMode" */
    bool read_only;
};

struct task_action {
    char *name, *command;
    struct strings args;
};

enum lifecycle_hook {
    HOOK_PRESTART,
    HOOK_POSTSTART,
    HOOK_POSTSTOP
};

struct lifecycle {
    enum lifecycle_hook hook;
    bool is_sidecar;
};

enum health_source {
    HEALTH_BY_CHECKS,
    HEALTH_BY_TASK_STATES
};

struct update_policy {
    int64_t max_parallel; /* 0 for all at once */
    int64_t min_healthy_ns, healthy_deadline_ns, progress_deadline_ns;
    enum health_source health_source;
    bool auto_revert;
};

struct task {
    char *name, *driver, *user;
    json_t *config; /* the driver's */
    struct string_map env, meta;
    struct resources *resources;
    struct restart_policy *restart;
    char *kill_signal; /* empty for the driver's default */
    int64_t kill_timeout_ns;
    struct vec constraints, services, mounts, actions;
    struct log_limits *logs;       /* NULL for the defaults */
    struct csi_plugin *csi_plugin; /* NULL unless the task is one */
    struct lifecycle *lifecycle;   /* NULL for a main task */
    struct vec artifacts, templates;
};

struct group {
    char *name;
    int64_t count;
    struct vec tasks;
    struct string_map meta;
    struct restart_policy *restart;
    struct vec constraints, services, volumes;
    struct vec networks;          /* at most one */
    struct update_policy *update; /* may be NULL */
};

struct job {
    struct stamp stamp;
    char *id, *name, *namespace, *region, *node_pool;
    enum job_kind kind; /* "Type" */
    int64_t priority, version, submit_time_ns;
    int64_t start_version; /* the first since the job was last stopped */
    bool stop;
    bool is_stable;             /* of a stored version: it was rolled out whole */
    char *parent_id;            /* of a periodic job's launch */
    struct periodic *periodic;  /* if set, only its launches run */
    struct strings datacenters; /* patterns with '*' */
    struct string_map meta;
    struct vec groups, constraints;
};

DECLARE_RECORD(check)
DECLARE_RECORD(constraint)
DECLARE_RECORD(mount_options)
DECLARE_RECORD(port_request)
DECLARE_RECORD(resources)
DECLARE_RECORD(task_action)
DECLARE_RECORD(update_policy)
DECLARE_RECORD(volume_mount)
DECLARE_RECORD(job)

/* Reads a submitted job in Nomad's JSON, fills in every default (so that only the
 * pointers that are marked so, and a task's `config`, can be NULL)
 * and validates it. An empty namespace or region becomes the one given. What orch does not carry
 * out is refused by name if ignoring it would change what runs, and is otherwise added to
 * `warnings`. */
MUST_USE struct job *job_admit(const json_t *json, const char *namespace, const char *region,
                               struct strings *warnings, struct error *err);
/* Whether the two differ only in `stop` and in what servers set. */
bool job_same_spec(const struct job *a, const struct job *b);

/* What a new version of a job means for an allocation of an earlier one. */
enum job_change {
    CHANGE_NONE,
    CHANGE_PLACEMENT, /* it may run on if its node still suits */
    CHANGE_TASKS,
};
enum job_change job_change_for(const char *group_name, const struct job *old,
                               const struct job *job);

/* Whether its tasks are meant to end. */
static inline bool job_is_batch(const struct job *job) {
    return job->kind == JOB_BATCH || job->kind == JOB_SYSBATCH;
}

static inline bool job_is_per_node(const struct job *job) {
    return job->kind == JOB_SYSTEM || job->kind == JOB_SYSBATCH;
}

/* Whether it runs for as long as its allocation's main tasks do. */
static inline bool task_is_lasting(const struct task *task) {
    return !task->lifecycle ||
           (task->lifecycle->is_sidecar && task->lifecycle->hook != HOOK_POSTSTOP);
}

/* Whether its allocations are replaced a few at a time, and judged by their health. */
static inline bool group_rolls_out(const struct group *group) {
    return group->update && group->update->max_parallel;
}

/* The name of a block that a node of before TASK_SETUP_PROTOCOL would skip, or NULL. */
const char *group_setup_block(const struct group *group);
/* The name of what release 0.1 would run the job without, or NULL. */
const char *job_novelty(const struct job *job);
/* The most CPU and memory that its tasks ask for at one time. */
struct resources group_demand(const struct group *group);
const char *job_kind_name(enum job_kind kind);
/* NULL if there is none. */
const struct group *job_group(const struct job *job, const char *name);
const struct task *group_task(const struct group *group, const char *name);
const struct port_request *port_labelled(const struct vec *ports, const char *label);
/* The group's network; if it has none, a default in host mode with no ports. */
NEVER_NULL const struct network *group_network(const struct group *group);
