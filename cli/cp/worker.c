#include "cli/cp/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/cp/progress.h"
#include "cli/cp/repack.h"
#include "copy/copy.h"

#define STREAM_END_SECONDS 1

struct work {
    struct progress progress;
    int archive, answer;
    bool is_yes;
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

static bool await_answer(void *ctx) {
    struct work *work = ctx;
    if (work->answer >= 0)
        work->is_yes = read(work->answer, &(char){0}, 1) == 1;
    fd_close(&work->answer);
    return work->is_yes;
}

/* The task's tar sends a file that changed as if it were intact. Only its exit status shows the
 * fault, so wait for that. */
static bool confirm(void *ctx) {
    const struct work *work = ctx;
    drain(work->archive);
    return await_answer(ctx);
}

static void advance(void *ctx, const char *name, size_t len, int64_t done, int64_t size) {
    progress_advance(&((struct work *)ctx)->progress, name, len, done, size);
}

static void limit_life(int number) {
    alarm(STREAM_END_SECONDS);
}

/* A signal ends the session, and the worker then needs a moment to mark its output as cut. */
static int write_stream(int fd, const char *top_name, const struct copy_events *events,
                        struct error *err) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction action = {.sa_handler = limit_life, .sa_flags = SA_RESTART};
    signal(SIGALRM, SIG_DFL);
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
        if (signal(fatal[i], SIG_IGN) != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
    return repack(fd, STDOUT_FILENO, top_name, events, err);
}

static enum worker_outcome work(int fd, int answer, const char *path, const char *top_name) {
    struct error err;
    struct work state = {.archive = fd, .answer = answer};
    struct copy_events events = {print_copy_error, isatty(STDERR_FILENO) ? advance : NULL, &state,
                                 confirm, await_answer};
    signal(SIGPIPE, SIG_IGN);
    int result;
    if (text_equal(path, "-"))
        result = top_name ? write_stream(fd, top_name, &events, &err)
                          : repack(STDIN_FILENO, fd, NULL, &events, &err);
    else
        result = top_name ? copy_unpack(fd, path, top_name, false, &events, &err)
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
    int ends[2], answer[2];
    if (copy_load(err) < 0)
        return -1;
    if (pipe(answer) < 0)
        return error_errno(err, "make a pipe");
    AUTO_CLOSE int their_answer = answer[0];
    *worker = (struct worker){
        .answer = answer[1], .is_stream = text_equal(path, "-"), .is_packer = !top_name};
    if (pipe(ends) < 0) {
        error_errno(err, "make a pipe");
        fd_close(&worker->answer);
        return -1;
    }
    AUTO_CLOSE int theirs = ends[top_name ? 0 : 1];
    worker->pipe = ends[top_name ? 1 : 0];
#ifdef F_SETPIPE_SZ
    fcntl(theirs, F_SETPIPE_SZ, COPY_PIPE_BYTES);
#endif
    /* if SIGCHLD was inherited as ignored, the exit status would be lost */
    signal(SIGCHLD, SIG_DFL);
    worker->pid = fork();
    if (worker->pid > 0)
        return 0;
    if (worker->pid < 0)
        error_errno(err, "start a process");
    fd_close(&worker->pipe);
    fd_close(&worker->answer);
    if (worker->pid == 0)
        _exit((int)work(theirs, their_answer, path, top_name));
    return -1;
}

void worker_answer(struct worker *worker, bool is_yes) {
    if (is_yes && worker->answer >= 0)
        dprintf(worker->answer, "y");
    fd_close(&worker->answer);
}

enum worker_outcome worker_finish(struct worker *worker, bool has_task_succeeded,
                                  bool was_signalled) {
    worker_answer(worker, has_task_succeeded && !worker->is_packer);
    /* It may be waiting for standard input or output, and then does not see the pipe close. */
    bool is_stopped =
        worker->is_stream && (worker->is_packer ? !has_task_succeeded : was_signalled);
    if (is_stopped)
        kill(worker->pid, worker->is_packer ? SIGKILL : SIGTERM);
    fd_close(&worker->pipe);
    int status;
    while (waitpid(worker->pid, &status, 0) < 0)
        if (errno != EINTR)
            return WORKER_KILLED;
    if (WIFEXITED(status))
        return (enum worker_outcome)WEXITSTATUS(status);
    return is_stopped ? WORKER_CUT_OFF : WORKER_KILLED;
}
