/* Cron expressions, as Nomad's library cronexpr reads them. No I/O and no clock. */
#pragma once

#include "model/job/time_zone.h"

#define CRON_NEVER INT64_MAX

/* A bit for each value, counted from the least that its field allows. */
struct cron_set {
    uint64_t words[3];
};

struct cron {
    struct cron_set seconds, minutes, hours, days, months, weekdays, years;
    bool takes_any_day, takes_any_weekday; /* the field has "*" or "?" */
    struct cron_set nearest_workdays;      /* 15W */
    bool has_last_day, has_last_workday;   /* L and LW */
    struct cron_set nth_weekdays[5];       /* 5#1 to 5#5 */
    struct cron_set last_weekdays;         /* 5L */
};

MUST_USE int cron_parse(const char *text, struct cron *cron, struct error *err);
/* The first Unix second later than `after` at which the zone's clocks show a time that matches, or
 * CRON_NEVER. So a time that the clocks skip does not match, and one that they repeat matches
 * twice.
 */
int64_t cron_next(const struct cron *cron, const struct time_zone *zone, int64_t after);
