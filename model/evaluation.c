#include "model/evaluation.h"

static const char *const evaluation_statuses[] = {"pending", "complete", NULL};

static const struct field placement_failure_fields[] = {
    FIELD(placement_failure, group, "TaskGroup", FIELD_STRING),
    FIELD(placement_failure, nodes_evaluated, "NodesEvaluated", FIELD_INT),
    FIELD(placement_failure, nodes_filtered, "NodesFiltered", FIELD_INT),
    FIELD(placement_failure, coalesced_failures, "CoalescedFailures", FIELD_INT),
    FIELD(placement_failure, constraint_filtered, "ConstraintFiltered", FIELD_JSON),
};
const struct record_type placement_failure_type =
    RECORD_TYPE(placement_failure, placement_failure_fields);

static const struct field evaluation_fields[] = {
    FIELD(evaluation, id, "ID", FIELD_STRING),
    FIELD(evaluation, namespace, "Namespace", FIELD_STRING),
    FIELD(evaluation, job_id, "JobID", FIELD_STRING),
    FIELD(evaluation, triggered_by, "TriggeredBy", FIELD_STRING),
    FIELD(evaluation, deployment_id, "DeploymentID", FIELD_STRING),
    FIELD(evaluation, status, "Status", FIELD_ENUM, .names = evaluation_statuses),
    FIELD(evaluation, create_time_ns, "CreateTime", FIELD_INT),
    FIELD(evaluation, failures, "FailedTGAllocs", FIELD_RECORD_MAP,
          .type = &placement_failure_type),
    STAMP_FIELDS(evaluation),
};
const struct record_type evaluation_type = RECORD_TYPE(evaluation, evaluation_fields);
