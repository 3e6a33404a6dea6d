/* A deployment records how far the roll-out of one version of a job has come. */
#pragma once

#include "model/stamp.h"

enum deployment_status {
    DEPLOYMENT_RUNNING,
    DEPLOYMENT_SUCCESSFUL,
    DEPLOYMENT_FAILED,
    DEPLOYMENT_CANCELLED
};

struct group_rollout {
    char *name;
    bool auto_revert;
    int64_t progress_deadline_ns, require_progress_by_ns; /* both 0 for no deadline */
    int64_t desired, placed, healthy, unhealthy;          /* allocations */
};

struct deployment {
    struct stamp stamp;
    char *id, *namespace, *job_id;
    int64_t job_version, create_time_ns;
    enum deployment_status status;
    char *description;
    struct vec groups; /* those that roll out */
};

DECLARE_RECORD(group_rollout)
DECLARE_RECORD(deployment)
