#include "tests/unit/node/rig.h"

#include "node/alloc/task_history.h"
#include "node/task/supervisor/logs.h"

#define SAY_PID_AND_SLEEP "echo $$ >pid; exec sleep 600"

static char *path_of(const char *id, const char *name) {
    return xasprintf("%s/alloc/%s/%s", rig.directory, id, name);
}

static bool exists(const char *id, const char *name) {
    AUTO_FREE char *path = path_of(id, name);
    return access(path, F_OK) == 0;
}

static void put_file(const char *path, const char *text) {
    struct error err;
    assert_int_equal(file_replace(path, span_of_text(text), 0644, &err), 0);
}

/* Waits until the file ends with a whole line. Valid until the next call. */
static const char *lines_of(const char *id, const char *name) {
    static struct buf text;
    AUTO_FREE char *path = path_of(id, name);
    struct error err;
    WAIT_UNTIL((buf_clear(&text), file_read(path, MIB, &text, &err) == 0) &&
               text_ends_with(buf_text(&text), "\n"));
    return buf_text(&text);
}

static pid_t pid_in(const char *id, const char *name) {
    return (pid_t)strtol(lines_of(id, name), NULL, 10);
}

static const struct task_state *main_state(const char *id) {
    return alloc_task_state(runner_alloc(rig.runner, id), "main");
}

static const struct task_event *event_of(const char *id, const char *type) {
    VEC_EACH (const struct task_event, event, &main_state(id)->events)
        if (text_equal(event->type, type))
            return event;
    fail_msg("there is no event %s", type);
    abort();
}

static void assert_events(const char *id, const char *expected) {
    CLEANUP(strings_clear) struct strings types = {0};
    VEC_EACH (const struct task_event, event, &main_state(id)->events)
        strings_add(&types, event->type);
    AUTO_FREE char *actual = strings_join(&types, ",");
    assert_string_equal(actual, expected);
}

static void stop_and_wait(const char *id) {
    runner_stop_alloc(rig.runner, id);
    WAIT_UNTIL(status_of(id) == CLIENT_COMPLETE);
}

static void test_the_identity_is_kept_and_the_folder_is_locked(void **state) {
    AUTO_FREE char *id = xstrdup(runner_node(rig.runner)->id);
    AUTO_FREE char *secret = xstrdup(runner_node_secret(rig.runner));
    struct error err;
    assert_null(runner_open(&rig.config, rig_on_change, NULL, &err));
    assert_contains(err.message, "another agent");
    rig_close(false);
    rig_open();
    assert_string_equal(runner_node(rig.runner)->id, id);
    assert_string_equal(runner_node_secret(rig.runner), secret);
    assert_int_equal(node_validate(runner_node(rig.runner), &err), 0);
}

