#include "tests/unit/node/rig.h"

#include <sys/resource.h>

#define FAMILY "sleep 600 & echo $!; wait"

/* The command under test, and all that its source has said. */
static struct run {
    const char *alloc_id;
    struct source *source;
    struct buf output[3];
    int output_ends, writables;
    bool exited, failed;
    struct exit_status status;
} run;

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    assert_false(run.exited);
    buf_append(&run.output[stream], data);
}

static void on_output_end(void *ctx, enum stream_id stream) {
    run.output_ends++;
}

static void on_writable(void *ctx) {
    run.writables++;
}

static void on_command_exit(void *ctx, struct exit_status status) {
    run.exited = true;
    run.status = status;
}

static void on_failure(void *ctx, const struct error *err) {
    run.failed = true;
}

static void close_source(void) {
    if (run.source)
        run.source->ops->close(run.source);
    for (size_t i = 0; i < ARRAY_SIZE(run.output); i++)
        buf_clear(&run.output[i]);
    run = (struct run){.alloc_id = run.alloc_id};
}

static void use_task(const char *fields) {
    run.alloc_id = start_task("service", "exec sleep 600", fields);
    WAIT_UNTIL(status_of(run.alloc_id) == CLIENT_RUNNING);
}

static int setup(void **state) {
    rig_setup(state);
    use_task("");
    return 0;
}

static int teardown(void **state) {
    close_source();
    return rig_teardown(state);
}

/* Takes over `json`, an exec_spec. */
static void exec_json(json_t *json) {
    static const struct source_events events = {on_output, on_output_end, on_writable,
                                                on_command_exit, on_failure};
    close_source();
    struct error err;
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_decode(&exec_spec_type, json, &err);
    json_decref(json);
    run.source = runner_exec(rig.runner, run.alloc_id, "main", spec, &(bool){true}, &err);
    if (run.source)
        run.source->events = &events;
    else
        fail_msg("%s", err.message);
}

static void exec_script(const char *script, bool tty) {
    exec_json(json_pack("{s[sss] sb}", "Cmd", "sh", "-c", script, "Tty", tty));
}

static int exit_code(void) {
    WAIT_UNTIL(run.exited);
    return run.status.code;
}

static const char *stdout_text(void) {
    return buf_text(&run.output[STREAM_STDOUT]);
}

static pid_t first_line(void) {
    WAIT_UNTIL(strchr(stdout_text(), '\n'));
    return (pid_t)strtol(stdout_text(), NULL, 10);
}

static void type(const char *text) {
    assert_int_equal(run.source->ops->write(run.source, span_of_text(text)), strlen(text));
}

static void write_all(struct span data) {
    while (data.len) {
        int writables = run.writables;
        span_take(&data, run.source->ops->write(run.source, data));
        WAIT_UNTIL(!data.len || run.writables > writables);
    }
}

static void test_both_outputs_end_and_then_the_exit_comes_though_stdin_is_open(void **state) {
    exec_script("echo out; echo err >&2; exit 3", false);
    assert_int_equal(exit_code(), 3);
    assert_int_equal(run.output_ends, 2);
    assert_string_equal(stdout_text(), "out\n");
    assert_string_equal(buf_text(&run.output[STREAM_STDERR]), "err\n");
}

static void test_bulk_input_comes_back_exactly(void **state) {
    const size_t size = 8 * MIB;
    AUTO_FREE uint8_t *data = xmalloc(size);
    uint64_t seed = 1;
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)random_below(&seed, 256);
    exec_script("cat", false);
    write_all(span_of(data, size));
    run.source->ops->end_input(run.source);
    assert_int_equal(exit_code(), 0);
    assert_int_equal(run.output[STREAM_STDOUT].len, size);
    assert_memory_equal(stdout_text(), data, size);
}

static void test_input_that_nothing_will_read_is_dropped(void **state) {
    AUTO_FREE uint8_t *data = xcalloc(MIB, 1);
    exec_script("head -c 1 >/dev/null; exec sleep 600 <&-", false);
    write_all(span_of(data, MIB));
    exec_script("stty raw -echo; echo; head -c 1 >/dev/null", true);
    first_line();
    write_all(span_of(data, MIB));
    assert_int_equal(exit_code(), 0);
}

static void on_pause_over(void *ctx) {
    assert_int_equal(run.output[STREAM_STDOUT].len, 0);
    run.source->ops->pause(run.source, false);
}

/* For longer than the source waits for a child to close the output. */
static void pause_past_the_exit(void) {
    static struct timer resume;
    run.source->ops->pause(run.source, true);
    timer_start(&resume, 2000, on_pause_over, NULL);
}

