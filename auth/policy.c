#include "auth/policy.h"

#include <string.h>

#include "auth/rules.h"

static const struct field policy_fields[] = {
    FIELD(policy, name, "Name", FIELD_STRING),
    FIELD(policy, description, "Description", FIELD_STRING),
    FIELD(policy, rules, "Rules", FIELD_STRING),
    STAMP_FIELDS(policy),
};
const struct record_type policy_type = RECORD_TYPE(policy, policy_fields);

char *policy_copy_name(const char *name, const char *origin) {
    return xasprintf("%s@%s", name, origin);
}

const char *policy_origin(const char *name) {
    const char *at = strchr(name, '@');
    return at ? at + 1 : "";
}

int policy_check_name(const char *name, struct error *err) {
    if (is_acl_name(name, "-"))
        return 0;
    return error_set(err, ERR_INVALID, "a policy's name is 1 to %d letters, digits or '-'",
                     MAX_ACL_NAME_BYTES);
}

int policy_validate(const struct policy *policy, struct error *err) {
    if (policy_check_name(policy->name, err) < 0)
        return -1;
    if (strlen(policy->description) > MAX_ACL_DESCRIPTION_BYTES)
        return error_set(err, ERR_INVALID, "the description is over %d bytes",
                         MAX_ACL_DESCRIPTION_BYTES);
    CLEANUP(rules_clear) struct vec rules = {0};
    return rules_parse(policy->name, policy->rules, &rules, NULL, err);
}
