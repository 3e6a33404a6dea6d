#include "home/process_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/file.h"

#define MAX_ANCESTRY_STEPS 100000
/* After the command's exit, before its children are hung up. In `setsid daemon &` the shell is
 * usually gone before the daemon has left the session. */
#define LINGER_MS 1000

struct process {
    pid_t parent;
    bool is_zombie;
};

static pid_t spared;

void descendants_spare(pid_t pid) {
    spared = pid;
}

static bool process_read(pid_t pid, struct process *process) {
    char text[256];
    snprintf(text, sizeof(text), "/proc/%d/stat", pid);
    AUTO_CLOSE int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t len = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
    text[MAX(len, 0)] = 0;
    const char *rest = strrchr(text, ')'); /* "pid (any name) state parent ..." */
    if (!rest || strlen(rest) < strlen(") S 1"))
        return false;
    *process = (struct process){(pid_t)strtol(rest + 3, NULL, 10), rest[2] == 'Z'};
    return true;
}

bool is_descendant(pid_t pid) {
    pid_t self = getpid(), ancestor = pid;
    for (int step = 0; step < MAX_ANCESTRY_STEPS && ancestor > 1; step++) {
        struct process process;
        if (process_read(ancestor, &process)) {
            if (process.parent == self)
                return true;
            ancestor = process.parent;
        } else if (ancestor == pid) {
            return false;
        } else {
            ancestor = pid; /* an ancestor has just ended, and its children have a new parent */
        }
    }
    return false;
}

/* A pidfd needs Linux 5.3, and older seccomp profiles of Docker refuse it. */
static bool send_signal(int pidfd, pid_t pid, int number) {
    return (pidfd >= 0 ? pidfd_send_signal(pidfd, number, NULL, 0) : kill(pid, number)) == 0;
}

static bool signal_if_descendant(void *ctx, pid_t pid) {
    int number = *(int *)ctx;
    AUTO_CLOSE int handle =
        pidfd_open(pid, 0); /* opened first, so that a reused ID cannot get the signal */
    struct process process;
    if (pid == spared || !is_descendant(pid) || !process_read(pid, &process))
        return false;
    /* A zombie is signalled too: its other threads may be running. */
    bool reached = send_signal(handle, pid, number);
    send_signal(handle, pid, SIGCONT);
    return reached && !process.is_zombie;
}

int processes_for_each(pid_t session, bool (*callback)(void *ctx, pid_t pid), void *ctx) {
    DIR *all = opendir("/proc");
    if (!all)
        return -1;
    /* Listed before any is signalled, to spare what a handler starts in order to clean up. */
    AUTO_BUF struct buf found = {0};
    for (const struct dirent *entry; (entry = readdir(all));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && (session == EVERY_SESSION || getsid(pid) == session))
            buf_append(&found, span_of(&pid, sizeof(pid)));
    }
    closedir(all);

    int count = 0;
    for (struct span rest = buf_span(&found); rest.len;) {
        pid_t pid;
        memcpy(&pid, span_take(&rest, sizeof(pid)).data, sizeof(pid));
        count += callback(ctx, pid);
    }
    return count;
}

int descendants_signal(pid_t session, int number) {
    int alive = processes_for_each(session, signal_if_descendant, &number);
    return alive < 0 ? 1 : alive; /* if unknown, the caller tries again */
}

/* Returns whether there is anything left to wait for. */
static bool signal_all_in_session(const struct process_session *session, int number) {
    /* The leader may be too young to have made its session. */
    if (!session->is_leader_reaped && getsid(session->leader) != session->leader)
        kill(session->leader, number);
    else if (descendants_signal(session->leader, number))
        return true;
    return !session->is_leader_reaped;
}

static void on_grace_over(void *ctx) {
    struct process_session *session = ctx;
    if (signal_all_in_session(session, SIGKILL))
        timer_start(&session->timer, KILL_AGAIN_MS, on_grace_over, session);
    else
        session->on_empty(session->ctx);
}

void process_session_hang_up(struct process_session *session) {
    session->is_hung_up = true;
    if (signal_all_in_session(session, SIGHUP))
        timer_start(&session->timer, HANGUP_GRACE_MS, on_grace_over, session);
    else
        session->on_empty(session->ctx);
}

static void on_linger_over(void *ctx) {
    process_session_hang_up(ctx);
}

void process_session_reaped(struct process_session *session) {
    session->is_leader_reaped = true;
    if (!session->is_hung_up)
        timer_start(&session->timer, LINGER_MS, on_linger_over, session);
}

void process_session_signal(const struct process_session *session, int number) {
    if (killpg(session->leader, number) < 0)
        kill(session->leader, number);
}

void process_session_deinit(struct process_session *session) {
    timer_stop(&session->timer);
}
