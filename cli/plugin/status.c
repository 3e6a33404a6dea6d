#include "cli/plugin/status.h"

#include <inttypes.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/alloc/status.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"

static const struct column fields[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Provider", "Provider", CELL_PLAIN},
    {"Version", "Version", CELL_PLAIN},
    {"Healthy Controllers", "ControllerHealth", CELL_PLAIN},
    {"Healthy Nodes", "NodeHealth", CELL_PLAIN},
    {0},
};

static const struct column columns[] = {
    {"ID", "ID", CELL_PLAIN},
    {"Provider", "Provider", CELL_PLAIN},
    {"Healthy Controllers", "ControllerHealth", CELL_PLAIN},
    {"Healthy Nodes", "NodeHealth", CELL_PLAIN},
    {0},
};

static const struct column controller_columns[] = {
    {"Node", "NodeID", CELL_ID},
    {"Allocation", "AllocID", CELL_ID},
    {"Health", "Health", CELL_PLAIN},
    {"Supports", "Supports", CELL_PLAIN},
    {0},
};

static const struct column node_columns[] = {
    {"Node", "NodeID", CELL_ID},
    {"Allocation", "AllocID", CELL_ID},
    {"Health", "Health", CELL_PLAIN},
    {"External ID", "NodeInfo.ID", CELL_PLAIN},
    {"Topology", "NodeInfo.AccessibleTopology.Segments", CELL_PLAIN},
    {0},
};

json_t *list_csi_plugins(const struct api *api, const char *prefix, struct error *err) {
    return api_get(api, err, "/v1/plugins?type=csi&prefix=%s", prefix);
}

json_t *find_csi_plugin(const struct api *api, const char *prefix, struct error *err) {
    if (!*prefix) {
        error_set(err, ERR_INVALID, "the plugin's ID is empty");
        return NULL;
    }
    json_auto_t *list = list_csi_plugins(api, prefix, err);
    return list ? match_id(list, "plugin", prefix, err) : NULL;
}

static void set_ratio(json_t *object, const char *key, const char *healthy, const char *expected) {
    AUTO_FREE char *text = xasprintf("%" PRId64 " of %" PRId64, json_int_at(object, healthy),
                                     json_int_at(object, expected));
    json_set_text(object, key, text);
}

void describe_csi_health(json_t *object) {
    if (json_bool_at(object, "ControllerRequired") || json_int_at(object, "ControllersExpected"))
        set_ratio(object, "ControllerHealth", "ControllersHealthy", "ControllersExpected");
    set_ratio(object, "NodeHealth", "NodesHealthy", "NodesExpected");
}

static void describe_instance(json_t *instance, const char *node_id) {
    json_t *supports = json_array(), *value;
    const char *key, *why = json_text_at(instance, "HealthDescription");
    json_object_foreach (json_object_get(instance, "ControllerInfo"), key, value)
        if (json_is_true(value) && text_after(key, "Supports"))
            json_array_append_new(supports, json_string(text_after(key, "Supports")));
    json_object_set_new(instance, "Supports", supports);
    json_set_text(instance, "NodeID", node_id);
    json_set_text(instance, "Health",
                  json_bool_at(instance, "Healthy") ? "healthy"
                  : *why                            ? why
                                                    : "unhealthy");
}

static void print_instances(const struct invocation *invocation, const json_t *plugin,
                            const char *kind, const struct column *instance_columns) {
    json_auto_t *rows = json_array();
    const char *node_id;
    json_t *instance;
    json_object_foreach (json_object_get(plugin, kind), node_id, instance) {
        describe_instance(instance, node_id);
        json_array_append(rows, instance);
    }
    print_heading(kind);
    print_table(invocation, instance_columns, rows, "None");
}

static int show_plugin(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    json_auto_t *entry = find_csi_plugin(api, invocation->args.items[0], err);
    json_auto_t *plugin =
        entry ? api_get(api, err, "/v1/plugin/csi/%s", json_text_at(entry, "ID")) : NULL;
    if (!plugin)
        return -1;
    if (flag_bool(invocation, "json", false)) {
        print_json(plugin);
        return 0;
    }
    describe_csi_health(plugin);
    show_with_allocations(invocation, fields, plugin, json_object_get(plugin, "Allocations"));
    print_instances(invocation, plugin, "Controllers", controller_columns);
    print_instances(invocation, plugin, "Nodes", node_columns);
    return 0;
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    if (!text_equal(flag_string(invocation, "type", "csi"), "csi"))
        return error_set(err, ERR_INVALID, "-type must be csi; node status shows a node's drivers");
    if (invocation->args.count)
        return show_plugin(api, invocation, err);
    json_t *list = list_csi_plugins(api, "", err);
    for (size_t i = 0; !flag_bool(invocation, "json", false) && i < json_array_size(list); i++)
        describe_csi_health(json_array_get(list, i));
    return show_list(invocation, columns, list, "No CSI plugins");
}

const struct command plugin_status_command = {
    .name = "plugin status",
    .arguments = "[PLUGIN]",
    .summary = "List CSI plugins, or show one and its health.",
    .details = "PLUGIN is a plugin's ID, or the start of it. A plugin is a task that has a\n"
               "csi_plugin block.\n",
    .flags = (const struct flag[]){{"type", FLAG_STRING, "TYPE", "csi, which is the default."},
                                   JSON_FLAG,
                                   VERBOSE_FLAG,
                                   {0}},
    .max_args = 1,
    .call = status,
};
