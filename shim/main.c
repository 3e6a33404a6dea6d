/* The program that a gateway runs in a Nomad task, once for each link to a session:
 *
 *   shim check SIZE        succeeds if this program is whole, and can run here
 *   shim serve SHELL TASK  gives stdin and stdout to the task's home, which it starts if need be
 *   shim probe             does nothing, and so shows that it is there
 *   shim start             the same, run by Nomad itself in a task that has no shell
 *
 * It serves in its private folder. SHELL is the process that Nomad started, which still has the
 * task's variables and directory. TASK is a process that lives as long as the task does, or 0 if
 * the task's end kills the shim anyway. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "home/process_tree.h"
#include "shim/home.h"
#include "shim/protocol.h"
#include "shim/rendezvous.h"
#include "shim/sources.h"

#define EXIT_LOST_RACE 75
#define TRIES 200
#define RETRY_US 5000

static int report(const struct error *err) {
    dprintf(STDOUT_FILENO, SHIM_UNFIT "%s\n", err->message);
    return EXIT_FAILURE;
}

static int run_home(int lock, pid_t shell, pid_t task) {
    struct error err;
    setsid();
    int listener = rendezvous_listen(lock, &err);
    if (listener < 0)
        return err.code == ERR_CONFLICT ? EXIT_LOST_RACE : report(&err);
    if (sources_init(shell, &err) < 0)
        return report(&err);
    shim_home_run(listener, task);
    return EXIT_SUCCESS;
}

/* This process stays as the home's parent and reaps all that the home leaves, so that nothing falls
 * to the task's PID 1, which may never reap. Returns the home's wait status. */
static int guard(pid_t home) {
    int status = 0;
    for (pid_t ended = 0; ended != home && (ended >= 0 || errno == EINTR);)
        ended = wait(&status);
    if (WIFSIGNALED(status))
        while (descendants_signal(EVERY_SESSION, SIGKILL))
            usleep(KILL_AGAIN_MS * 1000);
    while (wait(NULL) >= 0 || errno == EINTR) {
    }
    return status;
}

static int serve(pid_t shell, pid_t task) {
    struct error err;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    volunteer_for_oom_killer();
    AUTO_CLOSE int lock = rendezvous_open_lock(task, &err);
    /* A home may be just starting or just leaving. */
    for (int try = 0; lock >= 0 && try < TRIES; try++, usleep(RETRY_US)) {
        if (rendezvous_hand_over(lock, &err) == 0)
            return EXIT_SUCCESS;
        if (err.code == ERR_UNAVAILABLE)
            continue;
        if (err.code != ERR_NOT_FOUND)
            break;
        pid_t home = fork();
        if (home == 0)
            return run_home(lock, shell, task);
        if (home < 0) {
            error_errno(&err, "start the shim's home");
            break;
        }
        int status = guard(home);
        if (!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_LOST_RACE)
            return status ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    return report(&err);
}

/* This process stands in for the shell, and so keeps the task's directory. */
static int start(void) {
    struct error err;
    pid_t server = fork();
    if (server == 0 && rendezvous_enter_folder(&err) == 0)
        return serve(getppid(), 0);
    if (server < 0)
        error_errno(&err, "start the shim");
    if (server <= 0)
        return report(&err);
    return TEMP_FAILURE_RETRY(waitpid(server, NULL, 0)) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    int64_t size, shell, task;
    struct stat self;
    if (argc == 3 && text_equal(argv[1], "check") && text_to_int(argv[2], 1, INT64_MAX, &size))
        return stat(argv[0], &self) == 0 && self.st_size == size ? EXIT_SUCCESS : EXIT_FAILURE;
    if (argc == 2 && text_equal(argv[1], "probe"))
        return EXIT_SUCCESS;
    if (argc == 2 && text_equal(argv[1], "start"))
        return start();
    if (argc == 4 && text_equal(argv[1], "serve") && text_to_int(argv[2], 1, INT32_MAX, &shell) &&
        text_to_int(argv[3], 0, INT32_MAX, &task))
        return serve((pid_t)shell, (pid_t)task);
    dprintf(STDERR_FILENO, "This is the shim of orch " ORCH_VERSION ". A gateway runs it.\n");
    return EXIT_FAILURE;
}
