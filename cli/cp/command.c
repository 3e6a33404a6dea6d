#include "cli/cp/transfer.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/loop.h"
#include "cli/core/output.h"
#include "cli/cp/progress.h"
#include "cli/exec/caller.h"

#define MAX_COMPLAINT_BYTES KIB

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

struct transfer {
    struct caller *caller;
    struct watch watch;
    struct signal_watch signals[ARRAY_SIZE(watched_signals)];
    struct buf complaint; /* the unfinished line of the task's standard error */
    int pipe;
    bool is_upload, input_ended, has_complained, finished;
    int status, signal;
    struct error *err;
};

static void finish(struct transfer *transfer, int status) {
    if (!transfer->finished)
        transfer->status = status;
    transfer->finished = true;
    loop_stop();
}

static void hang_up(struct transfer *transfer, int status) {
    caller_control(transfer->caller, &(struct frame){.type = FRAME_HANGUP});
    finish(transfer, status);
}

static void send_archive(void *ctx) {
    static uint8_t bytes[FRAME_DATA_BYTES];
    struct transfer *transfer = ctx;
    if (transfer->input_ended || transfer->finished)
        return;
    size_t room = MIN(caller_room(transfer->caller), sizeof(bytes));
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

static void print_complaint(struct transfer *transfer) {
    if (!transfer->complaint.len)
        return;
    progress_erase();
    print_problem("in the task: %s", buf_text(&transfer->complaint));
    buf_clear(&transfer->complaint);
    transfer->has_complained = true;
}

static void take_complaints(struct transfer *transfer, struct span text) {
    while (text.len) {
        struct span next = span_take(&text, 1);
        if (*next.data != '\n')
            buf_append(&transfer->complaint, next);
        if (*next.data == '\n' || transfer->complaint.len == MAX_COMPLAINT_BYTES)
            print_complaint(transfer);
    }
}

static size_t on_output(void *ctx, const struct frame *frame) {
    struct transfer *transfer = ctx;
    if (transfer->finished)
        return 0;
    if (frame->type == FRAME_DATA && frame->stream == STREAM_STDERR)
        take_complaints(transfer, frame->data);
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

static void on_started(void *ctx, const json_t *fields) {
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

/* Either side's failure makes the other fail too, so only the cause is told. */
static int conclude(const struct transfer *transfer, enum worker_outcome outcome) {
    if (transfer->signal)
        return 128 + transfer->signal;
    if (outcome == WORKER_FAILED)
        return 1;
    if (outcome == WORKER_KILLED)
        return error_set(transfer->err, ERR_FAILED, "the process that copies here was killed");
    if (transfer->status < 0)
        return -1;
    if (transfer->status && !transfer->has_complained)
        return error_set(transfer->err, ERR_FAILED, "the copy ended in the task with status %d",
                         transfer->status);
    if (!transfer->status && outcome == WORKER_CUT_OFF)
        return error_set(transfer->err, ERR_PROTOCOL, "the archive was cut short");
    return transfer->status || outcome != WORKER_DONE;
}

int transfer_run(const struct api *api, const json_t *start, bool is_upload, struct worker *worker,
                 struct error *err) {
    static const struct caller_events events = {send_archive, on_started, on_output, on_finished,
                                                on_notice};
    struct transfer transfer = {.pipe = worker->pipe, .is_upload = is_upload, .err = err};
    transfer.caller = caller_start(api, start, true, &events, &transfer);
    watch_start(&transfer.watch, transfer.pipe, on_pipe_ready, &transfer);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        if (signal(watched_signals[i], SIG_IGN) != SIG_IGN) /* it is under nohup */
            signal_watch_start(&transfer.signals[i], watched_signals[i], on_signal, &transfer);
    loop_run();
    watch_stop(&transfer.watch);
    caller_free(transfer.caller);
    for (size_t i = 0; i < ARRAY_SIZE(watched_signals); i++)
        signal_watch_stop(&transfer.signals[i]);
    enum worker_outcome outcome = worker_finish(worker, transfer.status == 0);
    print_complaint(&transfer);
    progress_erase();
    return conclude(&transfer, outcome);
}
