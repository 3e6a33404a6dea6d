#include "shim/sources.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include "base/file.h"
#include "base/process_limits.h"
#include "base/text.h"
#include "copy/copy.h"
#include "home/multiplexer.h"
#include "home/process_io.h"
#include "home/process_tree.h"
#include "home/socket_source.h"
#include "home/spawn.h"
#include "shim/protocol.h"

#define OOM_SCORE_FILE "/proc/self/oom_score_adj"
#define MAX_ENVIRONMENT_BYTES (4 * MIB)

/* What the shim changes for itself, as the task had it. */
static char task_oom_score[16];
static struct rlimit task_descriptor_limit;

/* Commands and copies. */

/* It has two owners: its session until the source is closed, and `commands` until no process of it
 * is left. */
struct command {
    struct process_io io;
    struct process_session processes;
    struct command *prev, *next;
    struct exit_status status;
    callback_fn *on_processes_gone;
    bool is_closed, is_listed;
};

static struct command *commands;

static struct command *command_of(struct source *source) {
    return CONTAINER_OF(source, struct command, io.source);
}

static void unlist(void *ctx) {
    struct command *command = ctx;
    process_session_deinit(&command->processes);
    DL_DELETE(commands, command);
    command->is_listed = false;
    command->on_processes_gone(NULL);
    if (command->is_closed)
        free_later(command);
}

static struct command *find_command(pid_t leader) {
    struct command *command;
    DL_SEARCH_SCALAR(commands, command, processes.leader, leader);
    return command;
}

static void on_children_changed(void *ctx, int number) {
    int wait_status;
    pid_t pid;
    while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0) {
        struct command *command = find_command(pid);
        if (!command || command->processes.is_leader_reaped)
            continue;
        command->status = exit_status_from_wait(wait_status);
        process_session_reaped(&command->processes);
        if (!command->is_closed)
            process_io_drain(&command->io);
    }
    /* With no child there is no descendant, which spares the wait and the search for them. */
    while (pid < 0 && commands)
        unlist(commands); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}

static void on_drained(struct source *source) {
    source->events->on_exit(source->ctx, command_of(source)->status);
}

static void command_signal(struct source *source, int number) {
    const struct command *command = command_of(source);
    if (!command->processes.is_leader_reaped)
        process_session_signal(&command->processes, number);
}

static void command_hang_up(struct source *source) {
    struct command *command = command_of(source);
    if (command->is_listed && !command->processes.is_leader_reaped &&
        !command->processes.is_hung_up)
        process_session_hang_up(&command->processes);
}

static void command_close(struct source *source) {
    struct command *command = command_of(source);
    command_hang_up(source);
    process_io_close(&command->io);
    command->is_closed = true;
    if (!command->is_listed)
        free_later(command);
}

static void set_oom_score(const char *score) {
    AUTO_CLOSE int file = open(OOM_SCORE_FILE, O_WRONLY | O_CLOEXEC);
    dprintf(file, "%s", score);
}

void volunteer_for_oom_killer(void) {
    AUTO_CLOSE int file = open(OOM_SCORE_FILE, O_RDONLY | O_CLOEXEC);
    if (read(file, task_oom_score, sizeof(task_oom_score) - 1) > 0)
        set_oom_score("1000");
}

/* A copy's paths start where `local` is, whichever working directory an image has. */
static int enter_directory(const struct exec_spec *spec, struct error *err) {
    const char *local = getenv("NOMAD_TASK_DIR");
    AUTO_FREE char *parent =
        local && !exec_kind_is_command(spec->kind) ? xasprintf("%s/..", local) : NULL;
    return spawn_chdir(parent ?: spec->workdir, err);
}

/* Opens only a `type` of file that nobody but root and this user can have written. */
static int open_trusted(int folder, const char *path, mode_t type, struct error *err) {
    struct stat info;
    int fd = openat(folder, path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0)
        error_errno(err, "open %s", path);
    else if ((info.st_mode & S_IFMT) != type || info.st_mode & (S_IWGRP | S_IWOTH) ||
             (info.st_uid && info.st_uid != geteuid()))
        error_set(err, ERR_DENIED, "%s is not what the companion has put there", path);
    else
        return fd;
    fd_close(&fd);
    return -1;
}

/* Any user of the task can rename what is in `local`, so the descriptor is checked, and then run.
 */
static int open_toolbox(struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" TOOLS_FOLDER, getenv("NOMAD_TASK_DIR") ?: "/local");
    AUTO_CLOSE int folder = open_trusted(AT_FDCWD, path, S_IFDIR, err);
    int busybox = folder < 0 ? -1 : open_trusted(folder, TOOLS_BUSYBOX, S_IFREG, err);
    return busybox < 0 ? error_wrap(err, "the toolbox") : busybox;
}

static noreturn void run_child(const struct exec_spec *spec, const int stdio[STDIO_COUNT]) {
    struct error err;
    int error_fd = stdio[STDERR_FILENO], busybox = -1;
    if (spawn_set_stdio(stdio, spec->tty, &err) < 0 || spawn_close_other_fds(&error_fd, &err) < 0 ||
        (spec->kind == EXEC_TOOLBOX && (busybox = open_toolbox(&err)) < 0) ||
        enter_directory(spec, &err) < 0) {
        dprintf(error_fd, "%s\n", err.message);
        _exit(exec_kind_is_command(spec->kind) ? EXIT_NOT_RUNNABLE : EXIT_FAILURE);
    }
    spawn_reset(spec);
    if (!exec_kind_is_command(spec->kind))
        spawn_copy(spec, error_fd);
    set_oom_score(task_oom_score);
    setrlimit(RLIMIT_NOFILE, &task_descriptor_limit);
    if (spec->kind == EXEC_TOOLBOX)
        spawn_toolbox(spec, busybox, error_fd);
    spawn_exec(spec, error_fd);
}

