#include "gateway/backend/orch/job_progress.h"

#include "base/text.h"
#include "gateway/scheduler/plan.h"

/* False if the scheduler will replace the allocation. */
static bool fills_its_slot(struct view *view, const struct job *job, const struct alloc *alloc,
                           struct tree *memo) {
    if (!alloc_is_finished(alloc))
        return alloc->desired == DESIRED_RUN;
    return job_is_batch(job) && alloc->desired == DESIRED_RUN && batch_is_over(alloc) &&
           alloc_change(view, job, alloc, memo) != CHANGE_TASKS;
}

struct group_progress group_progress(struct view *view, const struct job *job,
                                     const struct group *group) {
    struct group_progress progress = {0};
    int64_t placed = 0;
    struct tree memo = {0};
    AUTO_FREE char *prefix = allocs_of_job(job->namespace, job->id);
    VIEW_EACH (struct alloc, alloc, view, prefix)
        if (job_owns_alloc(job, alloc) && text_equal(alloc->group, group->name)) {
            progress.by_status[alloc->status]++;
            placed += fills_its_slot(view, job, alloc, &memo);
            progress.by_health[alloc->health] += alloc_is_live(alloc);
        }
    tree_clear(&memo, free);
    if (!job->stop && !job->periodic && !job_is_per_node(job))
        progress.queued = MAX(group->count - placed, 0);
    return progress;
}

static bool has_live_alloc(struct view *view, const struct job *job) {
    AUTO_FREE char *prefix = allocs_of_job(job->namespace, job->id);
    VIEW_EACH (struct alloc, alloc, view, prefix)
        if (!alloc_is_finished(alloc))
            return true;
    return false;
}

static bool awaits_placement(struct view *view, const struct job *job) {
    AUTO_FREE char *prefix = evaluations_of_job(job->namespace, job->id);
    VIEW_EACH (struct evaluation, evaluation, view, prefix)
        if (evaluation->status == EVALUATION_PENDING)
            return true;
    VEC_EACH (const struct group, group, &job->groups)
        if (group_progress(view, job, group).queued)
            return true;
    return false;
}

bool job_is_dead(struct view *view, const struct job *job) {
    if (has_live_alloc(view, job))
        return false;
    return job->stop || (job->kind != JOB_SYSTEM && !job->periodic && !awaits_placement(view, job));
}

const char *job_status(struct view *view, const struct job *job) {
    if (has_live_alloc(view, job) || (job->periodic && !job->stop))
        return "running";
    return job_is_dead(view, job) ? "dead" : "pending";
}
