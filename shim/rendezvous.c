#include "shim/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "shim/protocol.h"

#define ANSWER_TIMEOUT_MS 5000

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(2 * sizeof(int))];
};

int rendezvous_enter_folder(struct error *err) {
    struct stat info;
    AUTO_FREE char *path = xasprintf("%s/" SHIM_FOLDER, getenv("NOMAD_TASK_DIR") ?: "/local");
    mkdir(path, 0700);
    AUTO_CLOSE int folder = open(path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || fstat(folder, &info) < 0 || fchdir(folder) < 0)
        return error_errno(err, "enter %s", path);
    if (info.st_uid != geteuid() || info.st_mode & 077)
        return error_set(err, ERR_FAILED, "%s is not the task's user's alone", path);
    return 0;
}

int rendezvous_open_lock(pid_t task, struct error *err) {
    AUTO_FREE char *name = xasprintf(SHIM_LOCK_PREFIX "%d", task);
    int lock = open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return lock < 0 ? error_errno(err, "open the shim's lock") : lock;
}

static bool is_trusted(int connection) {
    struct ucred peer;
    socklen_t len = sizeof(peer);
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 &&
           (peer.uid == geteuid() || peer.uid == 0);
}

static bool send_stdio(int connection) {
    union rights rights = {.header = {CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), (int[]){STDIN_FILENO, STDOUT_FILENO}, 2 * sizeof(int));
    struct msghdr packet = {.msg_iov = &(struct iovec){"", 1},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof(rights)};
    return sendmsg(connection, &packet, MSG_NOSIGNAL) > 0;
}

static bool read_byte(int connection, int timeout_ms) {
    char byte;
    errno = ETIMEDOUT;
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){connection, POLLIN, 0}, 1, timeout_ms)) > 0 &&
           (errno = ECONNRESET, read(connection, &byte, 1) > 0);
}

int rendezvous_hand_over(int lock, struct error *err) {
    struct flock holder = {.l_type = F_WRLCK};
    if (fcntl(lock, F_GETLK, &holder) < 0)
        return error_set(err, ERR_FAILED, "test the shim's lock: %s", strerror(errno));
    if (holder.l_type == F_UNLCK)
        return error_set(err, ERR_NOT_FOUND, "the shim's home does not stay");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/%d/fd/%d", holder.l_pid,
             SHIM_SOCKET_FD);
    AUTO_CLOSE int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        (errno = EPERM, !is_trusted(connection)) || !send_stdio(connection) ||
        !read_byte(connection, ANSWER_TIMEOUT_MS))
        return error_set(err, errno == ETIMEDOUT ? ERR_FAILED : ERR_UNAVAILABLE,
                         "the shim's home does not answer: %s", strerror(errno));
    read_byte(connection, -1);
    return 0;
}

/* Before the lock is taken, so that whoever sees the lock finds the socket. */
static int listen_without_name(struct error *err) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "socket-%d", getpid());
    unlink(address.sun_path);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool is_bound = bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0;
    AUTO_CLOSE int path = is_bound ? open(address.sun_path, O_PATH | O_CLOEXEC) : -1;
    if (path < 0 || dup3(path, SHIM_SOCKET_FD, O_CLOEXEC) < 0 || listen(listener, SOMAXCONN) < 0) {
        error_errno(err, "make the shim's socket");
        fd_close(&listener);
    }
    unlink(address.sun_path);
    return listener;
}

int rendezvous_listen(int lock, struct error *err) {
    int listener = listen_without_name(err);
    if (listener < 0 || fcntl(lock, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        return listener;
    error_set(err, errno == EAGAIN || errno == EACCES ? ERR_CONFLICT : ERR_FAILED,
              "take the shim's lock: %s", strerror(errno));
    close(listener);
    return -1;
}

bool rendezvous_is_companion(int connection) {
    char first;
    return recv(connection, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && first;
}

bool rendezvous_take_over(int connection, int stdio[2]) {
    char byte;
    union rights rights = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){&byte, 1},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof(rights)};
    stdio[0] = stdio[1] = -1;
    if (is_trusted(connection) && recvmsg(connection, &packet, MSG_CMSG_CLOEXEC) > 0 &&
        packet.msg_controllen)
        memcpy(stdio, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
    if (stdio[1] >= 0 && send(connection, "", 1, MSG_NOSIGNAL) > 0)
        return true;
    fd_close(&stdio[0]);
    fd_close(&stdio[1]);
    return false;
}
