#include "base/loop.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "base/vec.h"

static struct deferred *waiting;
static struct vec garbage;
static uv_idle_t before_sleep;
static bool stays_ignored[NSIG];

void loop_run(void) {
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

void loop_stop(void) {
    uv_stop(uv_default_loop());
}

void loop_step(void) {
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

uint64_t loop_now_ms(void) {
    return uv_now(uv_default_loop());
}

struct work {
    uv_work_t request;
    callback_fn *work, *done;
    void *ctx;
};

static void on_work(uv_work_t *request) {
    struct work *work = (struct work *)request;
    work->work(work->ctx);
}

static void on_work_done(uv_work_t *request, int status) {
    struct work *work = (struct work *)request;
    work->done(work->ctx);
    free(work);
}

void loop_work(callback_fn *work, callback_fn *done, void *ctx) {
    struct work *job = NEW(struct work);
    *job = (struct work){.work = work, .done = done, .ctx = ctx};
    uv_queue_work(uv_default_loop(), &job->request, on_work, on_work_done);
}

static void on_before_sleep(uv_idle_t *idle) {
    while (waiting) {
        struct deferred call = *waiting;
        defer_cancel(waiting);
        call.run(call.ctx);
    }
    VEC_EACH (void, memory, &garbage)
        free(memory);
    vec_clear(&garbage);
    uv_idle_stop(idle);
}

static void wake_before_sleep(void) {
    if (!before_sleep.loop)
        uv_idle_init(uv_default_loop(), &before_sleep);
    uv_idle_start(&before_sleep, on_before_sleep);
}

void free_later(void *memory) {
    vec_push(&garbage, memory);
    wake_before_sleep();
}

void defer(struct deferred *deferred, callback_fn *run, void *ctx) {
    if (deferred->run)
        return;
    deferred->run = run;
    deferred->ctx = ctx;
    DL_APPEND(waiting, deferred);
    wake_before_sleep();
}

void defer_cancel(struct deferred *deferred) {
    if (!deferred->run)
        return;
    DL_DELETE(waiting, deferred);
    deferred->run = NULL;
}

static void on_handle_closed(uv_handle_t *handle) {
    free(handle);
}

static void release(void *handle) {
    if (handle)
        uv_close(handle, on_handle_closed);
}

static void on_timer(uv_timer_t *handle) {
    struct timer *timer = handle->data;
    timer_stop(timer);
    timer->fire(timer->ctx);
}

void timer_start(struct timer *timer, uint64_t delay_ms, callback_fn *fire, void *ctx) {
    if (!timer->handle) {
        timer->handle = NEW(uv_timer_t);
        uv_timer_init(uv_default_loop(), timer->handle);
        timer->handle->data = timer;
    }
    timer->fire = fire;
    timer->ctx = ctx;
    uv_timer_start(timer->handle, on_timer, delay_ms, 0);
}

void timer_start_roughly(struct timer *timer, uint64_t delay_ms, callback_fn *fire, void *ctx) {
    uint64_t step_ms = MAX(delay_ms / 16, 1);
    timer_start(timer, delay_ms - (loop_now_ms() + delay_ms) % step_ms, fire, ctx);
}

void timer_stop(struct timer *timer) {
    release(TAKE(timer->handle));
}

static void on_poll(uv_poll_t *handle, int status, int events) {
    struct watch *watch = handle->data;
    if (status < 0) { /* libuv has stopped polling */
        events = watch->events | WATCH_ERROR;
        watch->events = 0;
    }
    watch->ready(watch->ctx, events);
}

bool watch_start(struct watch *watch, int fd, watch_fn *ready, void *ctx) {
    AUTO_FREE uv_poll_t *handle = NEW(uv_poll_t);
    if (uv_poll_init(uv_default_loop(), handle, fd) < 0)
        return false;
    handle->data = watch;
    *watch = (struct watch){.handle = TAKE(handle), .ready = ready, .ctx = ctx};
    return true;
}

/* libuv makes non-blocking what it is given, but then knows only its number. So it is given a
 * stand-in, whose number the descriptor then takes. */
bool watch_start_shared(struct watch *watch, int *fd, watch_fn *ready, void *ctx) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
        return false;
    close(pair[1]);
    if (!watch_start(watch, pair[0], ready, ctx) || dup2(*fd, pair[0]) < 0) {
        watch_stop(watch);
        close(pair[0]);
        return false;
    }
    fcntl(pair[0], F_SETFD, FD_CLOEXEC);
    close(*fd);
    *fd = pair[0];
    return true;
}

void watch_set(struct watch *watch, int events) {
    if (!watch->handle || events == watch->events)
        return;
    watch->events = events;
    uv_poll_start(watch->handle, events, on_poll);
}

void watch_stop(struct watch *watch) {
    release(TAKE(watch->handle));
}

static void on_signal(uv_signal_t *handle, int number) {
    struct signal_watch *watch = handle->data;
    watch->caught(watch->ctx, number);
}

void signals_keep_ignored(void) {
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        stays_ignored[number] = number != SIGCHLD && number != SIGCONT && number != SIGWINCH &&
                                sigaction(number, NULL, &action) == 0 &&
                                action.sa_handler == SIG_IGN;
    }
}

bool signal_stays_ignored(int number) {
    return stays_ignored[number];
}

void signal_watch_start(struct signal_watch *watch, int number, void (*caught)(void *, int),
                        void *ctx) {
    if (stays_ignored[number]) {
        *watch = (struct signal_watch){0};
        return;
    }
    *watch = (struct signal_watch){.handle = NEW(uv_signal_t), .caught = caught, .ctx = ctx};
    uv_signal_init(uv_default_loop(), watch->handle);
    watch->handle->data = watch;
    uv_signal_start(watch->handle, on_signal, number);
    uv_unref((uv_handle_t *)watch->handle);
}

void signal_watch_stop(struct signal_watch *watch) {
    release(TAKE(watch->handle));
}
