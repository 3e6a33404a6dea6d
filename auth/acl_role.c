#include "auth/acl_role.h"

#include "auth/policy.h"
#include "auth/rules.h"
#include "base/text.h"

#define MAX_POLICIES 256

static const struct field acl_link_fields[] = {
    FIELD(acl_link, name, "Name", FIELD_STRING),
    FIELD(acl_link, id, "ID", FIELD_STRING),
};
const struct record_type acl_link_type = RECORD_TYPE(acl_link, acl_link_fields);
static const struct record_type policy_link_type = {sizeof(struct acl_link), acl_link_fields, 1};

static const struct field acl_role_fields[] = {
    FIELD(acl_role, id, "ID", FIELD_STRING),
    FIELD(acl_role, name, "Name", FIELD_STRING),
    FIELD(acl_role, description, "Description", FIELD_STRING),
    FIELD(acl_role, policies, "Policies", FIELD_RECORDS, .type = &policy_link_type),
    STAMP_FIELDS(acl_role),
};
const struct record_type acl_role_type = RECORD_TYPE(acl_role, acl_role_fields);

static void drop_repeats(struct vec *links) {
    CLEANUP(strings_clear) struct strings seen = {0};
    CLEANUP(vec_clear) struct vec given = *links;
    *links = (struct vec){0};
    VEC_EACH (struct acl_link, link, &given) {
        if (strings_contain(&seen, link->name)) {
            record_free(&policy_link_type, link);
            continue;
        }
        strings_add(&seen, link->name);
        vec_push(links, link);
    }
}

int acl_role_admit(struct acl_role *role, struct error *err) {
    if (!is_acl_name(role->name, "-"))
        return error_set(err, ERR_INVALID, "invalid name '%s': use 1 to %d letters, digits or '-'",
                         role->name, MAX_ACL_NAME_BYTES);
    if (strlen(role->description) > MAX_ACL_DESCRIPTION_BYTES)
        return error_set(err, ERR_INVALID, "description longer than %d", MAX_ACL_DESCRIPTION_BYTES);
    if (!role->policies.count)
        return error_set(err, ERR_INVALID, "at least one policy should be specified");
    if (role->policies.count > MAX_POLICIES)
        return error_set(err, ERR_INVALID, "a role has at most %d policies", MAX_POLICIES);
    VEC_EACH (struct acl_link, link, &role->policies)
        if (policy_check_name(link->name, err) < 0)
            return error_wrap(err, "Policies");
    drop_repeats(&role->policies);
    return 0;
}
