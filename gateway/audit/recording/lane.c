#include "gateway/audit/recording/lane.h"

#include <utlist.h>

static void advance(struct lane *lane);

static void work(void *ctx) {
    const struct lane_job *job = ((struct lane *)ctx)->running;
    job->work(job->ctx);
}

static void on_worked(void *ctx) {
    struct lane *lane = ctx;
    lane->running->done(lane->running->ctx);
    lane->running = NULL;
    advance(lane);
}

static void advance(struct lane *lane) {
    if (lane->running)
        return;
    struct lane_job *job = lane->waiting;
    if (!job) {
        if (lane->on_drained)
            defer(&lane->drained, lane->on_drained, lane->ctx);
        return;
    }
    defer_cancel(&lane->drained);
    DL_DELETE(lane->waiting, job);
    lane->running = job;
    if (job->begin)
        job->begin(job->ctx);
    loop_work(work, on_worked, lane);
}

void lane_add(struct lane *lane, struct lane_job *job) {
    DL_APPEND(lane->waiting, job);
    advance(lane);
}

void lane_drain(struct lane *lane, callback_fn *done, void *ctx) {
    lane->on_drained = done;
    lane->ctx = ctx;
    advance(lane);
}
