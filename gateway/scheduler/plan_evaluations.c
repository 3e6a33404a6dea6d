#include "base/id.h"
#include "gateway/scheduler/plan.h"

/* Takes a shallow copy. */
static struct evaluation completed(const struct plan *plan, struct evaluation evaluation) {
    evaluation.status = EVALUATION_COMPLETE;
    evaluation.failures = plan->failures;
    return evaluation;
}

/* For failures that come when the evaluation of the job's last change has been collected. */
static void add_evaluation(struct plan *plan) {
    AUTO_FREE char *id = id_new();
    struct evaluation evaluation = completed(plan, (struct evaluation){
                                                       .id = id,
                                                       .namespace = plan->job->namespace,
                                                       .job_id = plan->job->id,
                                                       .triggered_by = "alloc-failure",
                                                       .create_time_ns = plan->now_ns,
                                                   });
    txn_put(plan->txn, &evaluation_table, &evaluation);
}

/* The newest evaluation keeps saying what cannot be placed now, and why. */
void plan_complete_evaluations(struct plan *plan) {
    if (plan->awaits_release)
        return;
    VEC_EACH (const struct evaluation, evaluation, &plan->evaluations) {
        if (evaluation->status != EVALUATION_PENDING && evaluation != plan->newest_evaluation)
            continue;
        struct evaluation next = completed(plan, *evaluation);
        if (plan_has_room(plan) && !record_equal(&evaluation_type, evaluation, &next))
            txn_put(plan->txn, &evaluation_table, &next);
    }
    if (plan->failures.count && !plan->evaluations.count && plan_has_room(plan))
        add_evaluation(plan);
}
