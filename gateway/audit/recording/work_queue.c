#include "gateway/audit/recording/work_queue.h"

#include <signal.h>
#include <sys/resource.h>
#include <utlist.h>

#define BACKGROUND_NICENESS 5
#define MAX_NICENESS 19

struct background {
    uv_async_t finished;
    uv_thread_t thread;
    struct work_queue *work_queue;
};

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

/* On Linux a thread has its own priority, which its children inherit. */
static void run_thread(void *ctx) {
    struct background *background = ctx;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    setpriority(PRIO_PROCESS, 0,
                MIN(getpriority(PRIO_PROCESS, 0) + BACKGROUND_NICENESS, MAX_NICENESS));
    work(background->work_queue);
    uv_async_send(&background->finished);
}

static void free_handle(uv_handle_t *handle) {
    free(handle);
}

static void on_thread_finished(uv_async_t *handle) {
    struct background *background = CONTAINER_OF(handle, struct background, finished);
    pthread_detach(background->thread);
    uv_close((uv_handle_t *)handle, free_handle);
    on_worked(background->work_queue);
}

static bool start_thread(struct work_queue *work_queue) {
    struct background *background = NEW(struct background);
    background->work_queue = work_queue;
    uv_async_init(uv_default_loop(), &background->finished, on_thread_finished);
    if (uv_thread_create(&background->thread, run_thread, background) == 0)
        return true;
    uv_close((uv_handle_t *)&background->finished, free_handle);
    return false;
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
    if (!work_queue->is_in_background || !start_thread(work_queue))
        loop_work(work, on_worked, work_queue);
}

void work_queue_add(struct work_queue *work_queue, struct work_item *job) {
    DL_APPEND(work_queue->waiting, job);
    advance(work_queue);
}

bool work_queue_withdraw(struct work_queue *work_queue, struct work_item *job) {
    if (work_queue->running == job)
        return false;
    DL_DELETE(work_queue->waiting, job);
    return true;
}

void work_queue_drain(struct work_queue *work_queue, callback_fn *done, void *ctx) {
    work_queue->on_drained = done;
    work_queue->ctx = ctx;
    advance(work_queue);
}