static void test_a_paused_source_loses_nothing_to_a_child_that_holds_stdout(void **state) {
    for (int tty = 0; tty <= 1; tty++) {
        exec_script("trap '' HUP; sleep 600 & head -c 7000 /dev/zero; exit 3", tty);
        pause_past_the_exit();
        assert_int_equal(exit_code(), 3);
        assert_int_equal(run.output[STREAM_STDOUT].len, 7000);
    }
}

static void test_a_flooding_child_adds_only_a_bounded_rest(void **state) {
    exec_script("trap '' HUP; yes & exit 3", false);
    pause_past_the_exit();
    assert_int_equal(exit_code(), 3);
    assert_in_range(run.output[STREAM_STDOUT].len, 1, MIB);
}

static void test_a_command_that_cannot_run_says_so_and_harms_nothing(void **state) {
    const struct {
        const char *program, *workdir, *launch_error;
        int code;
    } cases[] = {
        {"no-such", "", "no-such: command not found\n", 127},
        {"/no/such", "", "/no/such: No such file or directory\n", 127},
        {"", "", ": command not found\n", 127},
        {"./foreign", "", "./foreign: Exec format error\n", 126},
        {"/etc", "", "/etc: Permission denied\n", 126},
        {"true", "/no/such", "enter /no/such: No such file or directory\n", 126},
    };
    exec_script("head -c 20 /bin/sh >foreign; chmod +x foreign", false);
    assert_int_equal(exit_code(), 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        exec_json(json_pack("{s[s] ss}", "Cmd", cases[i].program, "Workdir", cases[i].workdir));
        assert_int_equal(exit_code(), cases[i].code);
        assert_string_equal(buf_text(&run.output[STREAM_STDERR]), cases[i].launch_error);
    }
    assert_int_equal(status_of(run.alloc_id), CLIENT_RUNNING);
}

static void test_a_signal_or_a_hang_up_sent_at_once_is_not_lost(void **state) {
    for (int i = 0; i < 10; i++) {
        exec_json(json_pack("{s[ss]}", "Cmd", "sleep", "600"));
        if (i % 2)
            run.source->ops->hang_up(run.source);
        else
            run.source->ops->signal(run.source, SIGTERM);
        assert_int_equal(exit_code(), 128 + (i % 2 ? SIGHUP : SIGTERM));
    }
}

static void test_what_ignores_the_hang_up_is_killed_in_any_process_group(void **state) {
    exec_script("trap '' HUP; set -m; " FAMILY, true);
    pid_t child = first_line();
    run.source->ops->hang_up(run.source);
    assert_int_equal(exit_code(), 128 + SIGKILL);
    WAIT_UNTIL(!is_alive(child));
}

static void test_closing_the_source_hangs_up(void **state) {
    exec_script(FAMILY, false);
    pid_t child = first_line();
    close_source();
    WAIT_UNTIL(!is_alive(child));
}

static void test_after_an_exit_only_what_left_the_session_stays(void **state) {
    exec_script("setsid sleep 600 >/dev/null 2>&1 & echo $!", false);
    pid_t daemon = first_line();
    assert_int_equal(exit_code(), 0);
    exec_script("nohup sleep 600 >/dev/null 2>&1 & echo $!", false);
    pid_t child = first_line();
    WAIT_UNTIL(!is_alive(child));
    assert_true(is_alive(daemon));
    runner_stop_alloc(rig.runner, run.alloc_id);
    WAIT_UNTIL(status_of(run.alloc_id) == CLIENT_COMPLETE);
    assert_false(is_alive(daemon));
}

static void test_the_end_of_the_task_hangs_up_its_execs(void **state) {
    exec_script(FAMILY, false);
    first_line();
    runner_destroy_alloc(rig.runner, run.alloc_id);
    WAIT_UNTIL(!runner_alloc(rig.runner, run.alloc_id));
    assert_int_equal(exit_code(), 128 + SIGHUP);
}

static void test_a_killed_supervisor_is_a_failure_and_no_exit(void **state) {
    exec_script("echo $PPID; exec sleep 600", false);
    assert_int_equal(kill(first_line(), SIGKILL), 0);
    WAIT_UNTIL(run.failed);
    assert_false(run.exited);
}

static void test_a_terminal_has_its_size_and_term_and_its_input_does_not_end(void **state) {
    exec_json(json_pack("{s[sss] sb si si ss}", "Cmd", "sh", "-c",
                        "echo $(stty size) $TERM >/dev/tty; read x; stty size", "Tty", true, "Rows",
                        37, "Columns", 113, "Term", "vt220"));
    run.source->ops->end_input(run.source);
    first_line();
    run.source->ops->resize(run.source, 10, 40);
    type("\r");
    assert_int_equal(exit_code(), 0);
    assert_string_equal(stdout_text(), "37 113 vt220\r\n\r\n10 40\r\n");
}

