/* One process for each run of a task. It is the parent of all the task's processes, and the only
 * one that signals them. It ends when the last has. */
#include "node/task/supervisor/main.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "home/process_tree.h"
#include "node/task/supervisor/execs.h"
#include "node/task/supervisor/logs.h"
#include "node/task/supervisor/protocol.h"
#include "node/task/supervisor/usage.h"

/* Returns whether any child is left. */
static bool reap_children(void) {
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid == 0;
}

/* A kill by name, command line or process group that is meant for supervisors must miss guards. */
static void detach_guard(char *title) {
    setsid();
    signal(SIGTERM, SIG_IGN);
    prctl(PR_SET_NAME, GUARD_NAME);
    strncpy(title, GUARD_NAME, strlen(title));
}

/* Keeps the listener open, so the agent does not restart the task while any process is left. */
static noreturn void guard(pid_t supervisor) {
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    TEMP_FAILURE_RETRY(waitpid(supervisor, NULL, 0));
    while (reap_children()) {
        descendants_signal(EVERY_SESSION, SIGKILL);
        poll(NULL, 0, KILL_AGAIN_MS);
    }
    _exit(EXIT_SUCCESS);
}

/* Forks, and returns only in the child, which goes on as the supervisor. The parent stays as its
 * guard: no container holds together the processes of a task on the host, so if the supervisor is
 * killed, the guard inherits and kills them. `title` is the argument "supervise", which the guard
 * overwrites. */
static int guard_start(char *title, struct error *err) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    pid_t supervisor = fork();
    if (supervisor > 0) {
        detach_guard(title);
        guard(supervisor);
    }
    return supervisor < 0 ? error_errno(err, "start a process") : 0;
}

#define ACCEPT_PAUSE_MS 100
#define SHUTDOWN_TIMEOUT_MS 5000
#define SAVE_AGAIN_MS 1000

/* A connection that watches the task, or has yet to say what it wants. */
struct caller {
    int fd;
    bool is_watching;
    struct watch watch;
};

static struct {
    struct task_context task;
    struct task_log stdout_log, stderr_log;
    pid_t pid; /* of the task's main process; 0 once it is reaped */
    int wait_status, exit_file;
    bool has_ended; /* nothing of the task is left but its status */
    struct vec callers;
    struct watch listener;
    struct timer accept_pause, kill_timer, emptiness_check, save_again;
    struct signal_watch on_child, on_terminate;
} self;

static void on_kill_timeout(void *ctx) {
    container_forget_oom_kills(self.task.container);
    kill(self.pid, SIGKILL);
}

static void stop_task(int number, int64_t timeout_ms) {
    if (!self.task.launch->command.count && !self.has_ended)
        loop_stop();
    if (!self.pid || timer_is_running(&self.kill_timer))
        return;
    kill(self.pid, number);
    timer_start(&self.kill_timer, timeout_ms, on_kill_timeout, NULL);
}

static void on_terminate(void *ctx, int number) {
    if (self.has_ended)
        loop_stop();
    stop_task(SIGTERM, SHUTDOWN_TIMEOUT_MS);
}

/* Frees the caller, and returns its connection still open. */
static int caller_release(struct caller *caller) {
    int fd = caller->fd;
    watch_stop(&caller->watch);
    vec_remove(&self.callers, caller);
    free(caller);
    return fd;
}

static void send_exit(const struct caller *caller) {
    message_send(caller->fd, (struct message){.kind = MESSAGE_EXITED, .value = self.wait_status},
                 NULL);
}

/* Whether the agent has given up on what it asked for, or has ended. */
static bool has_disconnected(const struct caller *caller) {
    return poll(&(struct pollfd){.fd = caller->fd}, 1, 0) > 0;
}

static void start_watching(struct caller *caller) {
    caller->is_watching = true;
    if (self.has_ended)
        send_exit(caller);
    if (!self.task.container)
        return;
    int fd = self.task.container->terminals;
    message_send(caller->fd, (struct message){.kind = MESSAGE_TERMINALS},
                 &(struct exec_fds){{fd, fd, fd, fd}});
}

