/* The flags that `session list` and `session search` share. */
#pragma once

#include <jansson.h>

#include "cli/core/command.h"

#define SESSION_FILTER_FLAGS                                                                       \
    {"since", FLAG_STRING, "TIME",                                                                 \
     "From this time on: 2030-01-31T12:00:00Z, 2030-01-31 (UTC), or 90m or 30d ago."},             \
        {"until", FLAG_STRING, "TIME", "Up to this time, or to the end of this day."},             \
        {"job", FLAG_STRING, "JOB", "Only in this job. * stands for any characters."}, {           \
        "who", FLAG_STRING, "NAME", "Only of this person, token name or accessor ID; also with *." \
    }

#define SESSION_FILTER_QUERY "since=%s&until=%s&job=%s&who=%s"
#define SESSION_FILTER_VALUES(filters)                                                             \
    (filters)->since, (filters)->until, (filters)->job, (filters)->who

/* As the API takes them; empty if not given. */
struct session_filters {
    char since[40], until[40];
    const char *job, *who;
};

MUST_USE int session_filters_read(struct session_filters *filters,
                                  const struct invocation *invocation, struct error *err);
/* Sets "Who" in a session or a hit. */
void name_owner(json_t *object);
