#include "node/task/supervisor/guard.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "home/process_tree.h"
#include "node/task/supervisor/protocol.h"

/* Returns whether any child is left. */
static bool reap_children(void) {
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid == 0;
}

/* A kill by name, command line or process group that is meant for supervisors must miss guards. */
static void set_apart(char *title) {
    setsid();
    signal(SIGTERM, SIG_IGN);
    prctl(PR_SET_NAME, GUARD_NAME);
    strncpy(title, GUARD_NAME, strlen(title));
}

/* Keeps the listener open, so the agent does not restart the task while any process is left. */
static noreturn void guard(pid_t supervisor) {
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    TEMP_FAILURE_RETRY(waitpid(supervisor, NULL, 0));
    while (reap_children()) {
        descendants_signal(EVERY_SESSION, SIGKILL);
        poll(NULL, 0, KILL_AGAIN_MS);
    }
    _exit(EXIT_SUCCESS);
}

int guard_start(char *title, struct error *err) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    pid_t supervisor = fork();
    if (supervisor > 0) {
        set_apart(title);
        guard(supervisor);
    }
    return supervisor < 0 ? error_errno(err, "start a process") : 0;
}
