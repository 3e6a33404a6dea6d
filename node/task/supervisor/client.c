#include "node/task/supervisor/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "home/process_tree.h"

#define MAX_ERROR_BYTES (4 * KIB)
#define EXIT_FILE_BYTES 16
#define CLEAN_UP_TIMEOUT_MS 10000
#define LAUNCH_TIMEOUT_MS 90000 /* longer than runc may take */
#define LAUNCH_POLL_MS 2000

static int control_socket(void) {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* By descriptor, because a path beneath the data directory may not fit in an address. */
static struct sockaddr_un control_address(int directory) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SUPERVISOR_SOCKET,
             directory);
    return address;
}

/* A task can run /proc/self/exe, and as user 0 could change the file's mode through it. */
static int open_read_only_self(void) {
    int fd = open_tree(AT_FDCWD, "/proc/self/exe", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (fd >= 0 && mount_setattr(fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0)
        fd_close(&fd);
    return fd;
}

static int run_supervisor(bool is_isolated, int directory, int request_file, int error_fd,
                          int listener, struct error *err) {
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addfchdir_np(&files, directory);
    posix_spawn_file_actions_adddup2(&files, request_file, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, error_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, listener, SUPERVISOR_LISTENER_FD);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, SUPERVISOR_LISTENER_FD + 1);

    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    pid_t pid;
    char *argv[] = {"orch", "supervise", NULL};
    AUTO_CLOSE int program = is_isolated ? open_read_only_self() : -1;
    if (is_isolated && program < 0)
        return error_errno(err, "bind the supervisor's program");
    AUTO_FREE char *bound = xasprintf("/proc/%d/fd/%d", getpid(), program);
    errno = posix_spawn(&pid, is_isolated ? bound : "/proc/self/exe", &files, &attributes, argv,
                        environ);
    if (errno)
        return error_errno(err, "start the task's supervisor");
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return 0;
}

struct search {
    struct stat directory;
    int signal;
};

/* A supervisor and its guard are known by their names and their working directory. */
static bool signal_if_supervisor(void *ctx, pid_t pid) {
    const struct search *search = ctx;
    AUTO_CLOSE int handle =
        pidfd_open(pid, 0); /* opened first, so that a reused ID cannot get the signal */
    AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid);
    AUTO_FREE char *cwd = xasprintf("/proc/%d/cwd", pid);
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    if (handle < 0 || file_read(path, 4 * KIB, &text, &ignored) < 0)
        return false;
    const char *line = buf_text(&text); /* "pid (name) state ..." */
    bool is_wanted = search->signal == SIGCONT ? strstr(line, " (" SUPERVISOR_NAME ") T ") ||
                                                     strstr(line, " (" GUARD_NAME ") T ")
                                               : strstr(line, " (" SUPERVISOR_NAME ") ") != NULL;
    struct stat place;
    return is_wanted && stat(cwd, &place) == 0 && place.st_dev == search->directory.st_dev &&
           place.st_ino == search->directory.st_ino &&
           pidfd_send_signal(handle, search->signal, NULL, 0) == 0;
}

static void signal_supervisor(int directory, int number) {
    struct search search = {.signal = number};
    if (fstat(directory, &search.directory) == 0)
        processes_for_each(EVERY_SESSION, signal_if_supervisor, &search);
}

void supervisor_continue(int directory) {
    signal_supervisor(directory, SIGCONT);
}

void supervisor_kill(int directory) {
    signal_supervisor(directory, SIGKILL);
}

/* The pipe closes when the task's program runs, or after the one line that says why not. */
static int read_launch_error(int directory, int error_fd, struct buf *line, struct error *err) {
    for (int waited_ms = 0; waited_ms < LAUNCH_TIMEOUT_MS; waited_ms += LAUNCH_POLL_MS) {
        struct pollfd closed = {.fd = error_fd};
        if (TEMP_FAILURE_RETRY(poll(&closed, 1, LAUNCH_POLL_MS)) > 0)
            return fd_read_all(error_fd, MAX_ERROR_BYTES, line, err);
        supervisor_continue(directory);
    }
    supervisor_kill(directory);
    return error_set(err, ERR_FAILED, "the task's supervisor did not start it within %d s",
                     LAUNCH_TIMEOUT_MS / 1000);
}

/* Waits for the supervisor to end, so that its folder is not removed while it still takes down a
 * container. */
static void wait_for_end(int directory) {
    struct error err;
    AUTO_CLOSE int connection =
        supervisor_call(directory, (struct message){.kind = MESSAGE_WATCH}, NULL, &err);
    if (connection >= 0)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = connection}, 1, CLEAN_UP_TIMEOUT_MS));
}

/* A task that ended with no room for its status would count as failed, and run again. */
static int reserve_exit_file(int directory, struct error *err) {
    AUTO_CLOSE int fd =
        openat(directory, SUPERVISOR_EXIT_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 ||
        (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, EXIT_FILE_BYTES) < 0 && errno != EOPNOTSUPP))
        return error_errno(err, "reserve room for the task's exit status");
    return 0;
}

int supervisor_launch(int directory, const struct task_launch *launch, struct error *err) {
    if (reserve_exit_file(directory, err) < 0)
        return -1;
    AUTO_CLOSE int request_file = request_file_write(&task_launch_type, launch, err);
    if (request_file < 0)
        return -1;
    /* Listening first means that a supervisor can be reached for all its life. */
    AUTO_CLOSE int listener = control_socket();
    struct sockaddr_un address = control_address(directory);
    int ends[2];
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "set up the task's supervisor");

    AUTO_CLOSE int error_fd = ends[0];
    int result = run_supervisor(launch->isolation, directory, request_file, ends[1], listener, err);
    close(ends[1]);
    AUTO_BUF struct buf launch_error = {0};
    if (result < 0 || read_launch_error(directory, error_fd, &launch_error, err) < 0)
        return -1;
    const char *line = buf_text(&launch_error);
    if (!*line)
        return 0;
    fd_close(&listener);
    wait_for_end(directory);
    return error_set(err, ERR_INVALID, "%.*s", (int)strcspn(line, "\n"), line);
}

int supervisor_call(int directory, struct message message, const struct exec_fds *fds,
                    struct error *err) {
    int fd = control_socket();
    struct sockaddr_un address = control_address(directory);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        message_send(fd, message, fds))
        return fd;
    if (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE || errno == ENOENT)
        error_set(err, ERR_NOT_FOUND, "the task is not running");
    else if (errno == EAGAIN) /* its queue of connections is full */
        error_set(err, ERR_UNAVAILABLE, "the task's supervisor does not answer");
    else
        error_errno(err, "reach the task's supervisor");
    fd_close(&fd);
    return -1;
}

int supervisor_saved_exit(int directory, struct exit_status *status, struct error *err) {
    AUTO_CLOSE int fd = openat(directory, SUPERVISOR_EXIT_FILE, O_RDONLY | O_CLOEXEC);
    AUTO_BUF struct buf text = {0};
    int64_t wait_status;
    if (fd < 0 || fd_read_all(fd, KIB, &text, err) < 0 ||
        !text_to_int(buf_text(&text), 0, UINT16_MAX | WAIT_OUT_OF_MEMORY, &wait_status))
        return error_set(err, ERR_FAILED,
                         "the task's supervisor was killed, or the machine was restarted");
    *status = exit_status_of((int)wait_status);
    return 0;
}
