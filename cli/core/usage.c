#include "cli/core/usage.h"

#include "base/record.h"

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
