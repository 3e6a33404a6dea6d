/* Which sessions a list or a search is about. */
#pragma once

#include "gateway/core/call.h"

/* Empty or 0 for any. */
struct session_filter {
    int64_t since_ns, until_ns;
    char *job_id, *who; /* '*' stands for any run of characters */
};

/* For a request that has it as its member `filter`. */
#define SESSION_FILTER_FIELDS(owner)                                                               \
    FIELD(owner, filter.since_ns, "Since", FIELD_TIME),                                            \
        FIELD(owner, filter.until_ns, "Until", FIELD_TIME),                                        \
        FIELD(owner, filter.job_id, "FilterJobID", FIELD_STRING),                                  \
        FIELD(owner, filter.who, "Who", FIELD_STRING)

MUST_USE int session_filter_check(const struct session_filter *filter, struct error *err);
/* A session is in the period if it was live at any time of it. */
bool session_filter_passes(const struct session_filter *filter, const struct session_info *info);
bool session_is_in_namespace(const struct call *call, const struct session_info *info);
