#include "node/alloc/collector.h"

#include "base/clock.h"
#include "base/log.h"
#include "node/alloc/alloc_runner.h"
#include "node/task/dir.h"

struct collector {
    struct gc_limits limits;
    char *data_dir;
    struct runner *runner; /* NULL once stopped */
    struct timer pause;    /* while this is not running, work is under way */
    struct strings failed; /* allocations that could not be collected, and that this round skips */
    char *collecting;

    /* Of measuring, on another thread. */
    struct disk_usage disk;
    int result;
    struct error err;
};

static void collector_free(struct collector *collector) {
    timer_stop(&collector->pause);
    strings_clear(&collector->failed);
    free(collector->collecting);
    free(collector->data_dir);
    free(collector);
}

static int64_t finished_at_ns(const struct alloc *alloc) {
    int64_t latest_ns = 0;
    VEC_EACH (const struct task_state, state, &alloc->task_states)
        latest_ns = MAX(latest_ns, state->finished_at_ns);
    return latest_ns;
}

/* The name of a setting that the node exceeds, or NULL. */
static const char *exceeded_limit(const struct collector *collector, size_t allocs) {
    if (allocs > (size_t)collector->limits.max_allocs)
        return "gc_max_allocs";
    if (collector->disk.used_percent > (double)collector->limits.disk_percent)
        return "gc_disk_usage_threshold";
    if (collector->disk.inodes_percent > (double)collector->limits.inodes_percent)
        return "gc_inode_usage_threshold";
    return NULL;
}

static void start_round(void *ctx);

static void wait_for_next_round(struct collector *collector) {
    strings_clear(&collector->failed);
    timer_start(&collector->pause, collector->limits.interval_ns / MILLISECOND_NS + 1, start_round,
                collector);
}

static void on_collected(void *ctx, const struct error *err) {
    struct collector *collector = ctx;
    if (err)
        strings_add(&collector->failed, collector->collecting);
    free(TAKE(collector->collecting));
    if (collector->runner)
        start_round(collector);
    else
        collector_free(collector);
}

static void collect_oldest(struct collector *collector) {
    CLEANUP(vec_clear) struct vec allocs = {0};
    runner_list_uncollected(collector->runner, &allocs);
    struct alloc_runner *oldest = NULL;
    VEC_EACH (struct alloc_runner, each, &allocs) {
        const struct alloc *alloc = alloc_runner_alloc(each);
        if (alloc_is_finished(alloc) && !strings_contain(&collector->failed, alloc->id) &&
            (!oldest || finished_at_ns(alloc) < finished_at_ns(alloc_runner_alloc(oldest))))
            oldest = each;
    }
    const char *limit = exceeded_limit(collector, allocs.count);
    if (!oldest || !limit) {
        wait_for_next_round(collector);
        return;
    }
    collector->collecting = xstrdup(alloc_runner_alloc(oldest)->id);
    log_info("collecting allocation %.8s: the node is past %s", collector->collecting, limit);
    alloc_runner_collect(oldest, on_collected, collector);
}

static void measure(void *ctx) {
    struct collector *collector = ctx;
    collector->disk = (struct disk_usage){0};
    collector->result = disk_measure(collector->data_dir, &collector->disk, &collector->err);
}

static void on_measured(void *ctx) {
    struct collector *collector = ctx;
    if (collector->result < 0)
        log_warn("%s", collector->err.message);
    if (collector->runner)
        collect_oldest(collector);
    else
        collector_free(collector);
}

static void start_round(void *ctx) {
    loop_work(measure, on_measured, ctx);
}

struct collector *collector_start(const struct node_config *config, struct runner *runner) {
    struct collector *collector = NEW(struct collector);
    *collector = (struct collector){config->gc, xstrdup(config->data_dir), .runner = runner};
    wait_for_next_round(collector);
    return collector;
}

void collector_stop(struct collector *collector) {
    collector->runner = NULL;
    if (timer_is_running(&collector->pause))
        collector_free(collector);
}
