#include "node/task/restart.h"

static int64_t later(int64_t time_ns, int64_t duration_ns) {
    return time_ns + MIN(duration_ns, INT64_MAX - time_ns);
}

bool restart_plan(struct task_progress *progress, const struct restart_policy *policy,
                  int64_t now_ns) {
    if (now_ns - progress->interval_start_ns >= policy->interval_ns) {
        progress->interval_start_ns = now_ns;
        progress->attempts = 0;
    }
    progress->restart_at_ns = later(now_ns, policy->delay_ns);
    if (++progress->attempts <= policy->attempts)
        return true;
    int64_t interval_end_ns = later(progress->interval_start_ns, policy->interval_ns);
    progress->restart_at_ns = MAX(progress->restart_at_ns, interval_end_ns);
    return policy->mode == RESTART_DELAY;
}
