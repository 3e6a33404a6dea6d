#include "node/task/supervisor/execs.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>
#include <utlist.h>

#include "base/file.h"
#include "base/loop.h"
#include "node/task/supervisor/descendants.h"

/* After the command's exit, before its children are hung up. In `setsid daemon &` the shell is
 * usually gone before the daemon has left the session. */
#define LINGER_MS 1000

struct exec {
    struct exec *prev, *next;
    pid_t pid; /* of the command, and so the ID of the session */
    bool exited, hung_up;
    int connection;
    struct watch watch;
    struct timer timer;
};

static struct exec *execs;

static void disconnect(struct exec *exec) {
    watch_stop(&exec->watch);
    fd_close(&exec->connection);
}

static void exec_free(struct exec *exec) {
    disconnect(exec);
    timer_stop(&exec->timer);
    DL_DELETE(execs, exec);
    free(exec);
}

/* Returns whether there is anything left to wait for. */
static bool signal_session(struct exec *exec, int number) {
    /* The command may be too young to have made its session. */
    if (!exec->exited && getsid(exec->pid) != exec->pid)
        kill(exec->pid, number);
    else if (descendants_signal(exec->pid, number))
        return true;
    return !exec->exited;
}

static void on_grace_over(void *ctx) {
    struct exec *exec = ctx;
    if (signal_session(exec, SIGKILL))
        timer_start(&exec->timer, KILL_AGAIN_MS, on_grace_over, exec);
    else
        exec_free(exec);
}

static void hang_up(void *ctx) {
    struct exec *exec = ctx;
    exec->hung_up = true;
    if (signal_session(exec, SIGHUP))
        timer_start(&exec->timer, HANGUP_GRACE_MS, on_grace_over, exec);
    else
        exec_free(exec);
}

/* The connection closes when the command is reaped, so its ID is still its own here. */
static void on_message(void *ctx, int events) {
    struct exec *exec = ctx;
    struct message message;
    enum receipt receipt;
    while ((receipt = message_receive(exec->connection, &message, NULL)) == RECEIVED_MESSAGE)
        if (message.kind == MESSAGE_SIGNAL && killpg(exec->pid, message.value) < 0)
            kill(exec->pid, message.value);
    if (receipt == RECEIVED_END) {
        watch_stop(&exec->watch);
        hang_up(exec);
    }
}

static pid_t spawn_requested(const struct task_context *task, const struct exec_fds *fds) {
    struct error err;
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = parcel_unwrap(&exec_spec_type, fds->fd[EXEC_PARCEL], &err);
    if (spec)
        return spawn(task, spec, fds->fd, fds->fd[STDERR_FILENO]);
    errno = fds->fd[EXEC_PARCEL] < 0 ? EMFILE : EPROTO;
    return -1;
}

/* The kernel reuses an ID only once its session is empty. */
static void forget_session(pid_t pid) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, pid, pid);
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
    *exec = (struct exec){.pid = pid, .connection = connection};
    DL_APPEND(execs, exec);
    watch_start(&exec->watch, connection, on_message, exec);
    watch_set(&exec->watch, WATCH_READ);
}

void execs_reaped(pid_t pid, int wait_status) {
    struct exec *exec;
    DL_SEARCH_SCALAR(execs, exec, pid, pid);
    if (!exec || exec->exited)
        return;
    exec->exited = true;
    struct message exited = {.kind = MESSAGE_EXITED, .value = wait_status};
    message_send(exec->connection, exited, NULL);
    disconnect(exec);
    if (!exec->hung_up)
        timer_start(&exec->timer, LINGER_MS, hang_up, exec);
}

void execs_close(void) {
    while (execs)
        exec_free(execs); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}