static void test_a_terminal_that_is_closed_and_reopened_goes_on(void **state) {
    exec_script("exec <&- >&- 2>&-; sleep 0.1; echo back >/dev/tty", true);
    assert_int_equal(exit_code(), 0);
    assert_string_equal(stdout_text(), "back\r\n");
}

static void test_no_command_is_the_tasks_shell(void **state) {
    use_task("'Env': {'SHELL': '/bin/sh'}");
    exec_json(json_object());
    type("echo $0; exit 5\n");
    assert_int_equal(exit_code(), 5);
    assert_string_equal(stdout_text(), "/bin/sh\n");
}

static void test_the_command_inherits_nothing_of_the_agents(void **state) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    setenv("AGENT_SECRET", "hunter2", true);
    AUTO_CLOSE int inheritable = dup(STDERR_FILENO);
    assert_true(inheritable >= 0);
    use_task("");
    exec_script("echo $(ls /proc/self/fd) $AGENT_SECRET $(ulimit -n)", false);
    assert_int_equal(exit_code(), 0);
    assert_string_equal(stdout_text(), "0 1 2 3 1024\n"); /* 3 is the listing */
    exec_json(json_pack("{s[ssss]}", "Cmd", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"));
    assert_int_equal(exit_code(), 0);
    assert_string_equal(stdout_text(), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

static void test_another_user_owns_its_folders_and_its_stdout(void **state) {
    if (geteuid() != 0)
        skip();
    use_task("'User': 'nobody'");
    exec_script("touch file $NOMAD_TASK_DIR/file $NOMAD_SECRETS_DIR/file $NOMAD_ALLOC_DIR/file && "
                "[ \"$(id -G)\" = \"$(id -G nobody)\" ] && id -un >/dev/stdout",
                false);
    assert_int_equal(exit_code(), 0);
    assert_string_equal(stdout_text(), "nobody\n");
}

static void test_an_exec_is_refused_without_the_right_the_task_or_its_process(void **state) {
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    struct error err;
    assert_null(runner_exec(rig.runner, run.alloc_id, "main", spec, &(bool){false}, &err));
    assert_int_equal(err.code, ERR_DENIED);
    assert_null(runner_exec(rig.runner, run.alloc_id, "absent", spec, &(bool){true}, &err));
    assert_contains(err.message, "absent");
    runner_stop_alloc(rig.runner, run.alloc_id);
    WAIT_UNTIL(status_of(run.alloc_id) == CLIENT_COMPLETE);
    assert_null(runner_exec(rig.runner, run.alloc_id, "main", spec, &(bool){true}, &err));
    assert_contains(err.message, "not running");
}

#define EXEC_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(int argc, char **argv) {
    if (is_supervisor(argc, argv))
        return supervisor_main(argc - 1, argv + 1);
    const struct CMUnitTest tests[] = {
        EXEC_TEST(test_both_outputs_end_and_then_the_exit_comes_though_stdin_is_open),
        EXEC_TEST(test_bulk_input_comes_back_exactly),
        EXEC_TEST(test_input_that_nothing_will_read_is_dropped),
        EXEC_TEST(test_a_paused_source_loses_nothing_to_a_child_that_holds_stdout),
        EXEC_TEST(test_a_flooding_child_adds_only_a_bounded_rest),
        EXEC_TEST(test_a_command_that_cannot_run_says_so_and_harms_nothing),
        EXEC_TEST(test_a_signal_or_a_hang_up_sent_at_once_is_not_lost),
        EXEC_TEST(test_what_ignores_the_hang_up_is_killed_in_any_process_group),
        EXEC_TEST(test_closing_the_source_hangs_up),
        EXEC_TEST(test_after_an_exit_only_what_left_the_session_stays),
        EXEC_TEST(test_the_end_of_the_task_hangs_up_its_execs),
        EXEC_TEST(test_a_killed_supervisor_is_a_failure_and_no_exit),
        EXEC_TEST(test_a_terminal_has_its_size_and_term_and_its_input_does_not_end),
        EXEC_TEST(test_a_terminal_that_is_closed_and_reopened_goes_on),
        EXEC_TEST(test_no_command_is_the_tasks_shell),
        EXEC_TEST(test_the_command_inherits_nothing_of_the_agents),
        EXEC_TEST(test_another_user_owns_its_folders_and_its_stdout),
        EXEC_TEST(test_an_exec_is_refused_without_the_right_the_task_or_its_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
