/* What an agent and a task's supervisor say to each other. A supervisor outlives the release that
 * started it: add to this, and change nothing.
 *
 * The supervisor starts in its own directory, with the task_launch on stdin and a listening socket
 * at HELPER_LISTENER_FD. It writes why the task could not start to stdout, or just closes that.
 * A connection opens with MESSAGE_WATCH, MESSAGE_MEASURE, MESSAGE_SIGNAL or MESSAGE_EXEC. The end
 * of an exec's connection, or of the agent's half of it, is the hang-up. The agent stores no
 * process ID.
 */
#pragma once

#include "home/source.h"
#include "node/task/container/isolation.h"
#include "node/task/helper.h"

#define SUPERVISOR_EXIT_FILE "exit" /* empty, then the task's wait status in decimal */
/* Starts the line that says why a task did not start, if another try may work. */
#define LAUNCH_RETRY_PREFIX "retry\t"
#define SUPERVISOR_NAME "supervise" /* these two as /proc shows them */
#define GUARD_NAME "guard"
/* How long a supervisor may leave a message unread. */
#define SUPERVISOR_TIMEOUT_MS 10000

struct task_launch {
    struct strings command;
    struct string_map env;
    char *user, *directory;
    char *log_prefix; /* "stdout.0" and so on are added to it */
    int64_t log_files, log_file_mb;
    /* FIFOs, or empty. A command writes to them in place of log files. With no command, all that
     * the supervisor does is copy from them to the log files, until it is stopped. */
    char *stdout_path, *stderr_path;
    struct isolation *isolation; /* NULL to run on the host */
};

DECLARE_RECORD(task_launch)

enum message_kind {
    MESSAGE_WATCH = 1,
    MESSAGE_STOP = 2,      /* a signal, and the time until the task is killed */
    MESSAGE_EXEC = 3,      /* with stdin, stdout, stderr and a request file of the exec_spec */
    MESSAGE_SIGNAL = 4,    /* a signal for the exec, or else for the main process */
    MESSAGE_EXITED = 5,    /* from the supervisor: a wait status */
    MESSAGE_FAILED = 6,    /* from the supervisor: the errno of a failed exec */
    MESSAGE_MEASURE = 7,   /* answered with a task_usage */
    MESSAGE_TERMINALS = 8, /* to a watcher: each descriptor is the container's /dev/pts */
    MESSAGE_PING =
        9, /* needs only to be read; every release ignores a kind that it does not know */
};

struct message {
    int32_t kind, value;
    int64_t timeout_ms;
};

enum {

    EXEC_REQUEST_FILE = STDIO_COUNT,
    EXEC_FD_COUNT
};

struct exec_fds {
    int fd[EXEC_FD_COUNT];
};

#define NO_EXEC_FDS ((struct exec_fds){{-1, -1, -1, -1}})
void exec_fds_close(struct exec_fds *fds);

enum receive_result {
    RECEIVED_NOTHING_YET,
    RECEIVED_MESSAGE,
    RECEIVED_END
};

/* Neither blocks, and `fds` may be NULL. Descriptors that did not arrive are left as they were. */
bool message_send(int socket, struct message message, const struct exec_fds *fds);
enum receive_result message_receive(int socket, struct message *message, struct exec_fds *fds);
/* Whether the peer has yet to read something that was sent on `socket`. */
bool message_is_unread(int socket);

/* A request file is a record in a memory file, so that a request of any size takes one message. */
MUST_USE int request_file_write(const struct record_type *type, const void *record,
                                struct error *err);
MUST_USE void *request_file_read(const struct record_type *type, int fd, struct error *err);

#define WAIT_OUT_OF_MEMORY 0x10000 /* added to a wait status, above the kernel's bits */
#define WAIT_FOLLOWS_TASK 0x20000  /* likewise, to an exec's: the task had ended first */
struct exit_status exit_status_of(int wait_status);
