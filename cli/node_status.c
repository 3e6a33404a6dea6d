#include "base/record.h"
#include "base/text.h"
#include "cli/alloc_status.h"
#include "cli/commands.h"
#include "cli/find.h"
#include "cli/usage.h"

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

static int show_node(const struct api *api, const struct invocation *invocation,
                     struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Name", "Name", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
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
        {0},
    };
    if (invocation->args.count)
        return show_node(api, invocation, err);
    return show_list(invocation, columns, api_get(api, err, "/v1/nodes"), "No nodes");
}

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
