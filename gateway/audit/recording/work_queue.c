#include "gateway/audit/recording/work_queue.h"

#include <utlist.h>

static void advance(struct work_queue *work_queue);

static void work(void *ctx) {
    const struct work_item *job = ((struct work_queue *)ctx)->running;
    job->work(job->ctx);
}

static void on_worked(void *ctx) {
    struct work_queue *work_queue = ctx;
    work_queue->running->done(work_queue->running->ctx);
    work_queue->running = NULL;
    advance(work_queue);
}

static void advance(struct work_queue *work_queue) {
    if (work_queue->running)
        return;
    struct work_item *job = work_queue->waiting;
    if (!job) {
        if (work_queue->on_drained)
            defer(&work_queue->drained, work_queue->on_drained, work_queue->ctx);
        return;
    }
    defer_cancel(&work_queue->drained);
    DL_DELETE(work_queue->waiting, job);
    work_queue->running = job;
    if (job->begin)
        job->begin(job->ctx);
    loop_work(work, on_worked, work_queue);
}

void work_queue_add(struct work_queue *work_queue, struct work_item *job) {
    DL_APPEND(work_queue->waiting, job);
    advance(work_queue);
}

void work_queue_drain(struct work_queue *work_queue, callback_fn *done, void *ctx) {
    work_queue->on_drained = done;
    work_queue->ctx = ctx;
    advance(work_queue);
}
