#include "auth/binding_rule.h"
#include "auth/token.h"
#include "base/clock.h"
#include "tests/unit/unit.h"

/* `text` is JSON with ' for ". */
static json_t *parse(const char *text) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    json_t *json = json_loads(copy, JSON_ALLOW_NUL, NULL);
    assert_non_null(json);
    return json;
}

static struct auth_method *admit(const char *config, const struct auth_method *old,
                                 struct error *err) {
    AUTO_FREE char *text = xasprintf("{'Name': 'sso', 'Type': 'JWT', 'TokenLocality': 'local', "
                                     "'MaxTokenTTL': '1h', 'Config': {'JWKSURL': 'u', %s}}",
                                     config);
    json_auto_t *json = parse(text);
    CLEANUP(auth_method_freep) struct auth_method *method = auth_method_read(json, err);
    return method && auth_method_admit(method, old, SECOND_NS, err) == 0 ? TAKE(method) : NULL;
}

/* "NAME: POLICIES / ROLES", with * for management, or the error. To free. */
static char *outcome(const char *format, const char *rules_text, const char *claims_text) {
    struct error err;
    CLEANUP(auth_method_freep)
    struct auth_method *method =
        admit("'ClaimMappings': {'team': 'team', '/a~1b/1/~0': 'deep', 'https://x/y': 'url'},"
              "'ListClaimMappings': {'groups': 'groups'}",
              NULL, &err);
    if (format) {
        free(method->token_name_format);
        method->token_name_format = xstrdup(format);
    }
    json_auto_t *list = parse(rules_text), *claims = parse(claims_text);
    CLEANUP(vec_clear) struct vec rules = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        vec_push(&rules, record_decode(&binding_rule_type, json_array_get(list, i), &err));
    CLEANUP(bindings_clear) struct bindings bindings = {0};
    int result = bindings_compute(method, &rules, claims, &bindings, &err);
    VEC_EACH (struct binding_rule, rule, &rules)
        binding_rule_freep(&rule);
    if (result < 0)
        return xstrdup(err.message);
    AUTO_FREE char *policies = strings_join(&bindings.policies, ",");
    AUTO_FREE char *roles = strings_join(&bindings.roles, ",");
    return xasprintf("%s: %s%s / %s", bindings.token_name, bindings.management ? "*" : "", policies,
                     roles);
}

static void test_a_selector_decides_by_the_mapped_claims(void **state) {
    static const struct {
        const char *selector, *claims;
        bool matches;
    } cases[] = {
        {"", "{}", true},
        {"dev in list.groups", "{'groups': ['ops', 'dev']}", true},
        {"dev in list.groups", "{'groups': ['developers']}", false},
        {"dev in list.groups", "{'groups': 'dev'}", true},
        {"dev in list.groups", "{'groups': 'developers'}", false},
        {"dev in list.groups", "{'list': {'groups': ['dev']}}", false},
        {"dev not in list.groups", "{}", true},
        {"list.groups is empty", "{'groups': ['']}", true},
        {"7 in list.groups", "{'groups': [7]}", true},
        {"value.team == true", "{'team': true}", true},
        {"value.team == web", "{'team': 'Web'}", false},
        {"value.team == web", "{'team': null}", false},
        {"value.deep == x", "{'a/b': [0, {'~': 'x'}]}", true},
        {"value.url == x", "{'https://x/y': 'x'}", true},
        {"value.sub == x", "{'sub': 'x'}", false},
        {"team != web", "{'team': 'db'}", false},
        {"list.groups != dev", "{'groups': ['ops']}", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *rules = xasprintf(
            "[{'BindType': 'role', 'BindName': 'r', 'Selector': '%s'}]", cases[i].selector);
        AUTO_FREE char *bound = outcome(NULL, rules, cases[i].claims);
        if (strcmp(bound, cases[i].matches ? "JWT-sso:  / r" : "JWT-sso:  / ") != 0)
            fail_msg("%s on %s gave %s", cases[i].selector, cases[i].claims, bound);
    }
}

static void test_claims_fill_names(void **state) {
    static const char team[] = "[{'BindType': 'policy', 'BindName': 'of-${ value.team }'},"
                               " {'BindType': 'policy', 'BindName': 'of-web'}]";
    static const char *const cases[][4] = {
        {"${value.team} $${x}", team, "{'team': 'Web'}", "Web ${x}: of-web / "},
        {"${value.team}", "[]", "{'team': '${value.url}', 'https://x/y': 'x'}", "${value.url}: "},
        {NULL, team, "{}", "JWT-sso: of-,of-web / "},
        {NULL, team, "{'team': 'web@east'}", "bind name for bind target is invalid"},
        {NULL, team, "{'team': {}}", "the claim \"team\" cannot be read"},
        {NULL, team, "{'team': 'web\\u0000x'}", "the claim \"team\" cannot be read"},
        {NULL, team, "{'groups': [{}]}", "the claim \"groups\" cannot be read"},
        {"${value.team}", team, "{}", "unknown variable accessed: value.team"},
        {NULL, "[{'BindType': 'role', 'BindName': '${value.sub}'}]", "{'sub': 'a'}", "unknown var"},
        {NULL, "[{'BindType': 'role', 'BindName': 'r'}, {'BindType': 'management'}]", "{}", "* / "},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *bound = outcome(cases[i][0], cases[i][1], cases[i][2]);
        assert_contains(bound, cases[i][3]);
    }
}

static void test_a_long_claim_gives_a_name_that_a_token_can_have(void **state) {
    AUTO_FREE char *claims = xasprintf("{'team': '%01000d'}", 0);
    AUTO_FREE char *bound = outcome("${value.team}", "[]", claims);
    assert_int_equal(strcspn(bound, ":"), MAX_TOKEN_NAME_BYTES);
}

static void test_a_method_that_is_sent_back_keeps_its_secret_and_leeways(void **state) {
    struct error err;
    CLEANUP(auth_method_freep)
    struct auth_method *old =
        admit("'OIDCClientSecret': 'hush', 'ClockSkewLeeway': '-1s'", NULL, &err);
    assert_int_equal(old->config->clock_skew_leeway_ns, -SECOND_NS);
    json_auto_t *shown = auth_method_render(old);
    assert_string_equal(json_text_at(json_object_get(shown, "Config"), "OIDCClientSecret"),
                        "redacted");
    CLEANUP(auth_method_freep) struct auth_method *again = auth_method_read(shown, &err);
    assert_int_equal(auth_method_admit(again, old, SECOND_NS, &err), 0);
    assert_true(record_equal(&auth_method_type, old, again));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_selector_decides_by_the_mapped_claims),
        cmocka_unit_test(test_claims_fill_names),
        cmocka_unit_test(test_a_long_claim_gives_a_name_that_a_token_can_have),
        cmocka_unit_test(test_a_method_that_is_sent_back_keeps_its_secret_and_leeways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
