/* A node, as it describes itself and as servers judge it. */
#pragma once

#include "model/volume/csi.h"

enum node_status {
    NODE_READY,
    NODE_DOWN
};

struct driver_info {
    char *name;
    bool detected, healthy;
    char *description; /* "HealthDescription" */
};

/* A `host_volume` of a node's settings. */
struct static_volume {
    char *name, *path;
    bool read_only;
};

/* While a node has one, its allocations move to other nodes. */
struct drain {
    int64_t deadline_ns; /* as it was asked for: 0 for none, and negative for at once */
    bool ignores_system_jobs;
    int64_t started_at_ns, force_at_ns; /* the second is 0 for never */
};

struct node {
    struct stamp stamp;
    char *id, *name, *datacenter, *pool, *class, *version;
    int64_t protocol; /* NODE_PROTOCOL of its release */
    struct string_map attributes, meta;
    struct vec drivers, static_volumes;
    struct vec csi_instances;
    struct resources *resources;

    /* Set by servers. */
    enum node_status status;
    int64_t status_updated_at; /* Unix seconds */
    char *secret_hash;         /* "SecretHash": never leaves the servers */
    bool is_ineligible;        /* it gets no new allocations */
    bool was_drain_cancelled;  /* its last */
    struct drain *drain;       /* may be NULL */
};

/* Raised whenever nodes learn a new call. The first release had 4. */
#define NODE_PROTOCOL 7
/* The first that knows `artifact`, `template`, `lifecycle` and `sysbatch`. */
#define TASK_SETUP_PROTOCOL 7

DECLARE_RECORD(drain)
DECLARE_RECORD(driver_info)
DECLARE_RECORD(static_volume)
DECLARE_RECORD(node)

/* Takes NULL. */
static inline bool node_is_ready(const struct node *node) {
    return node && node->status == NODE_READY;
}

/* Checks what a node says of itself: its ID, the length and number of its names and attributes. */
MUST_USE int node_validate(const struct node *node, struct error *err);
/* Refuses `what` if the node is from before NODE_PROTOCOL was `protocol`. */
MUST_USE int node_check_protocol(const struct node *node, int64_t protocol, const char *what,
                                 struct error *err);
/* Whether the driver is there and healthy. */
bool node_has_driver(const struct node *node, const char *driver);
/* NULL if the driver is there and healthy, or else why it is not, to free. */
char *node_driver_obstacle(const struct node *node, const char *driver);
/* The value of a reference such as "node.unique.name", "attr.kernel.name" or "meta.rack", or NULL.
 */
const char *node_lookup(const struct node *node, const char *reference);
/* NOMAD_IP_*: the node's attribute "unique.network.ip-address", or else loopback. */
const char *node_task_address(const struct node *node);
