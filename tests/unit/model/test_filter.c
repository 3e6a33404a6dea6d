#include "tests/unit/unit.h"

#include "model/filter/filter.h"

static const char entry_text[] =
    "{\"Name\": \"web-1\", \"Count\": 3, \"Stop\": false, \"Tags\": [\"a\", \"b\"], \"None\": null,"
    " \"Meta\": {\"team\": \"ops\", \"a.b\": \"\"}, \"notes\": \"1.5\"}";

static int evaluate(const char *text, struct error *err) {
    json_auto_t *entry = json_loads(entry_text, 0, NULL);
    CLEANUP(filter_freep) struct filter *filter = filter_parse(text, err);
    return filter ? filter_matches(filter, entry, err) : -1;
}

static void test_each_operator_holds_and_its_negation_does_not(void **state) {
    static const char *const truths[] = {
        "Name == \"web-1\"",
        "Name==web-1",
        "Name != `web`",
        "Count == 3",
        "Stop == false",
        "notes == 1.5",
        "a in Tags",
        "\"c\" not in Tags",
        "Tags contains \"b\"",
        "Name contains eb",
        "team in Meta",
        "Meta not contains x",
        "Meta.team == ops",
        "Meta[\"a.b\"] is empty",
        "\"/Meta/team\" == ops",
        "Meta.absent != x",
        "Tags.1 == b",
        "None is empty",
        "None is nil and Tags is not nil",
        "Tags is not empty",
        "Name matches `^w.b-\\d$`",
        "Name not matches \"^x\"",
        "Count == 1 and Count == 2 or Count == 3",
        "not not Count == 3",
        "not Count == 1 and ( Stop == true or a in Tags ) ",
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(truths); i++) {
        AUTO_FREE char *negation = xasprintf("not (%s)", truths[i]);
        if (evaluate(truths[i], &err) != 1 || evaluate(negation, &err) != 0)
            fail_msg("%s", truths[i]);
    }
}

static void test_a_faulty_filter_names_its_cause(void **state) {
    static const char *const faults[][2] = {
        {"Name", "expected ==, !=, in, contains, matches or is at character 5"},
        {"Name == ", "expected a field or a value"},
        {"Name == \"x", "a whole string"},
        {"(Name == x", "expected )"},
        {"Name == x y", "or the end at character 11"},
        {"Name is full", "\"empty\""},
        {"\"Name\" == x", "a field, not a string"},
        {"Nome == x", "Nome is not a field"},
        {"Count == x", "Count is a whole number"},
        {"Tags == a", "use contains"},
        {"Count matches x", "not a string"},
        {"((((((((((((((((((((((((((((((((((", "levels"},
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        if (evaluate(faults[i][0], &err) != -1 || !strstr(err.message, faults[i][1]))
            fail_msg("%s: %s", faults[i][0], err.message);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_operator_holds_and_its_negation_does_not),
        cmocka_unit_test(test_a_faulty_filter_names_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
