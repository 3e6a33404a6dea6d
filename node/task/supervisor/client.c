#include "node/task/supervisor/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define MAX_ERROR_BYTES (4 * KIB)
#define EXIT_FILE_BYTES 16
#define CLEAN_UP_TIMEOUT_MS 10000
#define LAUNCH_TIMEOUT_MS 90000 /* longer than runc may take */
#define LAUNCH_POLL_MS 2000

/* A task can run /proc/self/exe, and as user 0 could change the file's mode through it. */
static int open_read_only_self(void) {
    int fd = open_tree(AT_FDCWD, "/proc/self/exe", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (fd >= 0 && mount_setattr(fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0)
        fd_close(&fd);
    return fd;
}

static int run_supervisor(bool is_isolated, struct helper_files files, struct error *err) {
    AUTO_CLOSE int program = is_isolated ? open_read_only_self() : -1;
    if (is_isolated && program < 0)
        return error_errno(err, "bind the supervisor's program");
    AUTO_FREE char *bound = xasprintf("/proc/%d/fd/%d", getpid(), program);
    return helper_spawn(is_isolated ? bound : "/proc/self/exe", SUPERVISOR_NAME, files, err);
}

void supervisor_continue(int directory) {
    helper_signal(directory, SUPERVISOR_NAME, SIGCONT);
    helper_signal(directory, GUARD_NAME, SIGCONT);
}

void supervisor_kill(int directory) {
    helper_signal(directory, SUPERVISOR_NAME, SIGKILL);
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
    AUTO_CLOSE int listener = helper_listen(directory, SOCK_SEQPACKET);
    int ends[2];
    if (listener < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "set up the task's supervisor");

    AUTO_CLOSE int error_fd = ends[0];
    int result = run_supervisor(
        launch->isolation, (struct helper_files){directory, listener, request_file, ends[1]}, err);
    close(ends[1]);
    AUTO_BUF struct buf launch_error = {0};
    if (result < 0 || read_launch_error(directory, error_fd, &launch_error, err) < 0)
        return -1;
    const char *line = buf_text(&launch_error);
    if (!*line)
        return 0;
    fd_close(&listener);
    wait_for_end(directory);
    const char *transient = text_after(line, LAUNCH_RETRY_PREFIX);
    const char *cause = transient ?: line;
    return error_set(err, transient ? ERR_UNAVAILABLE : ERR_INVALID, "%.*s",
                     (int)strcspn(cause, "\n"), cause);
}

int supervisor_call(int directory, struct message message, const struct exec_fds *fds,
                    struct error *err) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = helper_address(directory);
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
