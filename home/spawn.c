#include "home/spawn.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "copy/copy.h"
#include "copy/sftp_server.h"

pid_t spawn_fork(pid_t (*fork_with)(void *ctx), void *ctx) {
    /* A signal sent to the child at once must wait until the parent's handlers are gone. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork_with ? fork_with(ctx) : fork();
    if (pid == 0)
        setsid();
    else
        sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

int spawn_set_stdio(const int stdio[STDIO_COUNT], bool tty, struct error *err) {
    for (int fd = 0; fd < STDIO_COUNT; fd++)
        if (dup2(stdio[fd], fd) < 0)
            return error_errno(err, "set up descriptor %d", fd);
    if (tty && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return error_errno(err, "take the terminal");
    return 0;
}

/* By system call: libc refuses to touch its own two signals, which posix_spawn leaves ignored. */
static void reset_signals(void) {
    static const uint64_t default_action[4];
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The agent raises its own limit, but a program that calls select breaks above FD_SETSIZE. */
static void lower_descriptor_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MIN(limit.rlim_cur, FD_SETSIZE);
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* close_range needs Linux 5.9, and older seccomp profiles of Docker refuse it. */
static int close_fds_from(int first) {
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return 0;
    DIR *open_fds = opendir("/proc/self/fd");
    if (!open_fds)
        return -1;
    for (const struct dirent *entry; (entry = readdir(open_fds));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= first && fd != dirfd(open_fds))
            close(fd);
    }
    return closedir(open_fds);
}

/* Close-on-exec is too late: the working directory could be named through /proc/self/fd. */
int spawn_close_other_fds(int *error_fd, struct error *err) {
    if (*error_fd != STDIO_COUNT && dup2(*error_fd, STDIO_COUNT) < 0)
        return error_errno(err, "set up descriptor %d", STDIO_COUNT);
    *error_fd = STDIO_COUNT;
    if (fcntl(*error_fd, F_SETFD, FD_CLOEXEC) < 0 || close_fds_from(STDIO_COUNT + 1) < 0)
        return error_errno(err, "close the agent's descriptors");
    return 0;
}

void spawn_set_variables(const struct string_map *variables) {
    for (size_t i = 0; i < variables->count; i++)
        setenv(variables->pairs[i].key, variables->pairs[i].value, true);
}

int spawn_chdir(const char *directory, struct error *err) {
    AUTO_FREE char *name = text_printable(directory);
    return *directory && chdir(directory) < 0 ? error_errno(err, "enter %s", name) : 0;
}

static char *default_shell(void) {
    char *chosen = getenv("SHELL");
    if (chosen && *chosen)
        return chosen;
    return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
}

/* Returns the errno of the failure. Not execvp, which feeds a program for another machine to the
 * shell, and blames permissions for a missing one if a folder of PATH is closed to the user. */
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

noreturn void spawn_exec(const struct exec_spec *spec, int error_fd) {
    char *shell[] = {default_shell(), NULL};
    char **argv = spec->command.count ? spec->command.items : shell;
    int cause = execute(argv);
    bool missing = cause == ENOENT || cause == ENOTDIR;
    AUTO_FREE char *name = text_printable(argv[0]);
    bool lacks_shell = missing && spec->command.count <= 1 && exec_spec_asks_for_shell(spec);
    dprintf(error_fd, "%.256s: %s%s\n", name,
            missing && !strchr(name, '/') ? "command not found" : strerror(cause),
            lacks_shell ? "; orch alloc exec -toolbox brings a shell" : "");
    _exit(missing ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE);
}

/* The shell looks for an applet first, and then in PATH. It reads no word of the command as code.
 */
noreturn void spawn_toolbox(const struct exec_spec *spec, int busybox, int error_fd) {
    struct strings argv = {0};
    strings_add(&argv, "sh");
    if (spec->command.count) {
        strings_add(&argv, "-c");
        strings_add(&argv, "exec \"$@\"");
        strings_add(&argv, "toolbox");
    }
    VEC_EACH (char, word, &spec->command)
        strings_add(&argv, word);
    fexecve(busybox, argv.items, environ);
    dprintf(error_fd, "run the toolbox: %s\n", strerror(errno));
    _exit(EXIT_NOT_RUNNABLE);
}

static void on_skipped(void *ctx, const char *why) {
    dprintf(STDERR_FILENO, "%s\n", why);
}

static bool reads_sparse(void *ctx) {
    return true;
}

noreturn void spawn_copy(const struct exec_spec *spec, int error_fd) {
    const struct copy_events events = {on_skipped,
                                       .reads_sparse = spec->is_sparse ? reads_sparse : NULL};
    if (spec->kind == EXEC_UPLOAD && spec->is_sparse)
        dprintf(STDOUT_FILENO, SPARSE_YES);
    struct error err;
    int result =
        spec->kind == EXEC_SFTP ? sftp_serve(STDIN_FILENO, STDOUT_FILENO, &err)
        : spec->kind == EXEC_UPLOAD
            ? copy_unpack(STDIN_FILENO, spec->target, NULL, spec->keeps_modes, &events, &err)
            : copy_pack(spec->target, STDOUT_FILENO, &events, &err);
    if (result < 0)
        dprintf(error_fd, "%s\n", err.message);
    _exit(result == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool has_locale(void) {
    for (const char *const *name = locale_variables; *name; name++)
        if (*(getenv(*name) ?: ""))
            return true;
    return false;
}

void spawn_reset(const struct exec_spec *spec) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    lower_descriptor_limit();
    if (spec->tty)
        setenv("TERM", *spec->term ? spec->term : "xterm", true);
    spawn_set_variables(&spec->env);
    if (spec->tty && !has_locale())
        setenv("LANG", TERMINAL_LOCALE, true);
    reset_signals();
}
