#include "tests/unit/unit.h"

#include "cli/core/api.h"

#define AUTO_INVOCATION CLEANUP(invocation_deinit)
#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})

static const struct flag flags[] = {
    {"t", FLAG_BOOL, NULL, ""},
    {"task", FLAG_STRING, "NAME", ""},
    {"env", FLAG_LIST, "K=V", ""},
    {0},
};
static const struct command open_ended = {
    .arguments = "ALLOC [COMMAND...]", .flags = flags, .min_args = 1, .max_args = -1};
static const struct command remote = {.arguments = "[JOB]", .calls_api = true, .max_args = 1};

static struct invocation parse(const struct command *command, char **words) {
    struct invocation invocation;
    struct error err;
    if (invocation_parse(&invocation, command, words, &err) < 0)
        fail_msg("%s", err.message);
    return invocation;
}

static void assert_refused(const struct command *command, char **words, const char *message) {
    AUTO_INVOCATION struct invocation invocation;
    struct error err;
    assert_int_equal(invocation_parse(&invocation, command, words, &err), -1);
    assert_string_equal(err.message, message);
}

static void assert_joined(const struct strings *strings, const char *expected) {
    AUTO_FREE char *joined = strings_join(strings, "|");
    assert_string_equal(joined, expected);
}

static void test_a_value_follows_one_dash_or_two_and_a_space_or_an_equals_sign(void **state) {
    AUTO_INVOCATION struct invocation invocation =
        parse(&open_ended, WORDS("-env", "a", "--env", "-t", "-env=c=d", "--env=", "id"));
    assert_joined(flag_list(&invocation, "env"), "a|-t|c=d|");
    assert_false(flag_given(&invocation, "t"));
    assert_joined(&invocation.args, "id");
}

static void test_the_last_of_a_repeated_flag_counts(void **state) {
    AUTO_INVOCATION struct invocation invocation =
        parse(&open_ended, WORDS("-t", "-task=a", "-t=false", "-task=b", "id"));
    assert_false(flag_bool(&invocation, "t", true));
    assert_string_equal(flag_string(&invocation, "task", ""), "b");
}

static void test_flags_that_are_not_given_have_their_defaults(void **state) {
    AUTO_INVOCATION struct invocation invocation = parse(&open_ended, WORDS("-"));
    assert_true(flag_bool(&invocation, "t", true));
    assert_null(flag_string(&invocation, "task", NULL));
    assert_int_equal(flag_list(&invocation, "env")->count, 0);
    assert_joined(&invocation.args, "-");
}

static void test_flags_end_at_the_first_argument_or_at_two_dashes(void **state) {
    AUTO_INVOCATION struct invocation first =
        parse(&open_ended, WORDS("-t", "false", "-h", "--", ""));
    assert_true(flag_bool(&first, "t", false));
    assert_false(first.wants_help);
    assert_joined(&first.args, "false|-h|--|");
    AUTO_INVOCATION struct invocation second = parse(&open_ended, WORDS("--", "-t"));
    assert_joined(&second.args, "-t");
}

static void test_help_needs_no_arguments(void **state) {
    AUTO_INVOCATION struct invocation invocation = parse(&open_ended, WORDS("-t", "--help"));
    assert_true(invocation.wants_help);
}

static void test_mistakes_are_named_without_the_flags_value(void **state) {
    assert_refused(&remote, WORDS("-tokn=secret"), "unknown flag -tokn; did you mean -token?");
    assert_refused(&open_ended, WORDS("-address=x", "id"), "unknown flag -address");
    assert_refused(&open_ended, WORDS("-t=maybe", "id"), "-t takes true or false");
    assert_refused(&open_ended, WORDS("-task"), "-task needs a value");
    assert_refused(&open_ended, WORDS("-t"), "expected ALLOC [COMMAND...]");
    assert_refused(&remote, WORDS("web", "-token=secret"), "put -token before the arguments");
    assert_refused(&remote, WORDS("web", "db"), "too many arguments; expected [JOB]");
}

static void test_pairs_are_split_at_the_first_equals_sign(void **state) {
    AUTO_INVOCATION struct invocation invocation =
        parse(&open_ended, WORDS("-env", "A=b=c", "-env", "B=", "-env", "C", "id"));
    CLEANUP(string_map_clear) struct string_map pairs = {0};
    struct error err;
    assert_int_equal(flag_pairs(&invocation, "env", &pairs, &err), -1);
    assert_string_equal(err.message, "-env takes KEY=VALUE, not \"C\"");
    assert_string_equal(string_map_get(&pairs, "A"), "b=c");
    assert_string_equal(string_map_get(&pairs, "B"), "");
}

static void test_an_address_gives_host_port_and_path(void **state) {
    AUTO_INVOCATION struct invocation invocation = parse(
        &remote, WORDS("-address=HTTP://[::1]/orch/", "-region=a&b", "-namespace=*", "-token=t"));
    CLEANUP(api_deinit) struct api api;
    struct error err;
    assert_int_equal(api_init(&api, &invocation, &err), 0);
    assert_string_equal(api.agent.address.host, "::1");
    assert_int_equal(api.agent.address.port, 80);
    AUTO_FREE char *target = api_target(&api, "/v1/jobs?prefix=a");
    assert_string_equal(target, "/orch/v1/jobs?prefix=a&region=a%26b&namespace=%2A");
}

static void test_a_bad_address_is_refused_without_being_quoted(void **state) {
    static char *const urls[] = {"secret:4646",   "ftp://secret",
                                 "http://",       "http://secret:1/2@host",
                                 "unix://secret", "socks5://secret"};
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++) {
        AUTO_INVOCATION struct invocation invocation = parse(&remote, WORDS("-address", urls[i]));
        struct api api;
        struct error err;
        assert_int_equal(api_init(&api, &invocation, &err), -1);
        assert_null(strstr(err.message, "secret"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_value_follows_one_dash_or_two_and_a_space_or_an_equals_sign),
        cmocka_unit_test(test_the_last_of_a_repeated_flag_counts),
        cmocka_unit_test(test_flags_that_are_not_given_have_their_defaults),
        cmocka_unit_test(test_flags_end_at_the_first_argument_or_at_two_dashes),
        cmocka_unit_test(test_help_needs_no_arguments),
        cmocka_unit_test(test_mistakes_are_named_without_the_flags_value),
        cmocka_unit_test(test_pairs_are_split_at_the_first_equals_sign),
        cmocka_unit_test(test_an_address_gives_host_port_and_path),
        cmocka_unit_test(test_a_bad_address_is_refused_without_being_quoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
