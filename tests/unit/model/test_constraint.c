#include "model/job/constraint.h"
#include "tests/unit/unit.h"

static void test_each_operator_follows_its_rule(void **state) {
    static const struct {
        struct constraint rule;
        bool is_met;
    } cases[] = {
        {{"${meta.n}", "=", "10"}, true},
        {{"x${meta.n}", "is", "x10"}, false},
        {{"${meta.none}", "!=", "x"}, true},
        {{"${meta.none}", "<", "x"}, false},
        {{"${meta.n}", ">", "9"}, true},
        {{"1.5", "<=", "1.25"}, false},
        {{"b", ">=", "a"}, true},
        {{"${meta.n}", "is_set", ""}, true},
        {{"${meta.n}", "is_not_set", ""}, false},
        {{"1.3.0-beta1", "regexp", "beta"}, true},
        {{"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!", "regexp", "(a+)+$"}, false},
        {{"a, b", "set_contains", "b,a"}, true},
        {{"a, b", "set_contains_all", "b,c"}, false},
        {{"a, b", "set_contains_any", "b,c"}, true},
        {{"1.3.0-beta1", "version", ">= 1.2"}, false},
        {{"1.9", "version", "~> 1.2, != 1.8"}, true},
        {{"1.3.0", "version", "~> 1.2.0"}, false},
        {{"1.3.0-beta1", "semver", ">= 1.2.0"}, true},
        {{"1.0.0-rc.10", "semver", "> 1.0.0-rc.9, < 1.0.0"}, true},
    };
    CLEANUP(node_freep) struct node *node = record_new(&node_type);
    string_map_set(&node->meta, "n", "10");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        struct vec one = {(void *[]){(void *)&cases[i].rule}, 1};
        AUTO_FREE char *obstacle = constraints_first_unmet(&one, node);
        if (constraints_validate(&one, &err) < 0 || cases[i].is_met != !obstacle)
            fail_msg("case %zu", i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_each_operator_follows_its_rule)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
