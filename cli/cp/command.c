/* `alloc cp`: joins the copy's session to the worker process on this side. */
#include "cli/core/api.h"
#include "cli/cp/worker.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/cp/progress.h"
#include "cli/cp/remains.h"
#include "cli/exec/caller.h"
#include "copy/copy.h"
#include "model/exec/exec.h"
#include <sys/stat.h>

#define MAX_ERROR_LINE_BYTES KIB
#define HANGUP_ANSWER_MS 2000
#define SPARSE_ANSWER_MS 3000 /* a task whose supervisor is older gives none */

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

struct transfer {
    struct caller *caller;
    struct worker *worker;
    struct timer answer; /* to a hang-up */
    struct timer sparse_answer;
    struct watch watch;
    struct signal_watch signals[ARRAY_SIZE(watched_signals)];
    struct buf error_line; /* the unfinished line of the task's standard error */
    int pipe;
    bool is_upload, has_started, input_ended, has_printed_error, finished;
    int status, signal;
    struct error *err;
};

static void finish(struct transfer *transfer, int status) {
    if (!transfer->finished)
        transfer->status = status;
    transfer->finished = true;
    loop_stop();
}

static void on_no_answer(void *ctx) {
    loop_stop();
}

/* In an upload the hang-up waits behind the data, and an exit could reset the connection before it
 * is through. The task would then keep its draft until the session's grace is over. */
static void hang_up(struct transfer *transfer, int status) {
    bool is_sent = caller_control(transfer->caller, &(struct frame){.type = FRAME_HANGUP});
    if (!is_sent || !transfer->is_upload || transfer->finished) {
        finish(transfer, status);
        return;
    }
    transfer->status = status;
    transfer->finished = true;
    watch_set(&transfer->watch, 0);
    timer_start(&transfer->answer, HANGUP_ANSWER_MS, on_no_answer, NULL);
}

static void send_archive(void *ctx) {
    static uint8_t bytes[FRAME_DATA_BYTES];
    struct transfer *transfer = ctx;
    if (transfer->input_ended || transfer->finished)
        return;
    size_t room = MIN(caller_input_window(transfer->caller), sizeof(bytes));
    if (transfer->is_upload)
        watch_set(&transfer->watch, room ? WATCH_READ : 0);
    if (!room)
        return;
    ssize_t len = transfer->is_upload ? read(transfer->pipe, bytes, room) : 0;
    if (len > 0) {
        caller_write(transfer->caller, span_of(bytes, (size_t)len));
    } else if (len == 0) {
        transfer->input_ended = true;
        if (transfer->is_upload)
            watch_stop(&transfer->watch);
        caller_end_input(transfer->caller);
    } else if (errno != EAGAIN && errno != EINTR) {
        hang_up(transfer, error_errno(transfer->err, "read the archive"));
    }
}

static void on_pipe_ready(void *ctx, int events) {
    struct transfer *transfer = ctx;
    watch_set(&transfer->watch, transfer->is_upload ? WATCH_READ : 0);
    if (transfer->is_upload)
        send_archive(transfer);
    else
        caller_retry(transfer->caller);
}

static void print_error_line(struct transfer *transfer) {
    if (!transfer->error_line.len)
        return;
    progress_erase();
    print_problem("in the task: %s", buf_text(&transfer->error_line));
    buf_clear(&transfer->error_line);
    transfer->has_printed_error = true;
}

static void collect_error_lines(struct transfer *transfer, struct span text) {
    while (text.len) {
        struct span next = span_take(&text, 1);
        if (*next.data != '\n')
            buf_append(&transfer->error_line, next);
        if (*next.data == '\n' || transfer->error_line.len == MAX_ERROR_LINE_BYTES)
            print_error_line(transfer);
    }
}

