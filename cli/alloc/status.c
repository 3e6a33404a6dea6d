#include "cli/alloc/status.h"

#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/usage.h"

static const struct column alloc_columns[] = {
    {"ID", "ID", CELL_ID},
    {"Name", "Name", CELL_PLAIN},
    {"Namespace", "Namespace", CELL_PLAIN},
    {"Node", "NodeName", CELL_PLAIN},
    {"Version", "JobVersion", CELL_PLAIN},
    {"Desired", "DesiredStatus", CELL_PLAIN},
    {"Status", "ClientStatus", CELL_PLAIN},
    {"Created", "CreateTime", CELL_TIME},
    {0},
};

void show_with_allocations(const struct invocation *invocation, const struct column *fields,
                           json_t *object, json_t *allocs) {
    if (flag_bool(invocation, "json", false)) {
        json_object_set(object, "Allocations", allocs);
        print_json(object);
        return;
    }
    print_fields(invocation, fields, object);
    print_heading("Allocations");
    print_table(invocation, alloc_columns, allocs, "No allocations");
}

static void print_task(const struct invocation *invocation, const char *name, const json_t *state) {
    static const struct column fields[] = {
        {"Started", "StartedAt", CELL_TIME},
        {"Finished", "FinishedAt", CELL_TIME},
        {"Restarts", "Restarts", CELL_PLAIN},
        {"Last Restart", "LastRestart", CELL_TIME},
        {0},
    };
    static const struct column event_columns[] = {
        {"Time", "Time", CELL_TIME},
        {"Event", "Type", CELL_PLAIN},
        {"Description", "DisplayMessage", CELL_PLAIN},
        {0},
    };
    AUTO_FREE char *title = xasprintf("Task \"%s\" is %s%s", name, json_text_at(state, "State"),
                                      json_bool_at(state, "Failed") ? " and has failed" : "");
    print_heading(title);
    print_fields(invocation, fields, state);
    print_table(invocation, event_columns, json_object_get(state, "Events"), "No events");
}

static int show_alloc(const struct api *api, const struct invocation *invocation,
                      struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Name", "Name", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job ID", "JobID", CELL_PLAIN},
        {"Job Version", "JobVersion", CELL_PLAIN},
        {"Node ID", "NodeID", CELL_ID},
        {"Node Name", "NodeName", CELL_PLAIN},
        {"Client Status", "ClientStatus", CELL_PLAIN},
        {"Client Description", "ClientDescription", CELL_PLAIN},
        {"Desired Status", "DesiredStatus", CELL_PLAIN},
        {"Desired Description", "DesiredDescription", CELL_PLAIN},
        {"Replaces", "PreviousAllocation", CELL_ID},
        {"Created", "CreateTime", CELL_TIME},
        {"Modified", "ModifyTime", CELL_TIME},
        {0},
    };
    json_auto_t *entry = api_find_alloc(api, invocation->args.items[0], err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    json_auto_t *alloc = api_get(&within, err, "/v1/allocation/%s", json_text_at(entry, "ID"));
    if (show_object(invocation, fields, json_incref(alloc)) < 0)
        return -1;
    if (flag_bool(invocation, "json", false))
        return 0;
    const char *task;
    json_t *state;
    json_object_foreach (json_object_get(alloc, "TaskStates"), task, state)
        print_task(invocation, task, state);
    if (text_equal(json_text_at(alloc, "ClientStatus"), "running")) {
        print_heading("Usage");
        print_alloc_usage(
            invocation,
            api_get(&within, err, "/v1/client/allocation/%s/stats", json_text_at(alloc, "ID")),
            err);
    }
    return 0;
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    if (invocation->args.count)
        return show_alloc(api, invocation, err);
    return show_pages(api, invocation, alloc_columns, "allocations", "No allocations", err);
}

const struct command alloc_status_command = {
    .name = "alloc status",
    .arguments = "[ALLOC]",
    .summary = "List allocations, or show one and its tasks.",
    .details = "ALLOC is an allocation's ID, or the start of it.\n",
    .flags = status_flags,
    .max_args = 1,
    .lists = true,
    .call = status,
};
