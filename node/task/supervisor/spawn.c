#include "node/task/supervisor/spawn.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "copy/copy.h"
#include "home/spawn.h"
#include "node/task/container/container.h"
#include "node/task/toolbox.h"

/* Only the owner of a pipe or a terminal can open it again, as writing to /dev/stdout does. */
static bool is_pipe_or_terminal(int fd) {
    struct stat status;
    return isatty(fd) || (fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode));
}

static int chown_stdio(const struct user *user, struct error *err) {
    for (int fd = 0; fd < STDIO_COUNT; fd++)
        if (user->is_named && is_pipe_or_terminal(fd) && fchown(fd, user->uid, (gid_t)-1) < 0)
            return error_errno(err, "hand over descriptor %d", fd);
    return 0;
}

/* The /dev/null that was passed in is the host's, and user 0 could change its mode. */
static int reopen_null_input(struct error *err) {
    if (is_pipe_or_terminal(STDIN_FILENO))
        return 0;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR);
    return dup2(nothing, STDIN_FILENO) < 0 ? error_errno(err, "open /dev/null") : 0;
}

static void set_task_environment(const struct task_context *task) {
    clearenv();
    setenv("HOME", task->user.home, true);
    if (*task->user.name) {
        setenv("USER", task->user.name, true);
        setenv("LOGNAME", task->user.name, true);
    }
    spawn_set_variables(&task->launch->env);
}

/* Gives this process all the task's confinement. `task` is the child's own copy. */
static int prepare(struct task_context *task, const struct exec_spec *spec,
                   const int stdio[STDIO_COUNT], int *error_fd, struct error *err) {

    if (*spec->user && user_find(spec->user, &task->user, err) < 0)
        return -1;
    if (spawn_set_stdio(stdio, spec->tty, err) < 0 || chown_stdio(&task->user, err) < 0)
        return -1;
    if (task->container &&
        (container_enter(task->container, err) < 0 || reopen_null_input(err) < 0))
        return -1;
    /* On the host, the way to the task's folder is closed to any user but the task's. */
    bool enters_first = *spec->user && !task->container;
    const char *directory = task->launch->directory;
    if (spawn_close_other_fds(error_fd, err) < 0 ||
        (enters_first && spawn_chdir(directory, err) < 0) ||
        (task->container ? privileges_drop : user_become)(&task->user, err) < 0 ||
        (!enters_first && spawn_chdir(directory, err) < 0) || spawn_chdir(spec->workdir, err) < 0)
        return -1;
    set_task_environment(task);
    spawn_reset(spec);
    return 0;
}

/* No program is run, so this stays a copy of the supervisor: it takes no code from the task's root,
 * and the task may not look into it. */
static noreturn void run_copy(struct task_context *task, const struct exec_spec *spec,
                              const int stdio[STDIO_COUNT], int error_fd) {
    struct error err;
    prctl(PR_SET_DUMPABLE, 0);
    if ((spec->kind == EXEC_SFTP || copy_load(&err) == 0) &&
        prepare(task, spec, stdio, &error_fd, &err) == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* a change of user resets it */
        fcntl(spec->kind == EXEC_UPLOAD ? STDIN_FILENO : STDOUT_FILENO, F_SETPIPE_SZ,
              COPY_PIPE_BYTES);
        spawn_copy(spec, error_fd);
    }
    dprintf(error_fd, "%s\n", err.message);
    _exit(EXIT_FAILURE);
}

/* It runs a copy: through /proc/self/exe, the task's user 0 could write to the host's own file. The
 * copy is made in the task, whose memory it counts against. */
static noreturn void run_toolbox(struct task_context *task, const struct exec_spec *spec,
                                 const int stdio[STDIO_COUNT], int error_fd) {
    struct error err;
    struct buf program = {0};
    int busybox;
    if (toolbox_read(spec->target, &program, &err) == 0 &&
        prepare(task, spec, stdio, &error_fd, &err) == 0 &&
        (busybox = toolbox_seal(buf_span(&program), &err)) >= 0)
        spawn_toolbox(spec, busybox, error_fd);
    dprintf(error_fd, "%s\n", err.message);
    _exit(EXIT_NOT_RUNNABLE);
}

static pid_t fork_in_container(void *container) {
    return container_fork(container);
}

pid_t task_spawn(const struct task_context *task, const struct exec_spec *spec,
                 const int stdio[STDIO_COUNT], int error_fd) {
    pid_t pid = spawn_fork(task->container ? fork_in_container : NULL, task->container);
    if (pid != 0)
        return pid;
    struct error err;
    struct task_context own = *task;
    if (spec->kind == EXEC_TOOLBOX)
        run_toolbox(&own, spec, stdio, error_fd);
    if (spec->kind != EXEC_COMMAND)
        run_copy(&own, spec, stdio, error_fd);
    if (prepare(&own, spec, stdio, &error_fd, &err) == 0)
        spawn_exec(spec, error_fd);
    dprintf(error_fd, "%s\n", err.message);
    _exit(EXIT_NOT_RUNNABLE);
}
