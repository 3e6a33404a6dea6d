#include "node/task/plugin/host/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "node/task/plugin/protocol.h"

#define HANDSHAKE_TIMEOUT_MS 60000
#define MAX_LINE_BYTES (4 * KIB)
#define READ_PAUSE_MS 10 /* so that a plugin that floods its output gets little of the loop */
#define EXIT_NOT_RUNNABLE 126

struct output {
    struct plugin_process *process;
    int fd;
    struct watch watch;
    struct timer pause;
    struct buf text;
    void (*on_line)(struct plugin_process *process, char *line);
};

struct plugin_process {
    const char *name;
    pid_t pid;
    int pidfd;
    struct watch end;
    struct output out, errors;
    bool has_handshake, was_killed;
    char last_error_line[200];
    struct timer deadline;
    struct error why; /* its code is 0 until we end it */
    const struct plugin_process_events *events;
    void *ctx;
};

static void on_grace_over(void *ctx) {
    struct plugin_process *process = ctx;
    process->was_killed = true;
    kill(process->pid, SIGKILL);
}

void plugin_process_end(struct plugin_process *process, uint64_t grace_ms,
                        const struct error *why) {
    if (process->why.code)
        return;
    process->why = *why;
    timer_start(&process->deadline, grace_ms, on_grace_over, process);
}

static void on_handshake_timeout(void *ctx) {
    struct error err;
    error_set(&err, ERR_PROTOCOL, "it printed no handshake in %d s", HANDSHAKE_TIMEOUT_MS / 1000);
    plugin_process_end(ctx, 0, &err);
}

static void on_out_line(struct plugin_process *process, char *line) {
    if (process->has_handshake || process->why.code)
        return;
    process->has_handshake = true;
    timer_stop(&process->deadline);
    const char *address = text_after(line, "1|2|unix|");
    const char *rest = address ? strchr(address, '|') : NULL;
    if (rest && (text_equal(rest, "|grpc") || text_equal(rest, "|grpc|"))) {
        AUTO_FREE char *path = xstrndup(address, (size_t)(rest - address));
        process->events->on_listening(process->ctx, path);
        return;
    }
    struct error err;
    error_set(&err, ERR_PROTOCOL, "its handshake is \"%.100s\", not \"1|2|unix|PATH|grpc\"", line);
    plugin_process_end(process, 0, &err);
}

/* Go plugins log in JSON, or start a line with the level. */
static void on_error_line(struct plugin_process *process, char *line) {
    json_auto_t *entry = json_loads(line, 0, NULL);
    const char *message = *json_text_at(entry, "@message") ? json_text_at(entry, "@message") : line;
    const char *level = json_text_at(entry, "@level");
    bool is_trouble = text_equal(level, "error") || text_equal(level, "warn") ||
                      text_after(line, "[ERROR]") || text_after(line, "[WARN]");
    log_at(is_trouble ? LOG_WARN : LOG_DEBUG, "plugin %s: %s", process->name, line);
    text_copy(process->last_error_line, sizeof(process->last_error_line), message);
}

static void resume_reading(void *ctx) {
    watch_set(&((struct output *)ctx)->watch, WATCH_READ);
}

static void on_readable(void *ctx, int events) {
    struct output *output = ctx;
    ssize_t got = read(output->fd, buf_reserve(&output->text, MAX_LINE_BYTES), MAX_LINE_BYTES);
    if (got == 0)
        watch_stop(&output->watch);
    if (got <= 0)
        return;
    output->text.len += (size_t)got;
    for (;;) {
        struct span text = buf_span(&output->text);
        const uint8_t *end = memchr(text.data, '\n', text.len);
        if (!end && text.len < MAX_LINE_BYTES)
            break;
        size_t len = end ? (size_t)(end - text.data) : text.len;
        AUTO_FREE char *line = xstrndup((const char *)text.data, len);
        buf_consume(&output->text, len + (end != NULL));
        output->on_line(output->process, line);
    }
    watch_set(&output->watch, 0);
    timer_start(&output->pause, READ_PAUSE_MS, resume_reading, output);
}

