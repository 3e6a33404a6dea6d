/* One pass over one job: what the scheduler reads of it, and the steps that write.
 *
 * A job asks for slots: one for each index of a group, or in a system job for each node. The newest
 * allocation of a slot is its holder. The holder stays on record while the slot is wanted, as the
 * only memory of what has run there.
 */
#pragma once

#include "gateway/scheduler/loads.h"

/* Why an allocation was stopped whose slot goes to a newer version. */
#define REPLACED_BY_UPDATE "the job was changed"

struct plan {
    struct view *view;
    struct txn *txn;
    struct loads *loads;
    const char *namespace, *job_id;
    int64_t now_ns;
    int64_t settled_ns;     /* the time by which garbage is old enough */
    int64_t node_return_ns; /* when a node that was down last came back; may be 0 */
    int64_t began_ns;       /* when this server began to lead: no deadline counts earlier time */
    /* For a dry run, which looks at all changes at once: Nomad's "DesiredTGUpdates". */
    json_t *preview;

    /* Set by plan_init. */
    const struct job *job;               /* NULL once purged. A dry run sets it itself */
    const struct deployment *deployment; /* of that version; may be NULL */
    struct tree outdated;                /* the holders that cannot run on as that version, by ID */
    struct vec allocs, evaluations;
    const struct evaluation *newest_evaluation; /* may be NULL */
    struct tree holders;                        /* by slot */
    size_t most_volumes;                        /* of any one group */

    /* Set by the steps. */
    struct vec failures;         /* of placement */
    struct tree retired;         /* the allocations that this plan stops, by ID */
    struct vec chosen_nodes;     /* one for each new allocation */
    const struct alloc *leaving; /* a holder that goes on only if it gets no replacement */
    struct vec rollouts;         /* how far each group has come */
    size_t previewed;
    bool awaits_release;  /* of ports or volumes, by the job's own allocations */
    bool has_work_ahead;  /* a slot is yet to be filled, now or later */
    int64_t next_pass_ns; /* INT64_MAX for never */
};

void plan_init(struct plan *plan);
void plan_deinit(struct plan *plan);
/* Whether one more change fits. Once false it stays so, and the rest is left to the next pass. */
bool plan_has_room(const struct plan *plan);
/* Whether that time has come. If not, the job gets another pass then. */
bool plan_is_due(struct plan *plan, int64_t time_ns);
/* `node_id` counts only in a system job, and `index` only in the others. NULL for an empty slot. */
const struct alloc *plan_holder(const struct plan *plan, const char *group, int64_t index,
                                const char *node_id);
static inline bool plan_is_outdated(const struct plan *plan, const struct alloc *holder) {
    return tree_get(&plan->outdated, holder->id);
}

/* Whether the group's allocations are replaced in turns. */
static inline bool plan_paces(const struct plan *plan, const struct group *group) {
    return !plan->preview && group_rolls_out(group);
}

/* Counts a change of that kind, such as "Place", in a dry run. */
void plan_tally(const struct plan *plan, const char *group, const char *kind);
/* The write must not outlast the version of the job, or its absence, that it was decided on. */
void plan_depend_on_job(const struct plan *plan);
/* Whether one of the job's allocations is to go on after this plan. */
bool plan_keeps(const struct plan *plan, const struct alloc *alloc);
/* NULL if the allocation holds a slot that is wanted, or else why it does not. */
const char *plan_why_unwanted(const struct plan *plan, const struct alloc *alloc);

/* The steps, in order. The first marks allocations lost with their nodes, and revives them when
 * those return. If it returns true, the others must wait for its write. */
bool plan_follow_nodes(struct plan *plan);
void plan_stop_unwanted(struct plan *plan);
/* Carries allocations over to a version that leaves them as they are, and judges their health. */
void plan_update_in_place(struct plan *plan);
void plan_fill_slots(struct plan *plan);
void plan_complete_evaluations(struct plan *plan);
/* These two only if the earlier steps had nothing to write. */
void plan_judge_deployments(struct plan *plan);
void plan_collect_garbage(struct plan *plan, int64_t threshold_ns);

/* What `job` changes for an allocation of any version. `memo` starts zeroed, serves one job, and is
 * released by tree_clear(memo, free). */
enum job_change alloc_change(struct view *view, const struct job *job, const struct alloc *alloc,
                             struct tree *memo);
/* Whether a batch job leaves the slot of this finished allocation as it is. */
bool batch_is_over(const struct alloc *ended);
