/* The steps that end and create allocations. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/scheduler/csi_claims.h"
#include "gateway/scheduler/placement.h"
#include "gateway/scheduler/rollout.h"
#include "gateway/scheduler/submit.h"
#include "gateway/scheduler/volumes.h"
#include "store/reconciler.h"

#define FIRST_RETRY_DELAY_NS (5 * SECOND_NS)
#define MAX_RETRY_DELAY_NS (5 * MINUTE_NS)
#define STEADY_RUN_NS (10 * MINUTE_NS) /* after which earlier failures are forgiven */
#define MAX_BATCH_RETRIES 1
#define MAX_PREVIEWED 200 /* places that a dry run looks for, since it holds up the loop */
/* After an outage, nodes link again within this time of each other. The first node back must not be
 * given the work that the others are still doing. */
#define RETURN_SPREAD_NS (10 * SECOND_NS)

/* A lost allocation stays wanted until it is replaced, so that it can be revived. */
static void mark_lost(struct plan *plan, struct alloc lost) {
    lost.status = CLIENT_LOST;
    lost.status_description = "its node is down";
    lost.modify_time_ns = plan->now_ns;
    txn_put(plan->txn, &alloc_table, &lost);
}

/* The node's report may come before or after the revival, so the task states are left as they are.
 */
static void revive(struct plan *plan, const struct alloc *lost) {
    if (!csi_claims_confirm(plan, lost)) {
        alloc_order_stop(plan->txn, lost, "it lost a CSI volume while its node was down");
        return;
    }
    CLEANUP(alloc_freep) struct alloc *revived = record_copy(&alloc_type, lost);
    revived->status = CLIENT_PENDING;
    text_replace(&revived->status_description, "");
    if (revived->task_states.count)
        alloc_derive_status(revived);
    revived->modify_time_ns = plan->now_ns;
    txn_put(plan->txn, &alloc_table, revived);
}

bool plan_follow_nodes(struct plan *plan) {
    bool found = false;
    VEC_EACH (const struct alloc, alloc, &plan->allocs) {
        bool is_ready = node_is_ready(view_node(plan->view, alloc->node_id));
        if (is_ready ? !alloc_may_return(alloc) : alloc_is_finished(alloc))
            continue;
        found = true;
        if (txn_ops_left(plan->txn) < RECONCILE_OPS) /* for one allocation, with all its claims */
            break;
        if (is_ready)
            revive(plan, alloc);
        else
            mark_lost(plan, *alloc);
    }
    return found;
}

/* Whether the allocation is live, or lost and may return. */
static bool can_retire(const struct alloc *alloc) {
    return alloc_is_live(alloc) || alloc_may_return(alloc);
}

static void retire(struct plan *plan, const struct alloc *alloc, const char *why) {
    if (tree_get(&plan->retired, alloc->id))
        return;
    tree_put(&plan->retired, alloc->id, (void *)alloc);
    if (!plan->preview)
        alloc_order_stop(plan->txn, alloc, why);
    if (alloc_is_live(alloc))
        loads_plan_alloc(plan->loads, alloc->node_id, alloc_demand(plan->view, alloc), -1);
    plan_depend_on_job(plan);
}

void plan_stop_unwanted(struct plan *plan) {
    VEC_EACH (const struct alloc, alloc, &plan->allocs) {
        const char *why = can_retire(alloc) ? plan_why_unwanted(plan, alloc) : NULL;
        if (!why || !plan_has_room(plan))
            continue;
        retire(plan, alloc, why);
        plan_tally(plan, alloc->group, "Stop");
    }
}

/* Whether the allocation ended, or was lost, while the job still wanted it unchanged. */
static bool ended_unasked(const struct plan *plan, const struct alloc *alloc) {
    return alloc_is_finished(alloc) && !plan_is_outdated(plan, alloc) &&
           (alloc->desired == DESIRED_RUN || alloc->status == CLIENT_LOST);
}

static int64_t recent_retries(const struct alloc *ended) {
    return ended->modify_time_ns - ended->create_time_ns < STEADY_RUN_NS ? ended->retries : 0;
}

static int64_t retry_delay_ns(const struct alloc *ended) {
    int64_t retries = recent_retries(ended);
    if (ended->status == CLIENT_LOST && !retries) /* the grace was delay enough */
        return 0;
    return MIN(FIRST_RETRY_DELAY_NS << MIN(retries, 16), MAX_RETRY_DELAY_NS);
}