static size_t on_output(void *ctx, const struct frame *frame) {
    struct transfer *transfer = ctx;
    if (transfer->finished) /* an upload's exit comes behind its output */
        return transfer->is_upload ? frame_units(frame) : 0;
    if (frame->type == FRAME_DATA && frame->stream == STREAM_STDERR)
        collect_error_lines(transfer, frame->data);
    else if (frame->type == FRAME_DATA && frame->data.len && transfer->is_upload)
        worker_answer(transfer->worker, *frame->data.data == *SPARSE_YES);
    if (frame->type != FRAME_DATA || frame->stream == STREAM_STDERR || transfer->is_upload)
        return frame_units(frame);
    struct span rest = frame->data;
    ssize_t len;
    while (rest.len && (len = write(transfer->pipe, rest.data, rest.len)) > 0)
        span_take(&rest, (size_t)len);
    if (rest.len && errno == EAGAIN)
        watch_set(&transfer->watch, WATCH_WRITE);
    else if (rest.len)
        hang_up(transfer, error_errno(transfer->err, "pass the archive on"));
    return frame->data.len - rest.len;
}

static void on_no_sparse_answer(void *worker) {
    worker_answer(worker, false);
}

static void on_started(void *ctx, const json_t *fields) {
    struct transfer *transfer = ctx;
    transfer->has_started = true;
    if (transfer->is_upload)
        timer_start(&transfer->sparse_answer, SPARSE_ANSWER_MS, on_no_sparse_answer,
                    transfer->worker);
    send_archive(ctx);
}

static void on_finished(void *ctx, int status, const struct error *err) {
    struct transfer *transfer = ctx;
    if (err && !transfer->finished)
        *transfer->err = *err;
    else if (status < 0 && !transfer->finished)
        error_set(transfer->err, ERR_PROTOCOL, "the copy was detached");
    finish(transfer, MAX(status, -1));
}

static void on_notice(void *ctx, const char *text) {
    progress_erase();
    if (isatty(STDERR_FILENO))
        print_problem("%s", text);
}

static void on_signal(void *ctx, int number) {
    struct transfer *transfer = ctx;
    transfer->signal = number;
    hang_up(transfer, 1);
}

/* A failure on one side makes the other side fail too, so only the original cause is reported. */
static int conclude(const struct transfer *transfer, enum worker_outcome outcome) {
    if (transfer->signal)
        return 128 + transfer->signal;
    if (outcome == WORKER_FAILED)
        return 1;
    if (outcome == WORKER_KILLED)
        return error_set(transfer->err, ERR_FAILED, "the process that copies here was killed");
    if (transfer->status < 0)
        return -1;
    if (transfer->status && !transfer->has_printed_error)
        return error_set(transfer->err, ERR_FAILED, "the copy ended in the task with status %d",
                         transfer->status);
    if (!transfer->status && outcome == WORKER_CUT_OFF)
        return error_set(transfer->err, ERR_PROTOCOL, "the archive was cut short");
    return transfer->status || outcome != WORKER_DONE;
}

static void transfer_run(struct transfer *transfer, const struct api *api, const json_t *start) {
    static const struct caller_events events = {send_archive, on_started, on_output, on_finished,
                                                .on_notice = on_notice};
    transfer->caller = caller_start(api, start, true, &events, transfer);
    watch_start(&transfer->watch, transfer->pipe, on_pipe_ready, transfer);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        signal_watch_start(&transfer->signals[i], watched_signals[i], on_signal, transfer);
    loop_run();
    watch_stop(&transfer->watch);
    timer_stop(&transfer->answer);
    timer_stop(&transfer->sparse_answer);
    caller_free(transfer->caller);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        signal_watch_stop(&transfer->signals[i]);
}

/* The colon of ALLOC:PATH, or NULL for a local path. */
static const char *find_colon(const char *argument, bool may_have_slash) {
    if (*argument == '/' || text_after(argument, "./") || text_after(argument, "../"))
        return NULL;
    const char *mark = strpbrk(argument, may_have_slash ? ":" : ":/");
    return mark && *mark == ':' && mark != argument ? mark : NULL;
}

