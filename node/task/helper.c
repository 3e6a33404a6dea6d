#include "node/task/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "home/process_tree.h"

/* By descriptor, because a path beneath the data directory may not fit in an address. */
struct sockaddr_un helper_address(int directory) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" HELPER_SOCKET,
             directory);
    return address;
}

int helper_listen(int directory, int type) {
    int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = helper_address(directory);
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0))
        fd_close(&fd);
    return fd;
}

int helper_spawn(const char *program, const char *name, struct helper_files files,
                 struct error *err) {
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (files.directory >= 0)
        posix_spawn_file_actions_addfchdir_np(&actions, files.directory);
    posix_spawn_file_actions_adddup2(&actions, files.input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, files.output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, files.listener < 0 ? STDERR_FILENO : files.listener,
                                     HELPER_LISTENER_FD);
    posix_spawn_file_actions_addclosefrom_np(&actions, HELPER_LISTENER_FD + 1);

    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    pid_t pid;
    char *argv[] = {"orch", (char *)name, NULL};
    if ((errno = posix_spawn(&pid, program, &actions, &attributes, argv, environ)))
        return error_errno(err, "start \"orch %s\"", name);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return 0;
}

struct search {
    struct stat directory;
    const char *pattern; /* in /proc/PID/stat, which is "pid (name) state ..." */
    int signal;
};

static bool signal_if_wanted(void *ctx, pid_t pid) {
    const struct search *search = ctx;
    /* Opened first, so that a reused ID cannot get the signal. */
    AUTO_CLOSE int handle = pidfd_open(pid, 0);
    AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid);
    AUTO_FREE char *cwd = xasprintf("/proc/%d/cwd", pid);
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    struct stat place;
    return handle >= 0 && file_read(path, 4 * KIB, &text, &ignored) == 0 &&
           strstr(buf_text(&text), search->pattern) && stat(cwd, &place) == 0 &&
           place.st_dev == search->directory.st_dev && place.st_ino == search->directory.st_ino &&
           pidfd_send_signal(handle, search->signal, NULL, 0) == 0;
}

void helper_signal(int directory, const char *name, int number) {
    AUTO_FREE char *pattern = xasprintf(" (%s) %s", name, number == SIGCONT ? "T " : "");
    struct search search = {.pattern = pattern, .signal = number};
    if (fstat(directory, &search.directory) == 0)
        processes_for_each(EVERY_SESSION, signal_if_wanted, &search);
}
