/* An evaluation records a change to a job. It is pending until the scheduler has acted on it. */
#pragma once

#include "model/stamp.h"

enum evaluation_status {
    EVALUATION_PENDING,
    EVALUATION_COMPLETE
};

/* Why a group could not be placed, in the shape of Nomad's allocation metrics. */
struct placement_failure {
    char *group;
    int64_t nodes_evaluated, nodes_filtered;
    int64_t coalesced_failures;  /* how many more than one failed */
    json_t *constraint_filtered; /* reason to number of nodes */
};

struct evaluation {
    struct stamp stamp;
    char *id, *namespace, *job_id, *triggered_by;
    char *deployment_id; /* may be empty */
    enum evaluation_status status;
    int64_t create_time_ns;
    struct vec failures; /* "FailedTGAllocs" */
};

DECLARE_RECORD(placement_failure)
DECLARE_RECORD(evaluation)