static int check_paths(const char *local, const struct exec_spec *spec, struct error *err) {
    struct stat status;
    if (!*local)
        return error_set(err, ERR_INVALID, "the local path is empty");
    bool is_stream = text_equal(local, "-"), is_upload = spec->kind == EXEC_UPLOAD;
    if (is_stream && isatty(is_upload ? STDIN_FILENO : STDOUT_FILENO))
        return error_set(
            err, ERR_INVALID,
            "- is a tar stream, and standard %s is a terminal; write a file of that name as ./-",
            is_upload ? "input" : "output");
    if (is_upload && !is_stream && lstat(local, &status) < 0)
        return error_errno(err, "%s", local);
    return exec_spec_validate(spec, err);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *source = invocation->args.items[0], *destination = invocation->args.items[1];
    /* A job's ID may have slashes, but logs/a:b is local if the other path names the task. */
    bool has_slash = flag_bool(invocation, "job", false) && !find_colon(source, false) &&
                     !find_colon(destination, false);
    bool is_upload = find_colon(destination, has_slash);
    const char *local = is_upload ? source : destination;
    const char *remote = is_upload ? destination : source, *colon = find_colon(remote, has_slash);
    if (!colon || find_colon(local, has_slash))
        return error_set(err, ERR_INVALID,
                         "exactly one of the paths must be ALLOC:PATH, or with -job JOB:PATH; "
                         "write a local name that "
                         "has a colon as ./NAME");
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    spec->kind = is_upload ? EXEC_UPLOAD : EXEC_DOWNLOAD;
    spec->is_sparse = true;
    text_replace(&spec->target, colon[1] ? colon + 1 : ".");
    text_replace(&spec->user, flag_string(invocation, "user", ""));
    if (check_paths(local, spec, err) < 0)
        return -1;
    AUTO_FREE char *owner = xstrndup(remote, (size_t)(colon - remote));
    json_auto_t *start = record_encode(&exec_spec_type, spec);
    json_set_text(start, flag_bool(invocation, "job", false) ? "JobID" : "AllocID", owner);
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    json_set_text(start, "Group", flag_string(invocation, "group", ""));
    caller_read_flags(invocation, start);

    struct worker worker;
    AUTO_FREE char *top_name = is_upload ? NULL : copy_top_name(spec->target);
    if (worker_start(&worker, local, top_name, err) < 0)
        return -1;
    struct transfer transfer = {
        .worker = &worker, .pipe = worker.pipe, .is_upload = is_upload, .err = err};
    transfer_run(&transfer, api, start);
    /* Asked only after a refusal, so that a copy from a running task needs no right to read jobs.
     */
    if (!is_upload && transfer.status < 0 && !transfer.has_started && err->code < ERR_FULL) {
        transfer.status = copy_remains(api, invocation, owner, spec->target, worker.pipe, err);
        transfer.has_printed_error = true;
    }
    enum worker_outcome outcome = worker_finish(&worker, transfer.status == 0, transfer.signal);
    print_error_line(&transfer);
    progress_erase();
    return conclude(&transfer, outcome);
}

const struct command alloc_cp_command = {
    .name = "alloc cp",
    .arguments = "SOURCE ALLOC:PATH | ALLOC:PATH DESTINATION",
    .summary = "Copy a file or a tree into or out of a task.",
    .details =
        "Paths mean what they do to cp -r; in the task they start at its directory. Modes,\n"
        "times and links are kept, and a file appears whole or not at all. It takes the\n"
        "rights of alloc exec. From a task that has ended, a download takes read-job and\n"
        "read-fs, and reaches what alloc fs shows. The local path - is a tar stream on stdout,\n"
        "or one on stdin that is unpacked into a folder.\n"
        "\n"
        "  orch alloc cp app.conf 8f3c:local/\n"
        "  orch alloc cp -job web:local/reports .\n"
        "  tar -cz conf static | orch alloc cp - 8f3c:local/",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name, and pick one of its running allocations."},
            {"group", FLAG_STRING, "GROUP", "With -job: an allocation of this group."},
            {"task", FLAG_STRING, "TASK", "The task, if the allocation has several."},
            {"user", FLAG_STRING, "USER", "Read and write as this user; needs alloc-exec-as."},
            CALLER_FLAGS,
            {0},
        },
    .min_args = 2,
    .max_args = 2,
    .call = run,
};
