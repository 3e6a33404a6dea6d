#include "model/deployment.h"

static const char *const deployment_statuses[] = {"running", "successful", "failed", "cancelled",
                                                  NULL};

static const struct field group_rollout_fields[] = {
    FIELD(group_rollout, name, "Name", FIELD_STRING),
    FIELD(group_rollout, auto_revert, "AutoRevert", FIELD_BOOL),
    FIELD(group_rollout, progress_deadline_ns, "ProgressDeadline", FIELD_DURATION),
    FIELD(group_rollout, require_progress_by_ns, "RequireProgressBy", FIELD_TIME),
    FIELD(group_rollout, desired, "DesiredTotal", FIELD_INT),
    FIELD(group_rollout, placed, "PlacedAllocs", FIELD_INT),
    FIELD(group_rollout, healthy, "HealthyAllocs", FIELD_INT),
    FIELD(group_rollout, unhealthy, "UnhealthyAllocs", FIELD_INT),
};
const struct record_type group_rollout_type = RECORD_TYPE(group_rollout, group_rollout_fields);

static const struct field deployment_fields[] = {
    FIELD(deployment, id, "ID", FIELD_STRING),
    FIELD(deployment, namespace, "Namespace", FIELD_STRING),
    FIELD(deployment, job_id, "JobID", FIELD_STRING),
    FIELD(deployment, job_version, "JobVersion", FIELD_INT),
    FIELD(deployment, create_time_ns, "CreateTime", FIELD_INT),
    FIELD(deployment, status, "Status", FIELD_ENUM, .names = deployment_statuses),
    FIELD(deployment, description, "StatusDescription", FIELD_STRING),
    FIELD(deployment, groups, "TaskGroups", FIELD_RECORD_MAP, .type = &group_rollout_type),
    STAMP_FIELDS(deployment),
};
const struct record_type deployment_type = RECORD_TYPE(deployment, deployment_fields);