/* Returns the child's ID. */
static pid_t spawn(struct command *command, const struct exec_spec *spec, struct error *err) {
    int stdio[STDIO_COUNT] = {-1, -1, -1};
    pid_t pid = -1;
    if (process_io_open(&command->io, spec, -1, stdio, err) == 0 &&
        (pid = spawn_fork(NULL, NULL)) < 0)
        error_errno(err, "start the command");
    if (pid == 0)
        run_child(spec, stdio);
    for (int i = 0; i < STDIO_COUNT; i++)
        fd_close(&stdio[i]);
    return pid;
}

static struct source *command_start(const struct exec_spec *spec, callback_fn *on_processes_gone,
                                    struct error *err) {
    static const struct source_ops ops = {process_io_write,  process_io_end_input, process_io_pause,
                                          process_io_resize, command_signal,       command_hang_up,
                                          command_close};
    static const struct process_io_events events = {.on_drained = on_drained};
    struct command *command = NEW(struct command);
    *command = (struct command){{.source.ops = &ops, .events = &events},
                                .on_processes_gone = on_processes_gone};
    pid_t pid = spawn(command, spec, err);
    if (pid < 0) {
        command_close(&command->io.source);
        return NULL;
    }
    struct command *earlier = find_command(pid);
    if (earlier) /* the kernel reuses an ID only once its session is empty */
        unlist(earlier);
    command->processes = (struct process_session){pid, unlist, .ctx = command};
    command->is_listed = true;
    DL_APPEND(commands, command);
    process_io_start(&command->io);
    return &command->io.source;
}

bool sources_have_processes(void) {
    return commands;
}

/* Forwarded ports. */

/* Nomad tells a task its ports in variables, with '_' for what a name may not hold. */
static int find_port(const char *name, struct error *err) {
    AUTO_FREE char *variable = xasprintf("NOMAD_PORT_%s", name);
    for (char *c = variable; *c; c++)
        *c = isalnum((unsigned char)*c) || *c == '.' ? *c : '_';
    int64_t port;
    if (text_to_int(name, 1, UINT16_MAX, &port) ||
        text_to_int(getenv(variable) ?: "", 1, UINT16_MAX, &port))
        return (int)port;
    return error_set(err, ERR_INVALID,
                     "\"%s\" is neither a port's number nor a label of the allocation", name);
}

static struct source *dial(void *ports, const char *name, struct error *err) {
    int port = strings_contain(ports, name)
                   ? find_port(name, err)
                   : error_set(err, ERR_DENIED, "the session was not started for this port");
    if (port < 0 || descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the shim", err) < 0)
        return NULL;
    return socket_source_dial((uint16_t)port, "");
}

static void ports_free(void *ports) {
    if (ports)
        strings_clear(ports);
    free(ports);
}

static const struct multiplexer_server *server_with(struct quota *memory) {
    static struct quota descriptors = {.resource = "the shim's file descriptors"};
    static struct multiplexer_server server = {dial, ports_free, .descriptors = &descriptors};
    server.memory = memory;
    return &server;
}

static struct source *listen_on_port(const struct exec_spec *spec, struct quota *memory,
                                     struct error *err) {
    int port = exec_spec_listen_port(spec, err);
    return port < 0 ? NULL
                    : multiplexer_listen(server_with(memory), "", NULL, (uint16_t)port, "", err);
}

static struct source *forward_ports(const struct strings *names, struct quota *memory,
                                    struct error *err) {
    struct strings *ports = NEW(struct strings);
    VEC_EACH (char, name, names) {
        if (find_port(name, err) < 0) {
            error_wrap(err, "port %s", name);
            ports_free(ports);
            return NULL;
        }
        strings_add(ports, name);
    }
    return multiplexer_serve(server_with(memory), "", ports);
}

static struct source *forward_port(const struct exec_spec *spec, struct error *err) {
    int port = find_port(spec->target, err);
    if (port < 0)
        return NULL;
    return socket_source_dial(spec->is_trial ? 0 : (uint16_t)port, "");
}

struct source *sources_open(const struct exec_spec *spec, struct quota *memory,
                            callback_fn *on_processes_gone, struct error *err) {
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the shim", err) < 0)
        return NULL;
    if (spec->kind == EXEC_LISTEN)
        return listen_on_port(spec, memory, err);
    if (spec->kind == EXEC_FORWARD)
        return spec->ports.count ? forward_ports(&spec->ports, memory, err)
                                 : forward_port(spec, err);
    if (!exec_kind_is_command(spec->kind) && copy_load(err) < 0)
        return NULL;
    return command_start(spec, on_processes_gone, err);
}

/* A shell adds variables, and drops those whose names it cannot use. */
static int copy_environment(pid_t shell, struct error *err) {
    static struct buf variables; /* the environment points into it */
    AUTO_FREE char *path = xasprintf("/proc/%d/environ", shell);
    if (file_read(path, MAX_ENVIRONMENT_BYTES, &variables, err) < 0)
        return -1;
    clearenv();
    char *text = (char *)buf_text(&variables);
    for (char *each = text; each < text + variables.len; each += strlen(each) + 1)
        putenv(each);
    return 0;
}

int sources_init(pid_t shell, struct error *err) {
    static struct signal_watch children;
    AUTO_FREE char *directory = xasprintf("/proc/%d/cwd", shell);
    if (copy_environment(shell, err) < 0 || spawn_chdir(directory, err) < 0)
        return -1;
    getrlimit(RLIMIT_NOFILE, &task_descriptor_limit);
    descriptors_raise_limit();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal_watch_start(&children, SIGCHLD, on_children_changed, NULL);
    return 0;
}
