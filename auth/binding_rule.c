#include "auth/binding_rule.h"

#include <ctype.h>

#include "auth/claims.h"
#include "auth/name_template.h"
#include "auth/policy.h"
#include "auth/rules.h"
#include "auth/token.h"
#include "base/text.h"
#include "model/filter/filter.h"

static const struct field binding_rule_fields[] = {
    FIELD(binding_rule, id, "ID", FIELD_STRING),
    FIELD(binding_rule, description, "Description", FIELD_STRING),
    FIELD(binding_rule, auth_method, "AuthMethod", FIELD_STRING),
    FIELD(binding_rule, selector, "Selector", FIELD_STRING),
    FIELD(binding_rule, bind_type, "BindType", FIELD_STRING),
    FIELD(binding_rule, bind_name, "BindName", FIELD_STRING),
    FIELD(binding_rule, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(binding_rule, modify_time_ns, "ModifyTime", FIELD_TIME),
    STAMP_FIELDS(binding_rule),
};
const struct record_type binding_rule_type = RECORD_TYPE(binding_rule, binding_rule_fields);

static bool binds(const struct binding_rule *rule, const char *type) {
    return text_equal(rule->bind_type, type);
}

static int check_target(const struct binding_rule *rule, struct error *err) {
    if (!*rule->bind_type)
        return error_set(err, ERR_INVALID, "bind type is missing");
    if (binds(rule, "management"))
        return *rule->bind_name ? error_set(err, ERR_INVALID, "bind name should be empty") : 0;
    if (!binds(rule, "role") && !binds(rule, "policy"))
        return error_set(err, ERR_INVALID,
                         "unsupported bind type: \"%s\": use role, policy or management",
                         rule->bind_type);
    if (!*rule->bind_name)
        return error_set(err, ERR_INVALID, "bind name is missing");
    return name_template_check(rule->bind_name, err) < 0 ? error_wrap(err, "bind name is invalid")
                                                         : 0;
}

int binding_rule_admit(struct binding_rule *rule, const struct binding_rule *old, int64_t now_ns,
                       struct error *err) {
    if (old) {
        text_default(&rule->auth_method, old->auth_method);
        text_default(&rule->bind_type, old->bind_type);
        if (!binds(rule, "management"))
            text_default(&rule->bind_name, old->bind_name);
    }
    rule->create_time_ns = old ? old->create_time_ns : now_ns;
    rule->modify_time_ns = now_ns;
    if (old && !text_equal(rule->auth_method, old->auth_method))
        return error_set(err, ERR_INVALID,
                         "cannot update auth method for binding rule, create a new rule instead");
    if (!*rule->auth_method)
        return error_set(err, ERR_INVALID, "auth method is missing");
    if (strlen(rule->description) > MAX_ACL_DESCRIPTION_BYTES)
        return error_set(err, ERR_INVALID, "description longer than %d", MAX_ACL_DESCRIPTION_BYTES);
    if (check_target(rule, err) < 0)
        return -1;
    if (!*rule->selector)
        return 0;
    CLEANUP(filter_freep) struct filter *filter = filter_parse(rule->selector, err);
    return filter ? 0 : error_wrap(err, "selector is invalid");
}

/* A selector that cannot be applied to these claims does not match. */
static bool selects(const struct binding_rule *rule, const json_t *mapped) {
    if (!*rule->selector)
        return true;
    struct error ignored;
    CLEANUP(filter_freep) struct filter *filter = filter_parse(rule->selector, &ignored);
    return filter && filter_matches(filter, mapped, &ignored) == 1;
}

static void set_value(struct string_map *variables, const char *name, const char *value) {
    AUTO_FREE char *key = xasprintf("value.%s", name);
    string_map_set(variables, key, value);
}

/* In a bind name, values are in lower case, and a mapped claim that is absent is empty. */
static void bind_name_variables(const struct auth_method *method, const json_t *mapped,
                                struct string_map *variables) {
    const struct string_map *mappings = &method->config->claim_mappings;
    for (size_t i = 0; i < mappings->count; i++) {
        const char *name = mappings->pairs[i].value;
        AUTO_FREE char *value = xstrdup(json_text_at(json_object_get(mapped, "value"), name));
        for (char *at = value; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        set_value(variables, name, value);
    }
}

static int add_binding(const struct binding_rule *rule, const struct string_map *variables,
                       struct bindings *out, struct error *err) {
    AUTO_FREE char *name = name_template_fill(rule->bind_name, variables, err);
    if (!name)
        return error_wrap(err, "cannot compute \"%s\" bind name for bind target", rule->bind_type);
    if (!is_acl_name(name, "-"))
        return error_set(err, ERR_INVALID,
                         "computed \"%s\" bind name for bind target is invalid: \"%s\"",
                         rule->bind_type, name);
    struct strings *names = binds(rule, "role") ? &out->roles : &out->policies;
    if (!strings_contain(names, name))
        strings_add(names, name);
    return 0;
}

static char *token_name(const struct auth_method *method, const json_t *mapped, struct error *err) {
    CLEANUP(string_map_clear) struct string_map variables = {0};
    string_map_set(&variables, "auth_method_type", method->kind);
    string_map_set(&variables, "auth_method_name", method->name);
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(mapped, "value"), key, value)
        set_value(&variables, key, json_string_value(value));
    AUTO_FREE char *name = name_template_fill(method->token_name_format, &variables, err);
    return name ? text_cut(name, MAX_TOKEN_NAME_BYTES) : NULL;
}

int bindings_compute(const struct auth_method *method, const struct vec *rules,
                     const json_t *claims, struct bindings *out, struct error *err) {
    json_auto_t *mapped = claims_map(method->config, claims, err);
    if (!mapped)
        return -1;
    if (!(out->token_name = token_name(method, mapped, err)))
        return error_wrap(err, "failed to generate ACL token name");
    VEC_EACH (const struct binding_rule, rule, rules)
        out->management |= binds(rule, "management") && selects(rule, mapped);
    if (out->management)
        return 0;
    CLEANUP(string_map_clear) struct string_map variables = {0};
    bind_name_variables(method, mapped, &variables);
    VEC_EACH (const struct binding_rule, rule, rules)
        if (selects(rule, mapped) && add_binding(rule, &variables, out, err) < 0)
            return -1;
    return 0;
}

void bindings_clear(struct bindings *bindings) {
    strings_clear(&bindings->policies);
    strings_clear(&bindings->roles);
    free(bindings->token_name);
    *bindings = (struct bindings){0};
}
