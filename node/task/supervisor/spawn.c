#include "node/task/supervisor/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "copy/copy.h"
#include "node/task/container/privileges.h"

enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127
};

/* By system call: libc refuses to touch its own two signals, which posix_spawn leaves ignored. */
static void reset_signals(void) {
    static const uint64_t default_action[4];
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The agent raises its own, but a program that calls select breaks on a higher one. */
static void lower_descriptor_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MIN(limit.rlim_cur, FD_SETSIZE);
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Only the owner of a pipe or a terminal can open it again, as writing to /dev/stdout does. */
static bool is_private(int fd) {
    struct stat status;
    return isatty(fd) || (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode));
}

static int take_stdio(const int stdio[STDIO_COUNT], const struct user *user, struct error *err) {
    for (int fd = 0; fd < STDIO_COUNT; fd++) {
        if (dup2(stdio[fd], fd) < 0)
            return error_errno(err, "set up descriptor %d", fd);
        if (user->is_named && is_private(fd) && fchown(fd, user->uid, (gid_t)-1) < 0)
            return error_errno(err, "hand over descriptor %d", fd);
    }
    return 0;
}

/* Now, and not only with the program's start: a folder could be named through /proc/self/fd. */
static int close_the_rest(int *complaints, struct error *err) {
    if (*complaints != STDIO_COUNT && dup2(*complaints, STDIO_COUNT) < 0)
        return error_errno(err, "set up descriptor %d", STDIO_COUNT);
    *complaints = STDIO_COUNT;
    if (fcntl(*complaints, F_SETFD, FD_CLOEXEC) < 0 || close_range(STDIO_COUNT + 1, ~0U, 0) < 0)
        return error_errno(err, "close the agent's descriptors");
    return 0;
}

/* The one that was handed over is the host's, whose mode user 0 could change through it. */
static int reopen_null_input(struct error *err) {
    if (is_private(STDIN_FILENO))
        return 0;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR);
    return dup2(nothing, STDIN_FILENO) < 0 ? error_errno(err, "open /dev/null") : 0;
}

static void set_variables(const struct string_map *variables) {
    for (size_t i = 0; i < variables->count; i++)
        setenv(variables->pairs[i].key, variables->pairs[i].value, true);
}

static void set_environment(const struct task_context *task, const struct exec_spec *spec) {
    clearenv();
    setenv("HOME", task->user.home, true);
    if (*task->user.name) {
        setenv("USER", task->user.name, true);
        setenv("LOGNAME", task->user.name, true);
    }
    set_variables(&task->launch->env);
    if (spec->tty)
        setenv("TERM", *spec->term ? spec->term : "xterm", true);
    set_variables(&spec->env);
}

static int enter(const char *directory, struct error *err) {
    AUTO_FREE char *name = text_printable(directory);
    return *directory && chdir(directory) < 0 ? error_errno(err, "enter %s", name) : 0;
}

/* `task` is this process's own copy. Afterwards it has all the task's confinement. */
static int prepare(struct task_context *task, const struct exec_spec *spec,
                   const int stdio[STDIO_COUNT], int *complaints, struct error *err) {
    setsid();
    if (*spec->user && user_find(spec->user, &task->user, err) < 0)
        return -1;
    if (take_stdio(stdio, &task->user, err) < 0)
        return -1;
    if (spec->tty && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return error_errno(err, "take the terminal");
    if (task->container &&
        (container_enter(task->container, err) < 0 || reopen_null_input(err) < 0))
        return -1;
    /* On the host, the way to the task's folder is closed to any user but the task's. */
    bool enters_first = *spec->user && !task->container;
    const char *directory = task->launch->directory;
    if (close_the_rest(complaints, err) < 0 || (enters_first && enter(directory, err) < 0) ||
        (task->container ? privileges_drop : user_become)(&task->user, err) < 0 ||
        (!enters_first && enter(directory, err) < 0) || enter(spec->workdir, err) < 0)
        return -1;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* after the change of user, which clears it */
    lower_descriptor_limit();
    set_environment(task, spec);
    reset_signals();
    return 0;
}

static char *task_shell(void) {
    char *chosen = getenv("SHELL");
    if (chosen && *chosen)
        return chosen;
    return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
}

/* Returns why it could not. Not execvp, which feeds a program for another machine to the shell, and
 * blames permissions for a missing one if a folder of PATH is closed to the user. */
static int execute(char **argv) {
    if (strchr(argv[0], '/')) {
        execv(argv[0], argv);
        return errno;
    }
    int cause = ENOENT;
    const char *path = getenv("PATH");
    AUTO_FREE char *folders = xstrdup(path ? path : _PATH_DEFPATH);
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *program = xasprintf("%s/%s", *folder ? folder : ".", argv[0]);
        struct stat status;
        if (stat(program, &status) < 0 || S_ISDIR(status.st_mode))
            continue;
        execv(program, argv);
        cause = errno;
        if (cause != EACCES)
            break;
    }
    return cause;
}

static noreturn void run(const struct exec_spec *spec, int complaints) {
    char *shell[] = {task_shell(), NULL};
    char **argv = spec->command.count ? spec->command.items : shell;
    int cause = execute(argv);
    bool missing = cause == ENOENT || cause == ENOTDIR;
    AUTO_FREE char *name = text_printable(argv[0]);
    dprintf(complaints, "%.256s: %s\n", name,
            missing && !strchr(name, '/') ? "command not found" : strerror(cause));
    _exit(missing ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE);
}

static void complain(void *ctx, const char *why) {
    dprintf(STDERR_FILENO, "%s\n", why);
}

/* No program is run, so this stays a copy of the supervisor: it takes no code from the task's root,
 * and the task may not look into it. */
static noreturn void run_copy(struct task_context *task, const struct exec_spec *spec,
                              const int stdio[STDIO_COUNT], int complaints) {
    static const struct copy_events events = {.on_skipped = complain};
    struct error err;
    prctl(PR_SET_DUMPABLE, 0);
    int result = -1;
    if (copy_load(&err) == 0 && prepare(task, spec, stdio, &complaints, &err) == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* a change of user resets it */
        bool is_upload = spec->kind == EXEC_UPLOAD;
        int fd = is_upload ? STDIN_FILENO : STDOUT_FILENO;
        fcntl(fd, F_SETPIPE_SZ, COPY_PIPE_BYTES);
        result = is_upload ? copy_unpack(fd, spec->target, NULL, &events, &err)
                           : copy_pack(spec->target, fd, &events, &err);
    }
    if (result < 0)
        dprintf(complaints, "%s\n", err.message);
    _exit(result == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

pid_t spawn(const struct task_context *task, const struct exec_spec *spec,
            const int stdio[STDIO_COUNT], int complaints) {
    /* A signal sent to the child at once must wait until the supervisor's handlers are gone. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = task->container ? container_fork(task->container) : fork();
    if (pid != 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        return pid;
    }
    struct error err;
    struct task_context own = *task;
    if (spec->kind == EXEC_UPLOAD || spec->kind == EXEC_DOWNLOAD)
        run_copy(&own, spec, stdio, complaints);
    if (prepare(&own, spec, stdio, &complaints, &err) == 0)
        run(spec, complaints);
    dprintf(complaints, "%s\n", err.message);
    _exit(EXIT_NOT_RUNNABLE);
}
