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

/* The wall clock without its jumps: it follows one, forward or back, only once that has lasted as
 * long as it is large, or a day. Call these four only on the loop. */
int64_t clock_steady_ns(void);
/* Goes on from a steady time that an earlier process saved, taking the time since as a jump. */
void clock_resume(int64_t steady_ns);
/* The time by which to decide what is old enough to delete: the earlier of the two clocks. */
int64_t clock_settled_ns(void);
/* The time with which to date what is deleted by age: the later of the two. */
int64_t clock_stamp_ns(void);

/* RFC 3339. The formatted text is in UTC, to free. Times before 1970 read as 0. */
char *time_format(int64_t unix_ns);
MUST_USE int time_parse(const char *text, int64_t *unix_ns, struct error *err);

/* Go's form, such as "1h30m0s" or "250ms". Negative durations are refused. */
char *duration_format(int64_t ns);
MUST_USE int duration_parse(const char *text, int64_t *ns, struct error *err);
