#include "node/storage/volumes/program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "base/file.h"
#include "base/record.h"

#define MAX_OUTPUT_BYTES (64 * KIB)
#define MAX_ERROR_BYTES 300
#define KILL_WAIT_MS 5000

struct output {
    int fd, child_fd;
    struct buf text;
};

static void output_deinit(struct output *output) {
    fd_close(&output->fd);
    fd_close(&output->child_fd);
    buf_clear(&output->text);
}

static int output_open(struct output *output, struct error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    output->fd = ends[0];
    output->child_fd = ends[1];
    fcntl(output->fd, F_SETFL, O_NONBLOCK);
    return 0;
}

static void output_read(struct output *output) {
    if (output->fd < 0)
        return;
    size_t limit = MAX_OUTPUT_BYTES + 1;
    ssize_t len = read(output->fd, buf_reserve(&output->text, limit), limit);
    if (len > 0)
        output->text.len += (size_t)len;
    else if (len == 0)
        fd_close(&output->fd);
}

static pid_t start(char **argv, char **env, int out, int errors, struct error *err) {
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

    pid_t pid;
    errno = posix_spawn(&pid, argv[0], &files, &attributes, argv, env);
    return errno ? error_errno(err, "run %s", argv[0]) : pid;
}

static int64_t now_ms(void) {
    return (int64_t)(uv_hrtime() / 1000000);
}

/* Waits for the exit, not for the pipes to close: the plugin may leave a daemon that serves the
 * volume. */
static int wait_for_exit(int process, struct output *out, struct output *errors,
                         struct program_limits limits, struct error *err) {
    for (int64_t deadline_ms = now_ms() + limits.timeout_ms, left_ms;
         (left_ms = deadline_ms - now_ms()) > 0;) {
        struct pollfd events[] = {{.fd = process, .events = POLLIN},
                                  {.fd = limits.cancel, .events = POLLIN},
                                  {.fd = out->fd, .events = POLLIN},
                                  {.fd = errors->fd, .events = POLLIN}};
        poll(events, ARRAY_SIZE(events), (int)MIN(left_ms, INT32_MAX));
        output_read(out);
        output_read(errors);
        if (errors->text.len > MAX_ERROR_BYTES)
            buf_consume(&errors->text, errors->text.len - MAX_ERROR_BYTES);
        if (out->text.len > MAX_OUTPUT_BYTES)
            return error_set(err, ERR_FAILED, "printed more than %zu KiB", MAX_OUTPUT_BYTES / KIB);
        if (events[0].revents)
            return 0;
        if (events[1].revents)
            return error_set(err, ERR_UNKNOWN_OUTCOME, "the node's agent is shutting down");
    }
    return error_set(err, ERR_FAILED, "timed out after %g s", (double)limits.timeout_ms / 1000);
}

/* A process that is stuck on a dead disk outlasts even SIGKILL. */
static void kill_group(pid_t pid, int process) {
    kill(-pid, SIGKILL);
    struct pollfd ended = {.fd = process, .events = POLLIN};
    TEMP_FAILURE_RETRY(poll(&ended, 1, KILL_WAIT_MS));
    waitpid(pid, NULL, WNOHANG);
}

static int exit_error(int status, const char *reason, struct error *err) {
    int len = (int)strnlen(reason, MAX_ERROR_BYTES);
    while (len && reason[len - 1] == '\n')
        len--;
    bool exited = WIFEXITED(status);
    return error_set(err, ERR_FAILED, "%s %d%s%.*s", exited ? "exited with" : "ended by signal",
                     exited ? WEXITSTATUS(status) : WTERMSIG(status), len ? ": " : "", len, reason);
}

int program_run(const char *path, const char *operation, const struct strings *env,
                struct program_limits limits, json_t **reply, struct error *err) {
    CLEANUP(output_deinit) struct output out = {.fd = -1, .child_fd = -1};
    CLEANUP(output_deinit) struct output errors = {.fd = -1, .child_fd = -1};
    if (output_open(&out, err) < 0 || output_open(&errors, err) < 0)
        return -1;
    pid_t pid = start((char *[]){(char *)path, (char *)operation, NULL}, env->items, out.child_fd,
                      errors.child_fd, err);
    if (pid < 0)
        return -1;
    fd_close(&out.child_fd);
    fd_close(&errors.child_fd);
    AUTO_CLOSE int process = pidfd_open(pid, 0);
    if ((process < 0 ? error_errno(err, "watch its process")
                     : wait_for_exit(process, &out, &errors, limits, err)) < 0) {
        kill_group(pid, process);
        return -1;
    }
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    *reply = json_loads(buf_text(&out.text), 0, NULL);
    const char *reason = json_text_at(*reply, "error");
    return status ? exit_error(status, *reason ? reason : buf_text(&errors.text), err) : 0;
}
