#include "node/task/supervisor/execs.h"

#include <errno.h>

#include <unistd.h>
#include <utlist.h>

#include "base/file.h"
#include "base/loop.h"
#include "home/process_tree.h"

struct exec {
    struct exec *prev, *next;
    struct process_session session;
    int connection;
    struct watch watch;
};

static struct exec *execs;

static void disconnect(struct exec *exec) {
    watch_stop(&exec->watch);
    fd_close(&exec->connection);
}

static void exec_free(void *ctx) {
    struct exec *exec = ctx;
    disconnect(exec);
    process_session_deinit(&exec->session);
    DL_DELETE(execs, exec);
    free(exec);
}

/* The connection closes when the command is reaped, so its ID is still its own here. */
static void on_message(void *ctx, int events) {
    struct exec *exec = ctx;
    struct message message;
    enum receive_result receive_result;
    while ((receive_result = message_receive(exec->connection, &message, NULL)) == RECEIVED_MESSAGE)
        if (message.kind == MESSAGE_SIGNAL)
            process_session_signal(&exec->session, message.value);
    if (receive_result == RECEIVED_END) {
        watch_stop(&exec->watch);
        process_session_hang_up(&exec->session);
    }
}

static pid_t spawn_requested(const struct task_context *task, const struct exec_fds *fds) {
    struct error err;
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = request_file_read(&exec_spec_type, fds->fd[EXEC_REQUEST_FILE], &err);
    if (spec)
        return task_spawn(task, spec, fds->fd, fds->fd[STDERR_FILENO]);
    errno = fds->fd[EXEC_REQUEST_FILE] < 0 ? EMFILE : EPROTO;
    return -1;
}

/* The kernel reuses an ID only once its session is empty. */
static void forget_session(pid_t pid) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, session.leader, pid);
    if (exec)
        exec_free(exec);
}

void execs_start(const struct task_context *task, int connection, const struct exec_fds *fds) {
    pid_t pid = spawn_requested(task, fds);
    if (pid < 0) {
        message_send(connection, (struct message){.kind = MESSAGE_FAILED, .value = errno}, NULL);
        close(connection);
        return;
    }
    forget_session(pid);
    struct exec *exec = NEW(struct exec);
    *exec = (struct exec){.session = {pid, exec_free, .ctx = exec}, .connection = connection};
    DL_APPEND(execs, exec);
    watch_start(&exec->watch, connection, on_message, exec);
    watch_set(&exec->watch, WATCH_READ);
}

void execs_reaped(pid_t pid, int wait_status) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, session.leader, pid);
    if (!exec || exec->session.is_leader_reaped)
        return;
    struct message exited = {.kind = MESSAGE_EXITED, .value = wait_status};
    message_send(exec->connection, exited, NULL);
    disconnect(exec);
    process_session_reaped(&exec->session);
}

void execs_close(void) {
    while (execs)
        exec_free(execs); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}