static void on_request(void *ctx, int events) {
    struct caller *caller = ctx;
    struct message message;
    CLEANUP(exec_fds_close) struct exec_fds fds = NO_EXEC_FDS;
    enum receive_result receive_result = message_receive(caller->fd, &message, &fds);
    if (message.kind == MESSAGE_EXEC)
        container_forget_oom_kills(self.task.container);
    if (message.kind == MESSAGE_WATCH)
        start_watching(caller);
    else if (message.kind == MESSAGE_STOP)
        stop_task(message.value, message.timeout_ms);
    else if (message.kind == MESSAGE_SIGNAL && self.pid && !has_disconnected(caller))
        kill(self.pid, message.value);
    else if (message.kind == MESSAGE_MEASURE)
        usage_report(caller->fd, self.task.container);
    else if (message.kind == MESSAGE_EXEC && self.pid && !has_disconnected(caller))
        execs_start(&self.task, caller_release(caller), &fds);
    else if (message.kind == MESSAGE_EXEC || receive_result == RECEIVED_END)
        close(caller_release(caller));
}

static void listen_for_callers(void *ctx) {
    watch_set(&self.listener, WATCH_READ);
}

static void on_connection(void *ctx, int events) {
    int fd = accept4(HELPER_LISTENER_FD, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        watch_set(&self.listener, 0);
        timer_start(&self.accept_pause, ACCEPT_PAUSE_MS, listen_for_callers, NULL);
        return;
    }
    struct caller *caller = NEW(struct caller);
    caller->fd = fd;
    vec_push(&self.callers, caller);
    watch_start(&caller->watch, fd, on_request, caller);
    watch_set(&caller->watch, WATCH_READ);
    on_request(caller, WATCH_READ);
}

static void on_grace_over(void *ctx) {
    if (self.task.container) /* processes that keep forking could outrun a search for them */
        container_kill(self.task.container);
    descendants_signal(EVERY_SESSION, SIGKILL);
    timer_start(&self.kill_timer, KILL_AGAIN_MS, on_grace_over, NULL);
}

/* Polls, because only the container's init learns of an orphan's end. */
static void end_container_when_empty(void *ctx) {
    if (descendants_signal(EVERY_SESSION, 0))
        timer_start(&self.emptiness_check, KILL_AGAIN_MS, end_container_when_empty, NULL);
    else
        container_kill(self.task.container);
}

static void on_child(void *ctx, int number) {
    bool task_ended = false;
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (self.task.container && container_ran_out_of_memory(self.task.container, status))
            status |= WAIT_OUT_OF_MEMORY;
        if (pid != self.pid) {
            /* One that is reaped along with the task has not been hung up for it. */
            execs_reaped(pid, self.pid || task_ended ? status : status | WAIT_FOLLOWS_TASK);
            continue;
        }
        task_ended = true;
        self.pid = 0;
        self.wait_status = status;
    }
    if (pid < 0) { /* no child is left */
        timer_stop(&self.kill_timer);
        timer_stop(&self.emptiness_check);
        loop_stop();
    } else if (task_ended) {
        descendants_signal(EVERY_SESSION, SIGHUP);
        timer_start(&self.kill_timer, HANGUP_GRACE_MS, on_grace_over, NULL);
        if (self.task.container)
            end_container_when_empty(NULL);
    }
}

