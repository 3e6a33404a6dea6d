#include "cli/alloc/status.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"

static void print_map(const char *title, json_t *map) {
    const char *key;
    json_t *value;
    if (json_object_size(map))
        print_heading(title);
    json_object_foreach (map, key, value)
        print_line("%s = %s", key, json_text_at(map, key));
}

static void print_drivers(json_t *drivers) {
    const char *name;
    json_t *driver;
    if (json_object_size(drivers))
        print_heading("Drivers");
    json_object_foreach (drivers, name, driver)
        if (json_bool_at(driver, "Healthy"))
            print_line("%s = healthy", name);
        else
            print_line("%s = unavailable: %s", name, json_text_at(driver, "HealthDescription"));
}

static void print_unknown_allocs(const struct invocation *invocation, const json_t *node) {
    static const struct column columns[] = {
        {"ID", "ID", CELL_ID},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"Group", "TaskGroup", CELL_PLAIN},
        {"Status", "ClientStatus", CELL_PLAIN},
        {0},
    };
    const json_t *allocs = json_object_get(node, "UnknownAllocations");
    if (!json_array_size(allocs))
        return;
    print_heading("Unknown Allocations");
    print_table(invocation, columns, allocs, "");
    print_line(
        "The servers have no record of these. Restore the servers' state, or remove them with "
        "\"orch node purge-unknown\".");
}

static int show_node(const struct api *api, const struct invocation *invocation,
                     struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Name", "Name", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Eligibility", "SchedulingEligibility", CELL_PLAIN},
        {"Drain", "Drain", CELL_PLAIN},
        {"Datacenter", "Datacenter", CELL_PLAIN},
        {"Node Pool", "NodePool", CELL_PLAIN},
        {"Class", "NodeClass", CELL_PLAIN},
        {"Version", "Version", CELL_PLAIN},
        {0},
    };
    json_auto_t *entry = api_find(api, "node", invocation->args.items[0], err);
    const char *id = json_text_at(entry, "ID");
    json_auto_t *node = entry ? api_get(api, err, "/v1/node/%s", id) : NULL;
    json_auto_t *allocs = node ? api_get(api, err, "/v1/node/%s/allocations", id) : NULL;
    if (!allocs)
        return -1;
    show_with_allocations(invocation, fields, node, allocs);
    if (flag_bool(invocation, "json", false))
        return 0;
    print_unknown_allocs(invocation, node);
    if (text_equal(json_text_at(node, "Status"), "ready")) {
        print_heading("Usage");
        print_node_usage(api_get(api, err, "/v1/client/stats?node_id=%s", id), err);
    }
    print_drivers(json_object_get(node, "Drivers"));
    print_map("Meta", json_object_get(node, "Meta"));
    if (flag_bool(invocation, "verbose", false))
        print_map("Attributes", json_object_get(node, "Attributes"));
    return 0;
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"ID", "ID", CELL_ID},
        {"Name", "Name", CELL_PLAIN},
        {"Datacenter", "Datacenter", CELL_PLAIN},
        {"Node Pool", "NodePool", CELL_PLAIN},
        {"Class", "NodeClass", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Eligibility", "SchedulingEligibility", CELL_PLAIN},
        {"Drain", "Drain", CELL_PLAIN},
        {0},
    };
    if (invocation->args.count)
        return show_node(api, invocation, err);
    json_auto_t *nodes = api_get(api, err, "/v1/nodes");
    int result = show_list(invocation, columns, json_incref(nodes), "No nodes");
    size_t index;
    json_t *node;
    json_array_foreach (nodes, index, node)
        if (json_int_at(node, "UnknownAllocationCount"))
            print_problem("node %s has allocations that the servers do not know: see \"orch node "
                          "status %.8s\"",
                          json_text_at(node, "Name"), json_text_at(node, "ID"));
    return result;
}

static int purge_unknown(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    bool all = flag_bool(invocation, "all", false);
    if (all == (invocation->args.count > 1))
        return error_set(err, ERR_INVALID, "give either ALLOC or -all");
    json_auto_t *entry = api_find(api, "node", invocation->args.items[0], err);
    const char *node_id = json_text_at(entry, "ID");
    json_auto_t *node = entry ? api_get(api, err, "/v1/node/%s", node_id) : NULL;
    if (!node)
        return -1;
    json_t *unknown = json_object_get(node, "UnknownAllocations"), *alloc;
    json_auto_t *named =
        all ? NULL : match_id(unknown, "unknown allocation", invocation->args.items[1], err);
    if (!all && !named)
        return -1;
    if (!json_array_size(unknown))
        print_line("No unknown allocations");
    size_t index;
    json_array_foreach (unknown, index, alloc) {
        const char *id = json_text_at(alloc, "ID");
        if ((all || json_equal(alloc, named)) &&
            show_done(api_delete(api, err, "/v1/node/%s/unknown-allocation/%s", node_id, id),
                      "Allocation", id, "is being purged") < 0)
            return -1;
    }
    return 0;
}

static const struct flag purge_flags[] = {
    {"all", FLAG_BOOL, NULL, "Purge all of the node's unknown allocations."},
    {0},
};

const struct command node_purge_unknown_command = {
    .name = "node purge-unknown",
    .arguments = "NODE [ALLOC]",
    .summary = "Stop and delete allocations that the servers do not know.",
    .details =
        "\"orch node status NODE\" lists them. Their tasks are stopped, and their files and\n"
        "logs deleted. NODE and ALLOC are IDs, or the start of them.\n",
    .flags = purge_flags,
    .min_args = 1,
    .max_args = 2,
    .call = purge_unknown,
};

const struct command node_status_command = {
    .name = "node status",
    .arguments = "[NODE]",
    .summary = "List nodes, or show one and its allocations.",
    .details = "NODE is a node's ID, or the start of it.\n",
    .flags = status_flags,
    .max_args = 1,
    .lists = true,
    .call = status,
};
