#include "gateway/core/metrics.h"

#include "base/clock.h"
#include "base/loop.h"

const double latency_bounds_ms[LATENCY_BUCKETS] = {0.25, 1, 5, 25, 100, 500, 2500, 10000};

struct metrics *metrics_new(void) {
    struct metrics *metrics = NEW(struct metrics);
    metrics->start_ms = loop_now_ms();
    return metrics;
}

void metrics_free(struct metrics *metrics) {
    if (metrics)
        tree_clear(&metrics->calls, free);
    free(metrics);
}

void metrics_count(struct metrics *metrics, enum counter counter) {
    metrics->counters[counter]++;
}

void metrics_note_call(struct metrics *metrics, const char *method, const struct error *err,
                       uint64_t elapsed_ns) {
    struct call_stats *stats = tree_get(&metrics->calls, method);
    if (!stats) {
        stats = NEW(struct call_stats);
        tree_put(&metrics->calls, method, stats);
    }
    double ms = (double)elapsed_ns / MILLISECOND_NS;
    stats->min_ms = stats->count ? MIN(stats->min_ms, ms) : ms;
    stats->max_ms = MAX(stats->max_ms, ms);
    stats->sum_ms += ms;
    stats->count++;
    stats->errors += err != NULL;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        stats->within[i] += ms <= latency_bounds_ms[i];
}