static void output_close(struct output *output) {
    watch_stop(&output->watch);
    timer_stop(&output->pause);
    fd_close(&output->fd);
    buf_clear(&output->text);
}

static void process_free(struct plugin_process *process) {
    output_close(&process->out);
    output_close(&process->errors);
    watch_stop(&process->end);
    timer_stop(&process->deadline);
    fd_close(&process->pidfd);
    free_later(process);
}

static void on_end(void *ctx, int events) {
    struct plugin_process *process = ctx;
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(process->pid, &status, 0));
    on_readable(&process->errors, WATCH_READ);
    bool exited = WIFEXITED(status);
    if (!process->was_killed && process->why.code != ERR_PROTOCOL)
        error_set(&process->why, ERR_FAILED, "it %s %d%s%s",
                  exited ? "exited with" : "was ended by signal",
                  exited ? WEXITSTATUS(status) : WTERMSIG(status),
                  *process->last_error_line ? ": " : "", process->last_error_line);
    process_free(process);
    process->events->on_ended(process->ctx, &process->why);
}

/* Returns the end that the plugin writes to. */
static int output_open(struct output *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    output->fd = ends[0];
    watch_start(&output->watch, output->fd, on_readable, output);
    resume_reading(output);
    return ends[1];
}

/* Not posix_spawn, which cannot ask for the signal at the parent's death. That is SIGKILL,
 * because nobody is left to follow up a gentler one. */
static pid_t spawn_plugin(char **argv, char **env, int out, int errors) {
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    int nothing = open("/dev/null", O_RDONLY);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && setsid() >= 0 &&
        dup2(nothing, STDIN_FILENO) >= 0 && dup2(out, STDOUT_FILENO) >= 0 &&
        dup2(errors, STDERR_FILENO) >= 0) {
        closefrom(STDERR_FILENO + 1);
        execve(argv[0], argv, env);
    }
    _exit(EXIT_NOT_RUNNABLE);
}

struct plugin_process *plugin_process_start(const char *path, const struct plugin_block *block,
                                            const struct plugin_process_events *events, void *ctx,
                                            struct error *err) {
    CLEANUP(strings_clear) struct strings argv = {0};
    CLEANUP(strings_clear) struct strings env = {0};
    strings_add(&argv, path);
    VEC_EACH (char, argument, &block->args)
        strings_add(&argv, argument);
    strings_add(&env, PLUGIN_COOKIE_NAME "=" PLUGIN_COOKIE);
    strings_add(&env, "PLUGIN_PROTOCOL_VERSIONS=2");
    for (char **variable = environ; *variable; variable++)
        strings_add(&env, *variable);

    struct plugin_process *process = NEW(struct plugin_process);
    *process = (struct plugin_process){block->name,
                                       .pidfd = -1,
                                       .out = {process, -1, .on_line = on_out_line},
                                       .errors = {process, -1, .on_line = on_error_line},
                                       .events = events,
                                       .ctx = ctx};
    AUTO_CLOSE int out = output_open(&process->out);
    AUTO_CLOSE int errors = output_open(&process->errors);
    if (out < 0 || errors < 0 || access(path, X_OK) < 0 ||
        (process->pid = spawn_plugin(argv.items, env.items, out, errors)) < 0 ||
        (process->pidfd = pidfd_open(process->pid, 0)) < 0) {
        if (process->pid > 0 && errno == ENOSYS)
            error_errno(err, "plugins need Linux 5.3 or later, for pidfd_open");
        else
            error_errno(err, "run %s", path);
        if (process->pid > 0 && kill(process->pid, SIGKILL) == 0)
            waitpid(process->pid, NULL, 0);
        process_free(process);
        return NULL;
    }
    watch_start(&process->end, process->pidfd, on_end, process);
    watch_set(&process->end, WATCH_READ);
    timer_start(&process->deadline, HANDSHAKE_TIMEOUT_MS, on_handshake_timeout, process);
    return process;
}
