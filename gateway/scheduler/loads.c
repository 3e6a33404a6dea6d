#include "gateway/scheduler/loads.h"

#define FIRST_DYNAMIC_PORT 20000
#define DYNAMIC_PORTS 12001
#define ANY_DYNAMIC_PORT 0 /* the key that counts every port of the dynamic range */
#define CPU_KEY "%s cpu"
#define MEMORY_KEY "%s memory"

int64_t count_of(const struct tree *counts, const char *key) {
    const int64_t *count = tree_get(counts, key);
    return count ? *count : 0;
}

void add_to_count(struct tree *counts, const char *key, int64_t change) {
    int64_t *count = tree_get(counts, key);
    if (!count) {
        count = NEW(int64_t);
        tree_put(counts, key, count);
    }
    *count += change;
    if (!*count)
        free(tree_remove(counts, key));
}

static bool is_dynamic(int64_t port) {
    return port >= FIRST_DYNAMIC_PORT && port < FIRST_DYNAMIC_PORT + DYNAMIC_PORTS;
}

static char *port_key(const char *node_id, int64_t port) {
    return xasprintf("%s %d", node_id, (int)port);
}

static void count_port(struct tree *counts, const char *node_id, int64_t port, int change) {
    AUTO_FREE char *key = port_key(node_id, port);
    AUTO_FREE char *sum = port_key(node_id, ANY_DYNAMIC_PORT);
    add_to_count(counts, key, change);
    if (is_dynamic(port))
        add_to_count(counts, sum, change);
}

struct resources alloc_demand(struct view *view, const struct alloc *alloc) {
    const struct job *job = view_job_of(view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    return group ? group_demand(group) : (struct resources){0};
}

static void count_demand(struct tree *counts, const char *node_id, struct resources demand,
                         int change) {
    AUTO_FREE char *cpu = xasprintf(CPU_KEY, node_id);
    AUTO_FREE char *memory = xasprintf(MEMORY_KEY, node_id);
    add_to_count(counts, node_id, change);
    add_to_count(counts, cpu, change * demand.cpu_mhz);
    add_to_count(counts, memory, change * demand.memory_mb);
}

/* A version of a job is stored before its first allocation, and stays beyond its last. */
static void count_alloc(struct tree *counts, struct view *view, const struct alloc *alloc,
                        int change) {
    if (!alloc || !alloc_holds_resources(alloc))
        return;
    if (alloc_is_live(alloc))
        count_demand(counts, alloc->node_id, alloc_demand(view, alloc), change);
    VEC_EACH (const struct port_request, port, &alloc->ports)
        count_port(counts, alloc->node_id, port->value, change);
}

void loads_update(struct loads *loads, struct view *view, const struct alloc *before,
                  const struct alloc *after) {
    count_alloc(&loads->stored, view, after, 1);
    count_alloc(&loads->stored, view, before, -1);
}

void loads_plan(struct loads *loads, const char *key, int change) {
    add_to_count(&loads->planned, key, change);
}

void loads_plan_alloc(struct loads *loads, const char *node_id, struct resources demand,
                      int change) {
    count_demand(&loads->planned, node_id, demand, change);
}

static void free_claim(void *claim) {
    record_free(&csi_claim_type, claim);
}

void loads_forget_plans(struct loads *loads) {
    tree_clear(&loads->planned_claims, free_claim);
    tree_clear(&loads->planned, free);
}

void loads_clear(struct loads *loads) {
    loads_forget_plans(loads);
    tree_clear(&loads->stored, free);
}

int64_t loads_of(const struct loads *loads, const char *key) {
    return count_of(&loads->stored, key) + count_of(&loads->planned, key);
}

struct resources loads_demand_on(const struct loads *loads, const char *node_id) {
    AUTO_FREE char *cpu = xasprintf(CPU_KEY, node_id);
    AUTO_FREE char *memory = xasprintf(MEMORY_KEY, node_id);
    return (struct resources){.cpu_mhz = loads_of(loads, cpu),
                              .memory_mb = loads_of(loads, memory)};
}

int64_t loads_port_users(const struct loads *loads, const char *node_id, int64_t port) {
    AUTO_FREE char *key = port_key(node_id, port);
    return loads_of(loads, key);
}

bool loads_has_dynamic_ports(const struct loads *loads, const char *node_id,
                             const struct network *network) {
    if (!network->dynamic_ports.count)
        return true;
    int64_t needed = (int64_t)network->dynamic_ports.count;
    VEC_EACH (const struct port_request, port, &network->reserved_ports)
        needed += is_dynamic(port->value);
    return loads_port_users(loads, node_id, ANY_DYNAMIC_PORT) + needed <= DYNAMIC_PORTS;
}

/* From a random start, so that a port which another program holds fails only one try. */
static int64_t free_port(const struct loads *loads, const char *node_id) {
    uint32_t offset = arc4random_uniform(DYNAMIC_PORTS);
    while (loads_port_users(loads, node_id, FIRST_DYNAMIC_PORT + offset))
        offset = (offset + 1) % DYNAMIC_PORTS;
    return FIRST_DYNAMIC_PORT + offset;
}

static void take_ports(struct loads *loads, const struct vec *requests, struct alloc *alloc) {
    VEC_EACH (const struct port_request, request, requests) {
        struct port_request *port = record_copy(&port_request_type, request);
        if (!port->value)
            port->value = free_port(loads, alloc->node_id);
        count_port(&loads->planned, alloc->node_id, port->value, 1);
        vec_push(&alloc->ports, port);
    }
}

void loads_assign_ports(struct loads *loads, const struct network *network, struct alloc *alloc) {
    take_ports(loads, &network->reserved_ports, alloc);
    take_ports(loads, &network->dynamic_ports, alloc);
}
