#include "cli/alloc/status.h"

#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"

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

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static double mebibytes_at(const json_t *object, const char *key) {
    return number_at(object, key) / MIB;
}

static json_t *usage_row(const char *name, const json_t *stats) {
    const json_t *usage = json_object_get(stats, "ResourceUsage");
    const json_t *cpu = json_object_get(usage, "CpuStats"),
                 *memory = json_object_get(usage, "MemoryStats");
    /* Nomad on cgroups v2 measures no RSS. */
    const char *used = number_at(memory, "RSS") > 0 ? "RSS" : "Usage";
    return json_pack(
        "{ss so so so}", "Task", name, "CPU",
        json_sprintf("%.1f%% (%.0f MHz)", number_at(cpu, "Percent"), number_at(cpu, "TotalTicks")),
        "Memory", json_sprintf("%.1f MiB", mebibytes_at(memory, used)), "Swap",
        json_sprintf("%.1f MiB", mebibytes_at(memory, "Swap")));
}

void print_alloc_usage(const struct invocation *invocation, json_t *stats,
                       const struct error *err) {
    static const struct column columns[] = {
        {"Task", "Task", CELL_PLAIN},
        {"CPU", "CPU", CELL_PLAIN},
        {"Memory", "Memory", CELL_PLAIN},
        {"Swap", "Swap", CELL_PLAIN},
        {0},
    };
    json_auto_t *rows = json_array();
    const char *name;
    json_t *task;
    json_object_foreach (json_object_get(stats, "Tasks"), name, task)
        json_array_append_new(rows, usage_row(name, task));
    if (json_array_size(rows) > 1)
        json_array_append_new(rows, usage_row("(all)", stats));
    print_table(invocation, columns, rows, stats ? "No task is running" : err->message);
    json_decref(stats);
}

void print_node_usage(json_t *stats, const struct error *err) {
    if (!stats) {
        print_line("%s", err->message);
        return;
    }
    const json_t *memory = json_object_get(stats, "Memory"),
                 *disk = json_object_get(stats, "AllocDirStats");
    json_t *cores = json_object_get(stats, "CPU"), *core;
    double idle = 0;
    size_t i, count = json_array_size(cores);
    json_array_foreach (cores, i, core)
        idle += number_at(core, "Idle");
    print_line("CPU    = %.1f%% of %zu cores", count ? 100 - idle / (double)count : 0, count);
    print_line("Memory = %.0f of %.0f MiB", mebibytes_at(memory, "Used"),
               mebibytes_at(memory, "Total"));
    print_line("Disk   = %.0f MiB used, %.0f MiB available", mebibytes_at(disk, "Used"),
               mebibytes_at(disk, "Available"));
    json_decref(stats);
}
