/* How many allocations each node is to run, what CPU and memory they ask for, and which of its
 * ports they hold. An allocation holds its ports until it has finished. */
#pragma once

#include "store/tables.h"

/* Starts zeroed. */
struct loads {
    struct tree stored;         /* counts by "<node ID>", and that with a port, "cpu" or "memory" */
    struct tree planned;        /* changes to those counts by the write being built */
    struct tree planned_claims; /* that write's new CSI claims, by their future keys */
};

/* For a tree of counts, which tree_clear(counts, free) releases. */
int64_t count_of(const struct tree *counts, const char *key);
void add_to_count(struct tree *counts, const char *key, int64_t change);

struct resources alloc_demand(struct view *view, const struct alloc *alloc);

/* Follows a change in the view; either may be NULL. */
void loads_update(struct loads *loads, struct view *view, const struct alloc *before,
                  const struct alloc *after);
void loads_plan(struct loads *loads, const char *key, int change);
void loads_plan_alloc(struct loads *loads, const char *node_id, struct resources demand,
                      int change);
void loads_forget_plans(struct loads *loads);
void loads_clear(struct loads *loads);
/* With a node's ID as the key, the number of its allocations. */
int64_t loads_of(const struct loads *loads, const char *key);
struct resources loads_demand_on(const struct loads *loads, const char *node_id);

int64_t loads_port_users(const struct loads *loads, const char *node_id, int64_t port);
bool loads_has_dynamic_ports(const struct loads *loads, const char *node_id,
                             const struct network *network);
/* Fills `alloc->ports`, to free, and plans their use. The node must have enough free ports. */
void loads_assign_ports(struct loads *loads, const struct network *network, struct alloc *alloc);
