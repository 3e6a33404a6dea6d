#include "gateway/scheduler/preview.h"

#include "base/clock.h"
#include "gateway/scheduler/plan.h"
#include "gateway/scheduler/submit.h"

json_t *plan_preview(struct view *view, const struct job *submitted) {
    const struct job *old = view_job(view, submitted->namespace, submitted->id);
    struct job job = *submitted; /* borrows */
    job_take_next_version(view, &job, old);
    job.stamp.create_index = old ? old->stamp.create_index : INT64_MAX;
    CLEANUP(txn_freep) struct txn *unsent = txn_new(view);
    CLEANUP(loads_clear) struct loads loads = {0};
    VIEW_EACH (struct alloc, alloc, view, "alloc/")
        loads_update(&loads, view, NULL, alloc);
    CLEANUP(plan_deinit)
    struct plan plan = {view,
                        unsent,
                        &loads,
                        job.namespace,
                        job.id,
                        clock_now_ns(),
                        .preview = json_object(),
                        .job = job_stands(view, &job, old) ? old : &job};
    plan_init(&plan);
    plan_stop_unwanted(&plan);
    plan_update_in_place(&plan);
    plan_fill_slots(&plan);
    json_t *failures = plan.failures.count ? json_object() : json_null();
    VEC_EACH (const struct placement_failure, failure, &plan.failures)
        json_object_set_new(failures, failure->group,
                            record_encode(&placement_failure_type, failure));
    return json_pack("{s{so} so}", "Annotations", "DesiredTGUpdates", plan.preview,
                     "FailedTGAllocs", failures);
}
