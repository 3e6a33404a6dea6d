#include "gateway/scheduler/placement.h"

#include "base/text.h"
#include "gateway/scheduler/volumes.h"
#include "model/job/constraint.h"
#include "model/node_pool.h"

#define MAX_REASONS 32

/* A distinct constraint, and how many allocations have each value. */
struct distinct_limit {
    const struct constraint *constraint;
    bool spans_job;
    struct tree used;
};

static bool is_in_datacenters(const struct job *job, const struct node *node) {
    VEC_EACH (char, pattern, &job->datacenters)
        if (text_matches(node->datacenter, pattern))
            return true;
    return false;
}

char *placement_exclusion(const struct plan *plan, const struct group *group,
                          const struct node *node) {
    const struct job *job = plan->job;
    if (!is_in_datacenters(job, node))
        return xstrdup("not in the job's datacenters");
    if (!text_equal(job->node_pool, ALL_POOLS) && !text_equal(job->node_pool, node->pool))
        return xasprintf("not in node pool %s", job->node_pool);
    const struct namespace *namespace = view_namespace(plan->view, job->namespace);
    if (namespace && !namespace_allows_pool(namespace, node->pool))
        return xasprintf("the namespace does not allow node pool %s", node->pool);
    char *unmet = constraints_first_unmet(&job->constraints, node)
                      ?: constraints_first_unmet(&group->constraints, node);
    VEC_EACH (const struct task, task, &group->tasks)
        unmet = unmet ?: constraints_first_unmet(&task->constraints, node);
    return unmet;
}

/* NULL if the node can run the group, whatever else runs there. Or else why not, to free. */
static char *placement_obstacle(const struct plan *plan, const struct group *group,
                                const struct node *node) {
    char *obstacle =
        node->is_ineligible ? xstrdup("not eligible") : placement_exclusion(plan, group, node);
    const char *novelty = plan->job->kind == JOB_SYSBATCH ? "sysbatch" : group_setup_block(group);
    if (!obstacle && novelty && node->protocol < TASK_SETUP_PROTOCOL)
        return xasprintf("its orch is too old for %s", novelty);
    VEC_EACH (const struct task, task, &group->tasks)
        obstacle = obstacle ?: node_driver_obstacle(node, task->driver);
    return obstacle ?: volumes_absence(plan, group, node);
}

static void rule_out(struct placement *placement, const char *reason) {
    json_t *reasons = placement->reasons;
    if (json_object_size(reasons) >= MAX_REASONS && !json_object_get(reasons, reason))
        reason = "other rules";
    json_object_set_new(reasons, reason, json_integer(json_int_at(reasons, reason) + 1));
    placement->filtered++;
}

static void add_quotas(struct placement *placement, const struct vec *constraints, bool spans_job) {
    VEC_EACH (const struct constraint, constraint, constraints) {
        if (!constraint_distinct_limit(constraint))
            continue;
        struct distinct_limit *limit = NEW(struct distinct_limit);
        *limit = (struct distinct_limit){.constraint = constraint, .spans_job = spans_job};
        vec_push(&placement->limits, limit);
    }
}

static void use_quotas(struct placement *placement, const struct node *node, bool in_group,
                       int change) {
    VEC_EACH (struct distinct_limit, limit, &placement->limits) {
        const char *value = node ? constraint_distinct_value(limit->constraint, node) : NULL;
        if (value && (in_group || limit->spans_job))
            add_to_count(&limit->used, value, change);
    }
}

static void count_leaving(struct placement *placement, int change) {
    const struct plan *plan = placement->plan;
    if (plan->leaving)
        use_quotas(placement, view_node(plan->view, plan->leaving->node_id), true, change);
}

static void load_quotas(struct placement *placement) {
    const struct plan *plan = placement->plan;
    add_quotas(placement, &plan->job->constraints, true);
    add_quotas(placement, &placement->group->constraints, false);
    VEC_EACH (const struct task, task, &placement->group->tasks)
        add_quotas(placement, &task->constraints, false);
    if (!placement->limits.count)
        return;
    VEC_EACH (const struct alloc, alloc, &plan->allocs)
        if (plan_keeps(plan, alloc))
            use_quotas(placement, view_node(plan->view, alloc->node_id),
                       text_equal(alloc->group, placement->group->name), 1);
    VEC_EACH (const struct node, node, &plan->chosen_nodes)
        use_quotas(placement, node, false, 1);
}

void placement_init(struct placement *placement, struct plan *plan, const struct group *group) {
    *placement = (struct placement){.plan = plan, .group = group, .reasons = json_object()};
    VIEW_EACH (struct node, node, plan->view, "node/") {
        if (node->status != NODE_READY)
            continue;
        placement->evaluated++;
        AUTO_FREE char *obstacle = placement_obstacle(plan, group, node);
        if (obstacle)
            rule_out(placement, obstacle);
        else
            vec_push(&placement->nodes, (void *)node);
    }
    load_quotas(placement);
}

void placement_deinit(struct placement *placement) {
    VEC_EACH (struct distinct_limit, limit, &placement->limits) {
        tree_clear(&limit->used, free);
        free(limit);
    }
    vec_clear(&placement->limits);
    vec_clear(&placement->nodes);
    json_decref(placement->reasons);
}

static bool frees_port(const struct plan *plan, const struct alloc *alloc, const struct node *node,
                       int64_t port) {
    if (alloc_is_finished(alloc) || !text_equal(alloc->node_id, node->id))
        return false;
    VEC_EACH (const struct port_request, held, &alloc->ports)
        if (held->value == port)
            return !plan_keeps(plan, alloc);
    return false;
}

