/* Wall-clock times and durations, in nanoseconds, and their text forms. */
#pragma once

#include "base/error.h"

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)
#define MINUTE_NS (60 * SECOND_NS)
#define HOUR_NS (60 * MINUTE_NS)

/* Since the Unix epoch. */
int64_t clock_now_ns(void);
/* The time by which to decide what is old enough to delete. It is never ahead of clock_now_ns, and
 * follows a forward jump only once that has lasted an hour. Call only on the loop. */
int64_t clock_settled_ns(void);

/* RFC 3339. The formatted text is in UTC, to free. Times before 1970 read as 0. */
char *time_format(int64_t unix_ns);
MUST_USE int time_parse(const char *text, int64_t *unix_ns, struct error *err);

/* Go's form, such as "1h30m0s" or "250ms". Negative durations are refused. */
char *duration_format(int64_t ns);
MUST_USE int duration_parse(const char *text, int64_t *ns, struct error *err);
