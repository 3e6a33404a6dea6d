/* Cuts the entries of a recording down to its limit, in each direction by itself. No I/O.
 *
 * Two kinds of bytes are not counted: unverified ones, with which a shim could use up the limit,
 * and those of an entry that is sent again. A home has only a window of either to send. */
#pragma once

#include "home/frame.h"

/* Set `limit`, which is 0 for none; zero the rest. */
struct limiter {
    int64_t limit;
    struct recording_count count;
    size_t uncounted_bytes;
};

/* When a journal starts or is joined. `stored` is an earlier keeper's count, and may be NULL. */
void limiter_resume(struct limiter *limiter, const struct recording_count *stored);
/* Returns what to record in place of `entry`, from which it may borrow. */
struct frame limiter_pass(struct limiter *limiter, const struct frame *entry);
/* Whether it has dropped bytes that it did not count, for being more than a home can have. */
bool limiter_is_abused(const struct limiter *limiter);

static inline bool limiter_has_cut(const struct limiter *limiter, enum direction direction) {
    return limiter->count.bytes[direction] > limiter->limit;
}
