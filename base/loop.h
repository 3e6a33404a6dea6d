/* The process's one event loop, over libuv.
 *
 * Timers, watches and deferred calls are embedded in their owner and start zeroed. Stopping one is
 * always safe and is all the clean-up it needs. Two rules keep lifetimes simple everywhere:
 * a function never calls its caller back before it returns, and an object that is closed stops its
 * events at once but is released with free_later, so code further up the stack can still read it.
 */
#pragma once

#include <uv.h>

#include "base/memory.h"

typedef void callback_fn(void *ctx);

/* Runs until loop_stop, or until nothing is left to wait for. */
void loop_run(void);
void loop_stop(void);
/* Runs what is ready without waiting. */
void loop_step(void);
/* Monotonic, and fixed within one turn of the loop. */
uint64_t loop_now_ms(void);
/* Runs `work` on another thread, then `done` on the loop. `ctx` must live until then. */
void loop_work(callback_fn *work, callback_fn *done, void *ctx);

/* Frees `memory` once the current callback has returned. */
void free_later(void *memory);

/* A call made after the current callback and before the loop sleeps. */
struct deferred {
    struct deferred *prev, *next;
    callback_fn *run;
    void *ctx;
};

/* Does nothing if the call is already waiting. */
void defer(struct deferred *deferred, callback_fn *run, void *ctx);
void defer_cancel(struct deferred *deferred);

/* Fires once. Starting a running timer moves it. */
struct timer {
    uv_timer_t *handle;
    callback_fn *fire;
    void *ctx;
};

void timer_start(struct timer *timer, uint64_t delay_ms, callback_fn *fire, void *ctx);
/* Up to a sixteenth early, so that the ticks of many connections share their wake-ups. */
void timer_start_roughly(struct timer *timer, uint64_t delay_ms, callback_fn *fire, void *ctx);
void timer_stop(struct timer *timer);
static inline bool timer_is_running(const struct timer *timer) {
    return timer->handle;
}

/* Level-triggered readiness of a descriptor. Stop the watch before closing the descriptor. */
enum {
    WATCH_READ = UV_READABLE,
    WATCH_WRITE = UV_WRITABLE,
    WATCH_HANGUP = UV_DISCONNECT,
    WATCH_ERROR = 0x100, /* reported with every event that is watched; they must then be set anew */
};

typedef void watch_fn(void *ctx, int events);

struct watch {
    uv_poll_t *handle;
    int events;
    watch_fn *ready;
    void *ctx;
};

/* Makes `fd` non-blocking. False if it cannot be watched, as a regular file cannot. */
bool watch_start(struct watch *watch, int fd, watch_fn *ready, void *ctx);
/* Leaves the flags alone, for a descriptor that other programs share. It must be one that can be
 * watched, and is moved to another number. */
bool watch_start_shared(struct watch *watch, int *fd, watch_fn *ready, void *ctx);
/* Cheap when nothing changes, and does nothing on a stopped watch. */
void watch_set(struct watch *watch, int events);
void watch_stop(struct watch *watch);

/* Calls `caught` on the loop for each delivery of a signal. Does not keep the loop running. */
struct signal_watch {
    uv_signal_t *handle;
    void (*caught)(void *ctx, int number);
    void *ctx;
};

/* From now on, a signal that is ignored at this moment is never watched, as nohup expects. Those
 * that only bring news, such as SIGCHLD, still are. */
void signals_keep_ignored(void);
bool signal_stays_ignored(int number);
void signal_watch_start(struct signal_watch *watch, int number, void (*caught)(void *, int),
                        void *ctx);
void signal_watch_stop(struct signal_watch *watch);
