/* What a server counts, for /v1/metrics. */
#pragma once

#include "base/error.h"
#include "base/tree.h"

enum counter {
    COUNT_SESSIONS_STARTED,
    COUNT_RESUMES,
    COUNT_ATTACHES,
    COUNT_REFUSALS,
    COUNT_RECORDING_FAILURES,
    COUNTER_COUNT
};

#define LATENCY_BUCKETS 8
extern const double latency_bounds_ms[LATENCY_BUCKETS];

struct call_stats {
    int64_t count, errors;
    int64_t within[LATENCY_BUCKETS]; /* calls that took at most each bound */
    double sum_ms, min_ms, max_ms;
};

/* Since the server started. */
struct metrics {
    uint64_t start_ms;
    int64_t counters[COUNTER_COUNT];
    struct tree calls; /* struct call_stats, by method */
};

struct metrics *metrics_new(void);
void metrics_free(struct metrics *metrics);
void metrics_count(struct metrics *metrics, enum counter counter);
/* `err` may be NULL. The time leaves out what a blocking query waited. */
void metrics_note_call(struct metrics *metrics, const char *method, const struct error *err,
                       uint64_t elapsed_ns);
