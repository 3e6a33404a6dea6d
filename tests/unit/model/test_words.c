#include "tests/unit/unit.h"

#include "model/exec/words.h"

static void test_quotes_and_backslashes_are_read_as_a_shell_reads_them(void **state) {
    static const char *const cases[][2] = {
        {" \tls  -l\t", "ls,-l"},
        {"\nls\n \n", "ls"},
        {"git-upload-pack '/my repo.git'", "git-upload-pack,/my repo.git"},
        {"a'b c'\"d e\"f", "ab cd ef"},
        {"a '' \"\" b", "a,,,b"},
        {"'it'\\''s'", "it's"},
        {"'$x `y` \\ \" |\n'", "$x `y` \\ \" |\n"},
        {"\"a|b;c 'd'\n\"", "a|b;c 'd'\n"},
        {"\"\\$x \\` \\\" \\\\ \\n\"", "$x ` \" \\ \\n"},
        {"a\\ b \\| \\$x \\n \\#", "a b,|,$x,n,#"},
        {"a\\\nb \\\n c \"d\\\ne\"", "ab,c,de"},
        {"*.log ~ {a,b} [c]? a#b", "*.log,~,{a,b},[c]?,a#b"},
        {"end$ \"end$\" $", "end$,end$,$"},
        {"caf\xc3\xa9 \xff", "caf\xc3\xa9,\xff"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(strings_clear) struct strings words = {0};
        struct error err;
        assert_int_equal(words_split(cases[i][0], &words, &err), 0);
        AUTO_FREE char *joined = strings_join(&words, ",");
        assert_string_equal(joined, cases[i][1]);
    }
}

static void test_a_blank_line_has_no_words(void **state) {
    struct strings words = {0};
    struct error err;
    assert_int_equal(words_split(" \\\n\t\n", &words, &err), 0);
    assert_int_equal(words.count, 0);
}

static void test_what_takes_a_shell_is_refused_with_the_cause(void **state) {
    static const char *const cases[][2] = {
        {"a|b", "unquoted |"},          {"a && b", "unquoted &"},
        {"a; b", "unquoted ;"},         {"a <b", "unquoted <"},
        {"a 2>b", "unquoted >"},        {"(a", "unquoted ("},
        {"a)", "unquoted )"},           {"a #b", "unquoted #"},
        {"a\nb", "more than one line"}, {"a $b", "substitution"},
        {"a \"${b}\"", "substitution"}, {"a \"$(b)\"", "substitution"},
        {"a $?", "substitution"},       {"a $'b'", "substitution"},
        {"a $\\\nb", "substitution"},   {"a `b`", "substitution"},
        {"a \"`b`\"", "substitution"},  {"a 'b", "' that is not closed"},
        {"a \"b\\\"", "not closed"},    {"a \"b\\", "not closed"},
        {"a \\", "backslash"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(strings_clear) struct strings words = {0};
        struct error err;
        assert_int_equal(words_split(cases[i][0], &words, &err), -1);
        assert_contains(err.message, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_quotes_and_backslashes_are_read_as_a_shell_reads_them),
        cmocka_unit_test(test_a_blank_line_has_no_words),
        cmocka_unit_test(test_what_takes_a_shell_is_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