void placement_list_awaited(const struct placement *placement, const struct node *node,
                            struct vec *allocs) {
    const struct plan *plan = placement->plan;
    VEC_EACH (const struct port_request, port, &group_network(placement->group)->reserved_ports)
        VEC_EACH (struct alloc, alloc, &plan->allocs)
            if (frees_port(plan, alloc, node, port->value))
                vec_push(allocs, alloc);
    free(volumes_obstacle(plan, placement->group, placement->index, node, allocs));
}

/* A capacity of 0 is unknown. Even a node with too much on it takes what only replaces as much. */
static bool fits(int64_t demand, int64_t replaced, int64_t used, int64_t capacity) {
    return !capacity || demand <= replaced || used + demand <= capacity;
}

static const char *shortage(const struct placement *placement, const struct node *node) {
    const struct plan *plan = placement->plan;
    const struct alloc *holder = placement->holder;
    struct resources demand = group_demand(placement->group),
                     used = loads_demand_on(plan->loads, node->id), replaced = {0}, none = {0};
    const struct resources *capacity = node->resources ?: &none;
    bool is_here = holder && text_equal(holder->node_id, node->id);
    if (is_here &&
        (alloc_is_live(holder) || text_equal(holder->desired_description, REPLACED_BY_UPDATE)))
        replaced = alloc_demand(plan->view, holder);
    if (is_here && alloc_is_live(holder) && !tree_get(&plan->retired, holder->id)) {
        used.cpu_mhz -= replaced.cpu_mhz;
        used.memory_mb -= replaced.memory_mb;
    }
    if (!fits(demand.memory_mb, replaced.memory_mb, used.memory_mb, capacity->memory_mb))
        return "too little free memory";
    return fits(demand.cpu_mhz, replaced.cpu_mhz, used.cpu_mhz, capacity->cpu_mhz)
               ? NULL
               : "too little free CPU";
}

/* NULL if the node can take another allocation, or else why not, to free. */
static char *crowding(const struct placement *placement, const struct node *node,
                      enum choice when) {
    const struct plan *plan = placement->plan;
    VEC_EACH (const struct distinct_limit, limit, &placement->limits) {
        const char *value = constraint_distinct_value(limit->constraint, node);
        if (!value || count_of(&limit->used, value) >= constraint_distinct_limit(limit->constraint))
            return constraint_describe(limit->constraint);
    }
    const char *lack = shortage(placement, node);
    if (lack)
        return xstrdup(lack);
    CLEANUP(vec_clear) struct vec rivals = {0};
    char *obstacle = volumes_obstacle(plan, placement->group, placement->index, node, &rivals);
    if (obstacle)
        return obstacle;
    if (rivals.count && when == CHOICE_NOW)
        return xstrdup("a volume is yet to be released");
    const struct network *network = group_network(placement->group);
    VEC_EACH (const struct port_request, port, &network->reserved_ports) {
        int64_t users = loads_port_users(plan->loads, node->id, port->value);
        for (size_t i = 0; users && when == CHOICE_SOON && i < plan->allocs.count; i++)
            users -= frees_port(plan, plan->allocs.items[i], node, port->value);
        if (users)
            return xasprintf("port %d is in use", (int)port->value);
    }
    return loads_has_dynamic_ports(plan->loads, node->id, network)
               ? NULL
               : xstrdup("no dynamic port is free");
}

static const struct node *least_loaded(const struct placement *placement, const struct vec *nodes,
                                       enum choice when) {
    const struct node *best = NULL;
    int64_t lowest = INT64_MAX;
    VEC_EACH (const struct node, node, nodes) {
        int64_t load = loads_of(placement->plan->loads, node->id);
        if (load >= lowest)
            continue;
        AUTO_FREE char *obstacle = crowding(placement, node, when);
        if (!obstacle) {
            best = node;
            lowest = load;
        }
    }
    return best;
}

static enum choice choose(struct placement *placement, const struct vec *nodes,
                          const struct node **chosen) {
    for (enum choice when = CHOICE_NOW; when != CHOICE_NONE; when++) {
        *chosen = least_loaded(placement, nodes, when);
        if (*chosen)
            return when;
    }
    VEC_EACH (const struct node, node, nodes) {
        AUTO_FREE char *obstacle = crowding(placement, node, CHOICE_SOON);
        if (obstacle && !placement->has_all_reasons)
            rule_out(placement, obstacle);
    }
    return CHOICE_NONE;
}

enum choice placement_choose(struct placement *placement, const struct vec *nodes,
                             const struct node **chosen) {
    count_leaving(placement, -1);
    enum choice choice = choose(placement, nodes, chosen);
    count_leaving(placement, 1);
    return choice;
}

void placement_note(struct placement *placement, const struct node *node) {
    count_leaving(placement, -1);
    use_quotas(placement, node, true, 1);
    vec_push(&placement->plan->chosen_nodes, (void *)node);
}

void placement_fail(struct placement *placement, int64_t unplaced) {
    struct placement_failure *failure = record_new(&placement_failure_type);
    text_replace(&failure->group, placement->group->name);
    failure->nodes_evaluated = placement->evaluated;
    failure->nodes_filtered = MIN(placement->filtered, placement->evaluated);
    failure->coalesced_failures = unplaced - 1;
    failure->constraint_filtered = json_incref(placement->reasons);
    vec_push(&placement->plan->failures, failure);
}
