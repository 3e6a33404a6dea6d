#include "model/namespace.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_DESCRIPTION_BYTES 256
#define MAX_POOL_RULES 256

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

static int check_pool_rules(const struct pool_rules *rules, struct error *err) {
    if (!rules)
        return 0;
    if (rules->allowed.count && rules->denied.count)
        return error_set(err, ERR_INVALID, "node_pool_config takes allowed or denied, not both");
    const struct strings *patterns = rules->allowed.count ? &rules->allowed : &rules->denied;
    VEC_EACH (char, pattern, patterns)
        if (check_identifier("a pattern of node pools", pattern, "-_*", err) < 0)
            return -1;
    return check_range("the number of node pools", (int64_t)patterns->count, 0, MAX_POOL_RULES,
                       err);
}

int namespace_validate(const struct namespace *namespace, struct error *err) {
    if (check_identifier("name", namespace->name, "-", err) < 0 ||
        check_text("description", namespace->description, MAX_DESCRIPTION_BYTES, err) < 0)
        return -1;
    return check_pool_rules(namespace->pools, err) < 0 ? -1
                                                       : check_map("meta", &namespace->meta, err);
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
