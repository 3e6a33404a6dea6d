/* The system's time zones, read from its TZif files (RFC 8536). The C library offers only one zone
 * a process, chosen by a variable that other threads read. Times are Unix seconds. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* A stretch of time in which a zone's clocks do not change. */
struct zone_period {
    int64_t east_s; /* local time minus UTC */
    int64_t until;  /* the first second of the next period, or INT64_MAX */
};

/* Reads every zone that the system has, once. It blocks, so a server calls it at start-up. */
void time_zones_load(void);
/* Looks a name such as "Europe/Berlin" up among those, and loads them if need be. "" and "UTC" need
 * no files. The result lasts as long as the process. */
MUST_USE const struct time_zone *time_zone_named(const char *name, struct error *err);

/* The result is one block, to free. NULL if `file` is no TZif file of version 2 or later. */
struct time_zone *time_zone_parse(struct span file);
/* Exact from 2020 on: a zone's earlier history is not kept. */
struct zone_period time_zone_period(const struct time_zone *zone, int64_t time);

/* The calendar, in days since 1970. A month of 13 is the next year's first. */
#define DAY_S INT64_C(86400)
int64_t day_of_date(int64_t year, int64_t month, int64_t day);
int64_t year_of_day(int64_t day);
/* 0 for Sunday. */
int weekday_of_day(int64_t day);
