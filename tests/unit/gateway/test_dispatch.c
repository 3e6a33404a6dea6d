/* The dispatcher's steps and the revoker, on a fake back end. */
#include "stream/log_feed.h"
#include "tests/unit/gateway/fake_backend.h"

#define LOGS_ARGS "{'AuthToken':'ada', 'AllocID':'" ALLOC "', 'Task':'main', 'LogType':'stdout'}"

static void test_a_refusal_at_any_step_skips_the_later_ones_and_is_audited(void **state) {
    for (enum fake_step step = FAKE_AUTHENTICATE; step <= FAKE_AUTHORIZE; step++) {
        AUTO_CALLER struct caller_end caller;
        memset(fake.fails, 0, sizeof(fake.fails));
        memset(fake.asked, 0, sizeof(fake.asked));
        fake.fails[step] = ERR_UNAVAILABLE;
        make_call(&caller, EXEC_METHOD, "{" START_ARGS "}");
        RUN_UNTIL(!caller.call && audit_lines("refusal") == step + 1);
        assert_int_equal(caller.err.code, ERR_UNAVAILABLE);
        assert_int_equal(fake.asked[step], 1);
        assert_int_equal(fake.asked[step + 1], 0);
    }
    assert_int_equal(audit_lines("start"), 0);
}

static void test_a_caller_who_leaves_cancels_the_step_that_is_under_way(void **state) {
    for (enum fake_step step = FAKE_AUTHENTICATE; step <= FAKE_AUTHORIZE; step++) {
        struct caller_end caller;
        memset(fake.hangs, 0, sizeof(fake.hangs));
        memset(fake.asked, 0, sizeof(fake.asked));
        fake.hangs[step] = true;
        make_call(&caller, EXEC_METHOD, "{" START_ARGS "}");
        RUN_UNTIL(fake.asked[step]);
        caller_end_close(&caller);
        assert_int_equal(fake.cancelled, step + 1);
    }
    assert_null(keeper_find(server.keeper, SESSION));
}

static void assert_refused(const char *args, enum error_code code, const char *text) {
    AUTO_CALLER struct caller_end caller;
    make_call(&caller, EXEC_METHOD, args);
    RUN_UNTIL(!caller.call);
    assert_int_equal(caller.err.code, code);
    assert_contains(caller.err.message, text);
}

static void test_a_target_that_is_not_one_task_is_refused_by_name(void **state) {
    assert_refused("{'AllocID':'a0'}", ERR_NOT_FOUND, "Unknown allocation \"a0\"");
    strings_add(&fake.matches, ALLOC);
    strings_add(&fake.tasks, "sidecar");
    assert_refused("{'AllocID':'a0'}", ERR_INVALID, "one of: main, sidecar");
    assert_refused("{'AllocID':'a0', 'Task':'web'}", ERR_NOT_FOUND, "only: main, sidecar");
    strings_add(&fake.matches, "a1");
    assert_refused("{'AllocID':'a'}", ERR_INVALID, "more than one allocation");
    assert_int_equal(fake.asked[FAKE_AUTHORIZE], 0);
}

static void test_arguments_of_the_wrong_type_reach_no_back_end(void **state) {
    assert_refused("{'AllocID':7}", ERR_INVALID, "AllocID");
    assert_refused("{'AllocID':'" ALLOC "', 'Cmd':'ls'}", ERR_INVALID, "Cmd");
    assert_refused("{'Region':'elsewhere'}", ERR_FAILED, "No path to region");
    assert_int_equal(fake.asked[FAKE_RESOLVE], 0);
}

static void test_one_recheck_of_a_token_ends_its_log_streams_and_blocking_queries(void **state) {
    AUTO_CALLER struct caller_end logs, more_logs, query;
    fake.hangs[FAKE_CALL] = true;
    make_call(&logs, LOGS_METHOD, LOGS_ARGS);
    make_call(&more_logs, LOGS_METHOD, LOGS_ARGS);
    make_call(&query, "Job.List", "{'AuthToken':'ada', 'MinQueryIndex':7}");
    RUN_UNTIL(fake.asked[FAKE_CALL] && fake.home_count == 2);
    fake.fails[FAKE_AUTHENTICATE] = ERR_DENIED;
    revoker_recheck(server.revoker, &fake.backend, "ada");
    RUN_UNTIL(!query.call && logs.end.has_ended && more_logs.end.has_ended);
    assert_int_equal(fake.asked[FAKE_AUTHENTICATE], 3 + 1);
    assert_int_equal(query.err.code, ERR_DENIED);
    assert_int_equal(fake.cancelled, 1);
    assert_contains(logs.end.err.message, "access was lost: the token was deleted");
}

static void test_a_grant_expires_though_the_back_end_does_not_answer(void **state) {
    AUTO_CALLER struct caller_end logs;
    fake.expires_at_ns = clock_now_ns() + 20 * MILLISECOND_NS;
    make_call(&logs, LOGS_METHOD, LOGS_ARGS);
    fake.hangs[FAKE_AUTHENTICATE] = true;
    RUN_UNTIL(logs.end.has_ended);
    assert_contains(logs.end.err.message, "the token expired");
}

static void test_a_stream_that_cannot_be_judged_carries_nothing_until_it_is(void **state) {
    AUTO_CALLER struct caller_end logs;
    make_call(&logs, LOGS_METHOD, LOGS_ARGS);
    RUN_UNTIL(fake.home_count);
    fake.fails[FAKE_AUTHORIZE] = ERR_UNAVAILABLE;
    revoker_recheck(server.revoker, &fake.backend, NULL);
    RUN_UNTIL(logs.frames->paused);
    frame_stream_send(fake.homes[0].frames,
                      &(struct frame){FRAME_DATA, .data = span_of_text("held")});
    RUN_UNTIL(fake.asked[FAKE_AUTHORIZE] == 3);
    assert_int_equal(logs.end.data.len, 0);
    fake.fails[FAKE_AUTHORIZE] = 0;
    RUN_UNTIL(logs.end.data.len);
    assert_string_equal(buf_text(&logs.end.data), "held");
    assert_false(logs.end.has_ended);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_refusal_at_any_step_skips_the_later_ones_and_is_audited),
        TEST(test_a_caller_who_leaves_cancels_the_step_that_is_under_way),
        TEST(test_a_target_that_is_not_one_task_is_refused_by_name),
        TEST(test_arguments_of_the_wrong_type_reach_no_back_end),
        TEST(test_one_recheck_of_a_token_ends_its_log_streams_and_blocking_queries),
        TEST(test_a_grant_expires_though_the_back_end_does_not_answer),
        TEST(test_a_stream_that_cannot_be_judged_carries_nothing_until_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