static void test_state_that_is_damaged_or_newer_is_refused(void **state) {
    rig_close(false);
    AUTO_FREE char *path = xasprintf("%s/client/identity.json", rig.directory);
    const char *cases[][2] = {
        {"{\"Format\": 2}", "newer"}, {"{\"For", "damaged"}, {"{\"Format\": 1}", "damaged"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        put_file(path, cases[i][0]);
        assert_null(runner_open(&rig.config, rig_on_change, NULL, &err));
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_a_batch_task_completes_and_its_output_is_logged(void **state) {
    const char *id = start_task("batch", "echo out; echo err >&2", "");
    WAIT_UNTIL(status_of(id) == CLIENT_COMPLETE);
    assert_events(id, "Received,Started,Terminated");
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"), "out\n");
    assert_string_equal(lines_of(id, "alloc/logs/main.stderr.0"), "err\n");
    assert_true(rig.changes > 0);
}

static void test_references_are_replaced_and_unknown_ones_are_left_to_the_shell(void **state) {
    const char *id = start_task(
        "batch", "own=shell; echo '${WHERE} ${NOMAD_META_A_B} $${WHERE}' ${own} $NOMAD_META_a_b",
        "'Env': {'WHERE': '${node.unique.name}/${meta.rack}/${NOMAD_TASK_NAME}'},"
        "'Meta': {'a-b': '${attr.kernel.name}'}");
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"),
                        "n1/r7/main linux ${WHERE} shell linux\n");
}

static void test_references_cannot_grow_without_bound(void **state) {
    AUTO_BUF struct buf script = {0};
    for (int i = 0; i < 30000; i++)
        buf_printf(&script, "${PATH}");
    const char *id = start_task("batch", buf_text(&script), "");
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
    assert_contains(event_of(id, "Driver Failure")->message, "references");
}

static void test_a_task_that_cannot_start_fails_at_once_and_says_why(void **state) {
    const char *cases[][3] = {
        {"'Config': {'command': 'no-such'}", "Driver Failure", "no-such: command not found"},
        {"'Config': {'command': '/etc'}", "Driver Failure", "/etc: Permission denied"},
        {"'Config': {'command': ''}", "Driver Failure", "command must"},
        {"'Config': {'args': 'x'}", "Driver Failure", "args must"},
        {"'Config': {'image': 'x'}", "Driver Failure", "image"},
        {"'Driver': 'docker'", "Driver Failure", "docker"},
        {"'User': 'no-such-user'", "Setup Failure", "no-such-user"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *fields = xasprintf("%s, 'RestartPolicy': {'Attempts': 3}", cases[i][0]);
        const char *id = start_task("service", "true", fields);
        WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
        assert_contains(event_of(id, cases[i][1])->message, cases[i][2]);
        assert_int_equal(main_state(id)->restarts, 0);
    }
}

static void test_a_name_that_would_leave_the_allocations_folder_runs_nothing(void **state) {
    const char *id = start_task("batch", "true", "'Name': '../out'");
    assert_int_equal(status_of(id), CLIENT_FAILED);
    runner_destroy_alloc(rig.runner, id);
    WAIT_UNTIL(!runner_alloc(rig.runner, id));
}

static void test_raw_exec_runs_nothing_unless_enabled(void **state) {
    rig_close(false);
    rig.config.raw_exec_enabled = false;
    rig_open();
    assert_false(node_has_driver(runner_node(rig.runner), "raw_exec"));
    const char *id = start_task("batch", "true", "");
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
    assert_contains(event_of(id, "Driver Failure")->message, "not enabled");
}

static void test_a_service_is_restarted_until_its_attempts_are_used(void **state) {
    const char *id = start_task("service", "echo run", "'RestartPolicy': {'Attempts': 3}");
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
    assert_int_equal(main_state(id)->restarts, 3);
    assert_int_equal(main_state(id)->events.count, MAX_TASK_EVENTS);
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"), "run\nrun\nrun\nrun\n");
}

static void test_attempts_count_within_an_interval_and_delay_mode_waits_it_out(void **state) {
    struct restart_policy policy = {1, .interval_ns = 100, .delay_ns = 5, RESTART_FAIL};
    struct task_progress progress = {.interval_start_ns = 1000};
    assert_true(restart_plan(&progress, &policy, 1010));
    assert_int_equal(progress.restart_at_ns, 1015);
    assert_false(restart_plan(&progress, &policy, 1020));
    assert_true(restart_plan(&progress, &policy, 1100));
    policy.mode = RESTART_DELAY;
    assert_true(restart_plan(&progress, &policy, 1110));
    assert_int_equal(progress.restart_at_ns, 1200);
}

static void test_a_task_that_waits_to_restart_can_be_stopped(void **state) {
    const char *id = start_task("batch", "exit 1", "'RestartPolicy': {'Mode': 'delay'}");
    WAIT_UNTIL(main_state(id)->restarts == 1);
    stop_and_wait(id);
    assert_events(id, "Received,Started,Terminated,Restarting,Killed");
}

static void test_a_failed_task_stops_its_siblings(void **state) {
    json_t *tasks = json_pack(
        "[oo]", task_of("touch ../alloc/up; exec sleep 600", ""),
        task_of("until [ -e ../alloc/up ]; do sleep 0.01; done; exit 1", "'Name': 'other'"));
    const char *id = start_group("batch", tasks, "");
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
    assert_events(id, "Received,Started,Sibling Task Failed,Killing,Terminated,Killed");
}

static void test_a_stop_sends_the_kill_signal_and_kills_after_the_timeout(void **state) {
    const char *id =
        start_task("service", "trap 'echo caught' USR1; echo >up; while :; do sleep 0.02; done",
                   "'KillSignal': 'SIGUSR1', 'KillTimeout': '2s'");
    lines_of(id, "main/up");
    stop_and_wait(id);
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"), "caught\n");
    assert_int_equal(event_of(id, "Terminated")->signal, SIGKILL);
}

static void test_no_process_outlasts_its_task(void **state) {
    const char *id =
        start_task("service", "(setsid nohup sh -c '" SAY_PID_AND_SLEEP "' &); exec sleep 600", "");
    pid_t daemon = pid_in(id, "main/pid");
    stop_and_wait(id);
    assert_false(is_alive(daemon));
}

static void test_a_replacement_waits_for_all_that_came_before_it(void **state) {
    const char *first = start_task("service", SAY_PID_AND_SLEEP, "");
    const char *skipped = start_group("batch", json_pack("[o]", task_of("true", "")), first);
    const char *last = start_group("batch", json_pack("[o]", task_of("true", "")), skipped);
    stop_and_wait(skipped);
    const char *unrelated = start_task("batch", "true", "");
    WAIT_UNTIL(status_of(unrelated) == CLIENT_COMPLETE);
    stop_and_wait(first);
    WAIT_UNTIL(status_of(last) == CLIENT_COMPLETE);
    assert_events(skipped, "Received,Killed");
    assert_true(main_state(last)->started_at_ns >= main_state(first)->finished_at_ns);
}

static void test_destroying_ends_the_task_and_removes_its_files(void **state) {
    const char *id = start_task("service", SAY_PID_AND_SLEEP, "");
    pid_t pid = pid_in(id, "main/pid");
    runner_destroy_alloc(rig.runner, id);
    WAIT_UNTIL(!runner_alloc(rig.runner, id));
    assert_false(is_alive(pid) || exists(id, ""));
    rig_close(false);
    rig_open();
    assert_null(runner_alloc(rig.runner, id));
}

static void test_logs_are_rotated_and_the_oldest_are_removed(void **state) {
    AUTO_FREE char *script = xasprintf("head -c %zu /dev/zero; echo end", 10 * (10 * MIB));
    const char *id = start_task("batch", script, "");
    WAIT_UNTIL(status_of(id) == CLIENT_COMPLETE);
    assert_false(exists(id, "alloc/logs/main.stdout.0"));
    assert_true(exists(id, "alloc/logs/main.stdout.1"));
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.10"), "end\n");
}

static void test_a_task_outlives_the_runner_and_is_taken_up_again(void **state) {
    const char *id = start_task("service", SAY_PID_AND_SLEEP, "");
    pid_t pid = pid_in(id, "main/pid");
    rig_close(false);
    rig_open();
    assert_int_equal(status_of(id), CLIENT_RUNNING);
    assert_true(is_alive(pid));
    stop_and_wait(id);
    assert_false(is_alive(pid));
    assert_events(id, "Received,Started,Killing,Terminated,Killed");
}

static void test_an_exit_while_no_runner_is_there_is_kept(void **state) {
    const char *id = start_task(
        "batch", "echo $PPID >pid; until [ -e go ]; do sleep 0.01; done; echo bye; exit 7", "");
    pid_t supervisor = pid_in(id, "main/pid");
    rig_close(false);
    AUTO_FREE char *go = path_of(id, "main/go");
    put_file(go, "");
    WAIT_UNTIL(!is_alive(supervisor));
    rig_open();
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED);
    assert_int_equal(event_of(id, "Terminated")->exit_code, 7);
    assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"), "bye\n");
}

static void test_a_task_runs_once_whenever_the_runner_closes(void **state) {
    for (int turns = 0; turns < 16; turns++) {
        const char *id = start_task("batch", "echo run", "");
        for (int turn = 0; turn < turns; turn++)
            rig_turn(UINT64_MAX, "");
        rig_close(false);
        rig_open();
        WAIT_UNTIL(status_of(id) == CLIENT_COMPLETE);
        assert_string_equal(lines_of(id, "alloc/logs/main.stdout.0"), "run\n");
    }
}

static void test_a_killed_supervisor_takes_its_task_along_and_is_no_success(void **state) {
    const char *id = start_task("batch", "echo $PPID >parent; " SAY_PID_AND_SLEEP, "");
    pid_t pid = pid_in(id, "main/pid");
    assert_int_equal(kill(pid_in(id, "main/parent"), SIGKILL), 0);
    WAIT_UNTIL(status_of(id) == CLIENT_FAILED && !is_alive(pid));
    assert_contains(event_of(id, "Terminated")->message, "supervisor was killed");
}

int main(int argc, char **argv) {
    if (is_supervisor(argc, argv))
        return supervisor_main(argc - 1, argv + 1);
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_the_identity_is_kept_and_the_folder_is_locked),
        RIG_TEST(test_state_that_is_damaged_or_newer_is_refused),
        RIG_TEST(test_a_batch_task_completes_and_its_output_is_logged),
        RIG_TEST(test_references_are_replaced_and_unknown_ones_are_left_to_the_shell),
        RIG_TEST(test_references_cannot_grow_without_bound),
        RIG_TEST(test_a_task_that_cannot_start_fails_at_once_and_says_why),
        RIG_TEST(test_a_name_that_would_leave_the_allocations_folder_runs_nothing),
        RIG_TEST(test_raw_exec_runs_nothing_unless_enabled),
        RIG_TEST(test_a_service_is_restarted_until_its_attempts_are_used),
        RIG_TEST(test_attempts_count_within_an_interval_and_delay_mode_waits_it_out),
        RIG_TEST(test_a_task_that_waits_to_restart_can_be_stopped),
        RIG_TEST(test_a_failed_task_stops_its_siblings),
        RIG_TEST(test_a_stop_sends_the_kill_signal_and_kills_after_the_timeout),
        RIG_TEST(test_no_process_outlasts_its_task),
        RIG_TEST(test_a_replacement_waits_for_all_that_came_before_it),
        RIG_TEST(test_destroying_ends_the_task_and_removes_its_files),
        RIG_TEST(test_logs_are_rotated_and_the_oldest_are_removed),
        RIG_TEST(test_a_task_outlives_the_runner_and_is_taken_up_again),
        RIG_TEST(test_an_exit_while_no_runner_is_there_is_kept),
        RIG_TEST(test_a_task_runs_once_whenever_the_runner_closes),
        RIG_TEST(test_a_killed_supervisor_takes_its_task_along_and_is_no_success),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
