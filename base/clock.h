/* Wall-clock times and durations, in nanoseconds, and their text forms. */
#pragma once

#include "base/error.h"

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)
#define MINUTE_NS (60 * SECOND_NS)
#define HOUR_NS (60 * MINUTE_NS)
#define DAY_NS (24 * HOUR_NS)

/* Since the Unix epoch. */
int64_t clock_now_ns(void);

/* The wall clock without its jumps. A jump, forward or back, is accepted only once it has lasted as
 * long as its size, or a day. Call this function and the next three only on the loop. */
int64_t clock_steady_ns(void);
/* Continues from a steady time that an earlier process saved. The time since then counts as a
 * jump. */
void clock_resume(int64_t steady_ns);
/* For deciding what is old enough to delete: the earlier of the wall clock and the steady clock. */
int64_t clock_settled_ns(void);
/* For dating what is later deleted by age: the later of the wall clock and the steady clock. */
int64_t clock_stamp_ns(void);

/* RFC 3339. The formatted text is in UTC, to free. Times before 1970 read as 0. */
char *time_format(int64_t unix_ns);
MUST_USE int time_parse(const char *text, int64_t *unix_ns, struct error *err);

/* Go's form, such as "1h30m0s" or "250ms". Negative durations are refused. */
char *duration_format(int64_t ns);
MUST_USE int duration_parse(const char *text, int64_t *ns, struct error *err);