static bool may_have_done_its_work(const struct alloc *ended) {
    VEC_EACH (const struct task_state, state, &ended->task_states)
        VEC_EACH (const struct task_event, event, &state->events)
            if (text_equal(event->type, EVENT_OUTCOME_UNKNOWN))
                return true;
    return false;
}

bool batch_is_over(const struct alloc *ended) {
    return ended->status == CLIENT_COMPLETE || may_have_done_its_work(ended) ||
           (ended->status == CLIENT_FAILED && ended->retries >= MAX_BATCH_RETRIES);
}

/* A start that lies far ahead was noted while the clock had jumped, and is not waited for. */
static bool has_passed(struct plan *plan, int64_t start_ns, int64_t delay_ns) {
    return start_ns - plan->now_ns > MAX_RETRY_DELAY_NS || plan_is_due(plan, start_ns + delay_ns);
}

static const char *why_replaced(const struct plan *plan, const struct alloc *alloc) {
    if (alloc->status == CLIENT_LOST)
        return "its node is down";
    return plan_is_outdated(plan, alloc) ? REPLACED_BY_UPDATE : DRAINED;
}

/* For a slot with no live holder. */
static bool needs_new_alloc(struct plan *plan, const struct alloc *holder) {
    bool is_retry = holder && ended_unasked(plan, holder);
    if (is_retry && job_is_batch(plan->job) && batch_is_over(holder))
        return false;
    plan->has_work_ahead = true;
    if (holder && alloc_may_return(holder) && holder->modify_time_ns < plan->node_return_ns &&
        !has_passed(plan, plan->node_return_ns, RETURN_SPREAD_NS))
        return false;
    return !is_retry || has_passed(plan, holder->modify_time_ns, retry_delay_ns(holder));
}

enum need {
    NEED_NOW,
    NEED_IN_TURN,
    NEED_NONE
};

static enum need need_of(struct plan *plan, const struct group *group, const struct alloc *holder) {
    if (!holder || !alloc_is_live(holder))
        return needs_new_alloc(plan, holder) ? NEED_NOW : NEED_NONE;
    if (!plan_is_outdated(plan, holder) && !rollout_must_move(plan, holder))
        return NEED_NONE;
    plan->has_work_ahead = true;
    return rollout_skips_turn(plan, group, holder) ? NEED_NOW : NEED_IN_TURN;
}

static void place(struct plan *plan, const struct group *group, int64_t index,
                  const struct alloc *holder, const struct node *node) {
    const struct job *job = plan->job;
    if (holder && can_retire(holder))
        retire(plan, holder, why_replaced(plan, holder));
    AUTO_FREE char *id = id_new();
    AUTO_FREE char *name = xasprintf("%s.%s[%" PRId64 "]", job->id, group->name, index);
    struct alloc alloc = {
        .id = id,
        .name = name,
        .namespace = job->namespace,
        .node_id = node->id,
        .node_name = node->name,
        .job_id = job->id,
        .group = group->name,
        .eval_id = plan->newest_evaluation ? plan->newest_evaluation->id : "",
        .previous_id = holder ? holder->id : "",
        .retries = holder && ended_unasked(plan, holder) ? recent_retries(holder) + 1 : 0,
        .job_version = job->version,
        .index = index,
        .health = group_rolls_out(group) ? HEALTH_PENDING : HEALTH_UNJUDGED,
        .create_time_ns = plan->now_ns,
        .modify_time_ns = plan->now_ns,
        .desired_description = "",
        .status_description = "",
    };
    loads_assign_ports(plan->loads, group_network(group), &alloc);
    txn_put(plan->txn, &alloc_table, &alloc);
    VEC_EACH (struct port_request, port, &alloc.ports)
        record_free(&port_request_type, port);
    vec_clear(&alloc.ports);
    volumes_claim(plan, group, &alloc, node);
    loads_plan_alloc(plan->loads, node->id, group_demand(group), 1);
    plan_depend_on_job(plan);
}

/* A replacement cannot start while older allocations hold its ports or volumes, so those are
 * stopped first. */
static void make_way(struct placement *placement, const struct node *node) {
    struct plan *plan = placement->plan;
    plan->awaits_release = true;
    CLEANUP(vec_clear) struct vec awaited = {0};
    placement_list_awaited(placement, node, &awaited);
    VEC_EACH (const struct alloc, alloc, &awaited)
        if (can_retire(alloc) && plan_has_room(plan))
            retire(plan, alloc, why_replaced(plan, alloc));
}

