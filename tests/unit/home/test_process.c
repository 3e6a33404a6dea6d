/* A command run with nothing but home/. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "home/process_io.h"
#include "home/process_tree.h"
#include "home/spawn.h"

static struct {
    struct process_io io;
    struct process_session session;
    struct signal_watch children;
    struct buf output;
    int wait_status;
} command;

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    buf_append(&command.output, data);
    if (!command.session.is_hung_up)
        process_session_hang_up(&command.session);
}

static void on_output_end(void *ctx, enum stream_id stream) {
}

static void on_empty(void *ctx) {
}

static void on_drained(struct source *source) {
    loop_stop();
}

static void on_child(void *ctx, int number) {
    if (waitpid(command.session.leader, &command.wait_status, WNOHANG) <= 0)
        return;
    process_session_reaped(&command.session);
    process_io_drain(&command.io);
}

static void test_command_on_a_terminal_gives_its_output_and_ends_when_hung_up(void **state) {
    static const struct source_events source_events = {on_output, .on_output_end = on_output_end};
    static const struct process_io_events io_events = {.on_drained = on_drained};
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    strings_add(&spec->command, "sh");
    strings_add(&spec->command, "-c");
    strings_add(&spec->command, "test -t 0 && printf $TERM; exec sleep 60");
    spec->tty = true;
    command.io = (struct process_io){.source.events = &source_events, .events = &io_events};
    signal_watch_start(&command.children, SIGCHLD, on_child, NULL);
    int stdio[STDIO_COUNT];
    struct error err;
    assert_int_equal(process_io_open(&command.io, spec, -1, stdio, &err), 0);
    pid_t pid = spawn_fork(NULL, NULL);
    if (pid == 0) {
        if (spawn_set_stdio(stdio, true, &err) < 0)
            _exit(EXIT_NOT_RUNNABLE);
        spawn_reset(spec);
        spawn_exec(spec, STDERR_FILENO);
    }
    for (int i = 0; i < STDIO_COUNT; i++)
        close(stdio[i]);
    command.session = (struct process_session){pid, .on_empty = on_empty};
    process_io_start(&command.io);
    loop_run();

    assert_string_equal(buf_text(&command.output), "xterm");
    assert_true(WIFSIGNALED(command.wait_status));
    assert_int_equal(WTERMSIG(command.wait_status), SIGHUP);
    process_session_deinit(&command.session);
    signal_watch_stop(&command.children);
    buf_clear(&command.output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_command_on_a_terminal_gives_its_output_and_ends_when_hung_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
