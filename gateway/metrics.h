/* What a server counts, for /v1/metrics. */
#pragma once

#include "gateway/endpoint.h"

enum counter {
    COUNT_SESSIONS_STARTED,
    COUNT_RESUMES,
    COUNT_ATTACHES,
    COUNT_REFUSALS,
    COUNT_RECORDING_FAILURES,
    COUNTER_COUNT
};

struct metrics *metrics_new(void);
void metrics_free(struct metrics *metrics);
void metrics_count(struct metrics *metrics, enum counter counter);
/* `err` may be NULL. The time leaves out what a blocking query waited. */
void metrics_note_call(struct metrics *metrics, const struct endpoint *endpoint,
                       const struct error *err, uint64_t elapsed_ns);
