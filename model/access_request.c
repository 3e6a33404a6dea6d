#include "model/access_request.h"

static const char *const state_names[] = {"pending", "approved", "denied",
                                          "revoked", "expired",  NULL};

static const struct field request_fields[] = {
    FIELD(access_request, id, "ID", FIELD_STRING),
    FIELD(access_request, region, "Region", FIELD_STRING),
    FIELD(access_request, namespace, "Namespace", FIELD_STRING),
    FIELD(access_request, job_id, "JobID", FIELD_STRING),
    FIELD(access_request, person, "Person", FIELD_STRING),
    FIELD(access_request, person_name, "PersonName", FIELD_STRING),
    FIELD(access_request, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(access_request, reason, "Reason", FIELD_STRING),
    FIELD(access_request, duration_ns, "Duration", FIELD_DURATION),
    FIELD(access_request, state, "State", FIELD_ENUM, .names = state_names),
    FIELD(access_request, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(access_request, expiration_time_ns, "ExpirationTime", FIELD_TIME),
    STAMP_FIELDS(access_request),
};
const struct record_type access_request_type = RECORD_TYPE(access_request, request_fields);
