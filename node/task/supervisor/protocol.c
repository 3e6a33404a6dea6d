#include "node/task/supervisor/protocol.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "rpc/pack.h"

#define MAX_REQUEST_FILE_BYTES (8 * MIB)

static const struct field task_launch_fields[] = {
    FIELD(task_launch, command, "Command", FIELD_STRINGS),
    FIELD(task_launch, env, "Env", FIELD_STRING_MAP),
    FIELD(task_launch, user, "User", FIELD_STRING),
    FIELD(task_launch, directory, "Directory", FIELD_STRING),
    FIELD(task_launch, log_prefix, "LogPrefix", FIELD_STRING),
    FIELD(task_launch, stdout_path, "StdoutPath", FIELD_STRING),
    FIELD(task_launch, stderr_path, "StderrPath", FIELD_STRING),
    FIELD(task_launch, log_files, "LogFiles", FIELD_INT),
    FIELD(task_launch, log_file_mb, "LogFileMB", FIELD_INT),
    FIELD(task_launch, isolation, "Isolation", FIELD_RECORD, .type = &isolation_type),
};
const struct record_type task_launch_type = RECORD_TYPE(task_launch, task_launch_fields);

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(struct exec_fds))];
};

void exec_fds_close(struct exec_fds *fds) {
    for (int i = 0; i < EXEC_FD_COUNT; i++)
        fd_close(&fds->fd[i]);
}

bool message_send(int socket, struct message message, const struct exec_fds *fds) {
    struct iovec body = {&message, sizeof(message)};
    struct msghdr packet = {.msg_iov = &body, .msg_iovlen = 1};
    union rights rights = {.header = {CMSG_LEN(sizeof(*fds)), SOL_SOCKET, SCM_RIGHTS}};
    if (fds) {
        memcpy(CMSG_DATA(&rights.header), fds, sizeof(*fds));
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof(rights);
    }
    return sendmsg(socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

enum receive_result message_receive(int socket, struct message *message, struct exec_fds *fds) {
    *message = (struct message){0};
    struct iovec body = {message, sizeof(*message)};
    union rights rights = {0};
    struct msghdr packet = {
        .msg_iov = &body,
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = fds ? sizeof(rights) : 0,
    };
    ssize_t got;
    /* A peer that closed with messages unread causes one reset, ahead of what it had sent. */
    do
        got = recvmsg(socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == ECONNRESET);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? RECEIVED_NOTHING_YET : RECEIVED_END;
    if (fds && CMSG_FIRSTHDR(&packet))
        memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
    return RECEIVED_MESSAGE;
}

bool message_is_unread(int socket) {
    int queued = 0;
    return ioctl(socket, SIOCOUTQ, &queued) == 0 && queued > 0;
}

int request_file_write(const struct record_type *type, const void *record, struct error *err) {
    json_auto_t *json = record_encode(type, record);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, json);
    int fd = memfd_create("request", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "create a memory file");
    if (fd_write_all(fd, buf_span(&bytes), err) < 0)
        fd_close(&fd);
    return fd;
}

void *request_file_read(const struct record_type *type, int fd, struct error *err) {
    AUTO_BUF struct buf bytes = {0};
    lseek(fd, 0, SEEK_SET);
    if (fd_read_all(fd, MAX_REQUEST_FILE_BYTES, &bytes, err) < 0)
        return NULL;
    json_auto_t *json = unpack_whole(buf_span(&bytes), MAX_REQUEST_FILE_BYTES, err);
    return json ? record_decode(type, json, err) : NULL;
}

struct exit_status exit_status_of(int wait_status) {
    struct exit_status status = exit_status_from_wait(wait_status);
    status.oom_killed = wait_status & WAIT_OUT_OF_MEMORY;
    status.follows_task = wait_status & WAIT_FOLLOWS_TASK;
    return status;
}
