#include "cli/cp/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/core/output.h"
#include "cli/cp/progress.h"
#include "copy/copy.h"

struct work {
    struct progress progress;
    int archive, success_event;
};

static void print_copy_error(void *ctx, const char *why) {
    progress_erase();
    print_problem("%s", why);
}

/* Another tar pads its archives, and its writer must not see a broken pipe for that. */
static void drain(int fd) {
    char padding[16 * KIB];
    while (read(fd, padding, sizeof(padding)) > 0)
        continue;
}

/* The task's tar sends a file that changed as if it were intact. Only its exit status shows the
 * fault, so wait for that. */
static bool confirm(void *ctx) {
    const struct work *work = ctx;
    drain(work->archive);
    return eventfd_read(work->success_event, &(eventfd_t){0}) == 0;
}

static void advance(void *ctx, const char *name, size_t len, int64_t done, int64_t size) {
    progress_advance(&((struct work *)ctx)->progress, name, len, done, size);
}

static enum worker_outcome work(int fd, int success_event, const char *path, const char *top_name) {
    struct error err;
    struct work state = {.archive = fd, .success_event = success_event};
    struct copy_events events = {print_copy_error, isatty(STDERR_FILENO) ? advance : NULL, &state,
                                 confirm};
    signal(SIGPIPE, SIG_IGN);
    int result = top_name ? copy_unpack(fd, path, top_name, &events, &err)
                          : copy_pack(path, fd, &events, &err);
    if (result < 0 && err.code == ERR_GONE)
        return WORKER_CUT_OFF;
    if (result < 0) {
        print_copy_error(NULL, err.message);
        return WORKER_FAILED;
    }
    if (top_name)
        drain(fd);
    return result ? WORKER_INCOMPLETE : WORKER_DONE;
}

int worker_start(struct worker *worker, const char *path, const char *top_name, struct error *err) {
    static bool is_loaded;
    int ends[2];
    if (!is_loaded && copy_load(err) < 0)
        return -1;
    is_loaded = true;
    worker->success_event = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (worker->success_event < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        error_errno(err, "make a pipe");
        fd_close(&worker->success_event);
        return -1;
    }
    AUTO_CLOSE int theirs = ends[top_name ? 0 : 1];
    worker->pipe = ends[top_name ? 1 : 0];
    fcntl(theirs, F_SETPIPE_SZ, COPY_PIPE_BYTES);
    /* if SIGCHLD was inherited as ignored, the exit status would be lost */
    signal(SIGCHLD, SIG_DFL);
    worker->pid = fork();
    if (worker->pid > 0)
        return 0;
    fd_close(&worker->pipe);
    if (worker->pid == 0)
        _exit((int)work(theirs, worker->success_event, path, top_name));
    error_errno(err, "start a process");
    fd_close(&worker->success_event);
    return -1;
}

enum worker_outcome worker_finish(struct worker *worker, bool has_task_succeeded) {
    if (has_task_succeeded)
        eventfd_write(worker->success_event, 1);
    fd_close(&worker->success_event);
    fd_close(&worker->pipe);
    int status;
    while (waitpid(worker->pid, &status, 0) < 0)
        if (errno != EINTR)
            return WORKER_KILLED;
    return WIFEXITED(status) ? (enum worker_outcome)WEXITSTATUS(status) : WORKER_KILLED;
}
