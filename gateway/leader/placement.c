#include "gateway/leader/placement.h"

#include "base/text.h"

#define ALL_POOLS "all"

static int64_t count_of(const struct tree *counts, const char *node_id) {
    const int64_t *count = tree_get(counts, node_id);
    return count ? *count : 0;
}

static void add_to_count(struct tree *counts, const char *node_id, int change) {
    int64_t *count = tree_get(counts, node_id);
    if (!count) {
        count = NEW(int64_t);
        tree_put(counts, node_id, count);
    }
    *count += change;
    if (!*count)
        free(tree_remove(counts, node_id));
}

void loads_update(struct loads *loads, const struct alloc *before, const struct alloc *after) {
    if (after && alloc_is_live(after))
        add_to_count(&loads->stored, after->node_id, 1);
    if (before && alloc_is_live(before))
        add_to_count(&loads->stored, before->node_id, -1);
}

void loads_plan(struct loads *loads, const char *node_id, int change) {
    add_to_count(&loads->planned, node_id, change);
}

void loads_forget_plans(struct loads *loads) {
    tree_clear(&loads->planned, free);
}

void loads_clear(struct loads *loads) {
    loads_forget_plans(loads);
    tree_clear(&loads->stored, free);
}

const struct node *least_loaded(const struct loads *loads, const struct vec *nodes) {
    const struct node *best = NULL;
    int64_t lowest = INT64_MAX;
    VEC_EACH (const struct node, node, nodes) {
        int64_t load = count_of(&loads->stored, node->id) + count_of(&loads->planned, node->id);
        if (load < lowest) {
            best = node;
            lowest = load;
        }
    }
    return best;
}

static bool is_in_datacenters(const struct job *job, const struct node *node) {
    VEC_EACH (char, pattern, &job->datacenters)
        if (text_matches(node->datacenter, pattern))
            return true;
    return false;
}

char *placement_obstacle(const struct job *job, const struct group *group,
                         const struct node *node) {
    if (!is_in_datacenters(job, node))
        return xstrdup("not in the job's datacenters");
    if (!text_equal(job->node_pool, ALL_POOLS) && !text_equal(job->node_pool, node->pool))
        return xasprintf("not in node pool %s", job->node_pool);
    VEC_EACH (const struct task, task, &group->tasks)
        if (!node_has_driver(node, task->driver))
            return xasprintf("missing driver %s", task->driver);
    return NULL;
}

struct placement_failure *placement_candidates(struct view *view, const struct job *job,
                                               const struct group *group, struct vec *nodes) {
    json_auto_t *reasons = json_object();
    int64_t filtered = 0;
    VIEW_EACH (struct node, node, view, "node/") {
        if (node->status != NODE_READY)
            continue;
        AUTO_FREE char *obstacle = placement_obstacle(job, group, node);
        if (obstacle) {
            filtered++;
            json_object_set_new(reasons, obstacle,
                                json_integer(json_int_at(reasons, obstacle) + 1));
        } else {
            vec_push(nodes, (void *)node);
        }
    }
    if (nodes->count)
        return NULL;
    struct placement_failure *failure = record_new(&placement_failure_type);
    text_replace(&failure->group, group->name);
    failure->nodes_evaluated = failure->nodes_filtered = filtered;
    failure->constraint_filtered = TAKE(reasons);
    return failure;
}