static enum choice fill_slot(struct placement *placement, int64_t index, const struct alloc *holder,
                             const struct vec *nodes) {
    struct plan *plan = placement->plan;
    const struct node *node;
    placement->index = index;
    placement->holder = holder;
    plan->leaving = holder && plan_keeps(plan, holder) ? holder : NULL;
    enum choice choice = placement_choose(placement, nodes, &node);
    if (choice == CHOICE_NOW) {
        place(plan, placement->group, index, holder, node);
        placement_note(placement, node);
    } else if (choice == CHOICE_SOON) {
        make_way(placement, node);
    }
    plan->leaving = NULL;
    return choice;
}

static bool has_volume_per_alloc(const struct group *group) {
    VEC_EACH (const struct volume_request, request, &group->volumes)
        if (request->per_alloc)
            return true;
    return false;
}

/* Once an index has found no place, `*last` says so. Another can then only take that of its holder.
 */
static enum choice fill_index(struct placement *placement, int64_t index,
                              const struct alloc *holder, enum choice *last) {
    if (*last == CHOICE_NOW || has_volume_per_alloc(placement->group))
        return *last = fill_slot(placement, index, holder, &placement->nodes);
    placement->has_all_reasons = *last == CHOICE_NONE;
    for (size_t i = 0; holder && i < placement->nodes.count; i++)
        if (text_equal(((const struct node *)placement->nodes.items[i])->id, holder->node_id))
            return fill_slot(placement, index, holder,
                             &(struct vec){&placement->nodes.items[i], 1});
    return *last;
}

static const char *kind_of_change(const struct plan *plan, const struct alloc *holder) {
    if (!holder || !alloc_is_live(holder))
        return "Place";
    return plan_is_outdated(plan, holder) ? "DestructiveUpdate" : "Migrate";
}

/* The outdated holders of a system job whose nodes could not run the new version. */
static int64_t count_stranded(const struct plan *plan, const struct group *group,
                              const struct vec *placeable) {
    int64_t count = 0;
    TREE_EACH (each, &plan->outdated, "") {
        const struct alloc *holder = each->value;
        const struct node *node = view_node(plan->view, holder->node_id);
        count += alloc_is_live(holder) && text_equal(holder->group, group->name) && node &&
                 !node->is_ineligible && !tree_get(&plan->retired, holder->id);
    }
    VEC_EACH (const struct alloc, holder, placeable)
        count -= holder && alloc_is_live(holder) && plan_is_outdated(plan, holder);
    return count;
}

/* A holder runs on until there is a place for its replacement. */
static void fill_group(struct plan *plan, const struct group *group) {
    CLEANUP(placement_deinit) struct placement placement = {0};
    CLEANUP(vec_clear) struct vec holders = {0};
    bool is_per_node = job_is_per_node(plan->job) && group->count;
    if (is_per_node)
        placement_init(&placement, plan, group);
    VEC_EACH (const struct node, node, &placement.nodes)
        vec_push(&holders, (void *)plan_holder(plan, group->name, 0, node->id));
    for (int64_t index = 0; !is_per_node && index < group->count; index++)
        vec_push(&holders, (void *)plan_holder(plan, group->name, index, ""));

    int64_t stranded = is_per_node ? count_stranded(plan, group, &holders) : 0;
    int64_t unplaced = MAX(stranded, is_per_node && !holders.count);
    int64_t unproven = rollout_survey(plan, group, &holders, unplaced);
    enum choice last = CHOICE_NOW;
    for (enum need need = NEED_NOW; need != NEED_NONE; need++)
        for (size_t i = 0; i < holders.count && plan_has_room(plan); i++) {
            const struct alloc *holder = holders.items[i];
            if (need_of(plan, group, holder) != need ||
                (need == NEED_IN_TURN && !rollout_has_turn(plan, group, holder, unproven)))
                continue;
            if (!placement.plan)
                placement_init(&placement, plan, group);
            plan_tally(plan, group->name, kind_of_change(plan, holder));
            if (plan->preview && plan->previewed++ >= MAX_PREVIEWED)
                continue;
            enum choice choice =
                is_per_node
                    ? fill_slot(&placement, 0, holder, &(struct vec){&placement.nodes.items[i], 1})
                    : fill_index(&placement, (int64_t)i, holder, &last);
            unplaced += choice == CHOICE_NONE;
            unproven += choice != CHOICE_NONE && (!holder || alloc_is_proven(holder));
        }
    if (unplaced)
        placement_fail(&placement, unplaced);
}

void plan_fill_slots(struct plan *plan) {
    if (!plan->job || plan->job->stop || plan->job->periodic)
        return;
    VEC_EACH (const struct group, group, &plan->job->groups)
        fill_group(plan, group);
}
