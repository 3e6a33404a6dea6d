/* Stands in for libuv's clock and timers, so that the machine's speed cannot change a run. Time
 * passes, and timers fire, only in virtual_clock_advance. */
#pragma once

#include "base/loop.h"

static uint64_t virtual_now_ms;

// NOLINTBEGIN(misc-definitions-in-headers): each program that includes this is one file
uint64_t uv_now(const uv_loop_t *loop) {
    return virtual_now_ms;
}

int uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat) {
    handle->timer_cb = cb;
    handle->timeout = virtual_now_ms + MIN(timeout, UINT64_MAX - virtual_now_ms);
    return 0;
}
// NOLINTEND(misc-definitions-in-headers)

static inline void fire_if_due(uv_handle_t *handle, void *unused) {
    uv_timer_t *timer = (uv_timer_t *)handle;
    if (handle->type == UV_TIMER && !uv_is_closing(handle) && timer->timeout <= virtual_now_ms)
        timer->timer_cb(timer);
}

static inline void virtual_clock_advance(uint64_t delay_ms) {
    virtual_now_ms += delay_ms;
    uv_walk(uv_default_loop(), fire_if_due, NULL);
    loop_step();
}
