#include "auth/policy.h"

static const struct field policy_fields[] = {
    FIELD(policy, name, "Name", FIELD_STRING),
    FIELD(policy, description, "Description", FIELD_STRING),
    FIELD(policy, rules, "Rules", FIELD_STRING),
    STAMP_FIELDS(policy),
};
const struct record_type policy_type = RECORD_TYPE(policy, policy_fields);
