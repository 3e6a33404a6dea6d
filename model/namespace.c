#include "model/namespace.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_DESCRIPTION_BYTES 256

static const struct field pool_rules_fields[] = {
    FIELD(pool_rules, allowed, "Allowed", FIELD_STRINGS),
    FIELD(pool_rules, denied, "Denied", FIELD_STRINGS),
};
static const struct record_type pool_rules_type = RECORD_TYPE(pool_rules, pool_rules_fields);

static const struct field namespace_fields[] = {
    FIELD(namespace, name, "Name", FIELD_STRING),
    FIELD(namespace, description, "Description", FIELD_STRING),
    FIELD(namespace, meta, "Meta", FIELD_STRING_MAP),
    FIELD(namespace, pools, "NodePoolConfiguration", FIELD_RECORD, .type = &pool_rules_type),
    STAMP_FIELDS(namespace),
};
const struct record_type namespace_type = RECORD_TYPE(namespace, namespace_fields);

int namespace_validate(const struct namespace *namespace, struct error *err) {
    if (check_identifier("name", namespace->name, "-", err) < 0 ||
        check_text("description", namespace->description, MAX_DESCRIPTION_BYTES, err) < 0)
        return -1;
    return check_map("meta", &namespace->meta, err);
}

static bool any_matches(const struct strings *patterns, const char *pool) {
    VEC_EACH (char, pattern, patterns)
        if (text_matches(pool, pattern))
            return true;
    return false;
}

bool namespace_allows_pool(const struct namespace *namespace, const char *pool) {
    const struct pool_rules *rules = namespace->pools;
    return !rules || (!any_matches(&rules->denied, pool) &&
                      (!rules->allowed.count || any_matches(&rules->allowed, pool)));
}