static int start_task(int error_fd, struct error *err) {
    const struct task_launch *launch = self.task.launch;
    if ((self.exit_file = open(SUPERVISOR_EXIT_FILE, O_WRONLY | O_CLOEXEC)) < 0)
        return error_errno(err, "open the file for the task's exit status");
    if (user_find(launch->user, &self.task.user, err) < 0)
        return -1;
    AUTO_CLOSE int out =
        task_log_open(&self.stdout_log, launch, "stdout", launch->stdout_path, err);
    if (out < 0)
        return -1;
    AUTO_CLOSE int errors =
        task_log_open(&self.stderr_log, launch, "stderr", launch->stderr_path, err);
    if (errors < 0)
        return -1;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    if (!launch->command.count)
        return 0;
    if (launch->isolation) {
        if (!(self.task.container = container_create(launch->isolation, err)))
            return -1;
        descendants_spare(self.task.container->init_pid);
    }

    const struct exec_spec spec = {
        .command = launch->command, .target = "", .workdir = "", .user = ""};
    self.pid = task_spawn(&self.task, &spec, (int[]){nothing, out, errors}, error_fd);
    return self.pid < 0 ? error_errno(err, "start a process") : 0;
}

static bool save_exit(void) {
    AUTO_FREE char *text = xasprintf("%d", self.wait_status);
    AUTO_CLOSE int folder = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return pwrite(self.exit_file, text, strlen(text), 0) == (ssize_t)strlen(text) &&
           fsync(self.exit_file) == 0 && fsync(folder) == 0;
}

/* The agent removes the file once it has saved the status itself. */
static void save_exit_again(void *ctx) {
    struct stat status;
    if (save_exit() || (fstat(self.exit_file, &status) == 0 && !status.st_nlink))
        loop_stop();
    else
        timer_start(&self.save_again, SAVE_AGAIN_MS, save_exit_again, NULL);
}

/* The exit file is for an agent that is down, or restarts before it has saved the status. Some file
 * systems cannot reserve space: while such a disk is full, the supervisor stays to report the
 * status. */
static void report_exit(void) {
    self.has_ended = true;
    bool is_saved = save_exit();
    VEC_EACH (struct caller, caller, &self.callers)
        if (caller->is_watching)
            send_exit(caller);
    if (is_saved)
        return;
    signal_watch_stop(&self.on_child);
    timer_start(&self.save_again, SAVE_AGAIN_MS, save_exit_again, NULL);
    loop_run();
}

static int supervise(char *title) {
    struct error err;
    const struct task_launch *launch = self.task.launch =
        request_file_read(&task_launch_type, STDIN_FILENO, &err);
    if (!launch || (launch->command.count && !launch->isolation && guard_start(title, &err) < 0)) {
        dprintf(STDOUT_FILENO, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, SUPERVISOR_NAME);
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal_watch_start(&self.on_child, SIGCHLD, on_child, NULL);
    signal_watch_start(&self.on_terminate, SIGTERM, on_terminate, NULL);

    int error_fd = dup(STDOUT_FILENO);
    if (start_task(error_fd, &err) < 0) {
        dprintf(error_fd, "%s%s\n", err.code == ERR_UNAVAILABLE ? LAUNCH_RETRY_PREFIX : "",
                err.message);
        container_destroy(self.task.container);
        return EXIT_FAILURE;
    }
    close(error_fd);

    watch_start(&self.listener, HELPER_LISTENER_FD, on_connection, NULL);
    listen_for_callers(NULL);
    loop_run();

    execs_close();
    task_log_close(&self.stdout_log);
    task_log_close(&self.stderr_log);
    container_destroy(TAKE(self.task.container));
    report_exit();
    return EXIT_SUCCESS;
}

int supervisor_main(int argc, char **argv) {
    int listens = 0;
    getsockopt(HELPER_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listens,
               &(socklen_t){sizeof(listens)});
    if (!listens) {
        fprintf(stderr, "orch %s is started by a node agent, not by hand\n", argv[0]);
        return EXIT_FAILURE;
    }
    /* The agent reaps this process at once, and so has no child to look after. */
    pid_t pid = fork();
    if (pid == 0)
        return supervise(argv[0]);
    if (pid < 0)
        dprintf(STDOUT_FILENO, "start a process: %s\n", strerror(errno));
    _exit(pid < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
