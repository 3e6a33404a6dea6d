#include "base/clock.h"
#include "base/record.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"

static int show_checks(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    static const struct column columns[] = {
        {"Service", "Service", CELL_PLAIN},
        {"Check", "Check", CELL_PLAIN},
        {"Task", "Task", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Time", "Time", CELL_TIME},
        {"Output", "Output", CELL_PLAIN},
        {0},
    };
    json_auto_t *alloc = api_find(api, "allocation", invocation->args.items[0], err);
    json_auto_t *results =
        alloc ? api_get(api, err, "/v1/client/allocation/%s/checks", json_text_at(alloc, "ID"))
              : NULL;
    if (!results)
        return -1;
    if (flag_bool(invocation, "json", false)) {
        print_json(results);
        return 0;
    }
    const char *id;
    json_t *list = json_array(), *result;
    json_object_foreach (results, id, result) {
        int64_t seconds = MIN(MAX(json_int_at(result, "Timestamp"), 0), INT64_MAX / SECOND_NS);
        json_object_set_new(result, "Time", json_integer(seconds * SECOND_NS));
        json_array_append(list, result);
    }
    return show_list(invocation, columns, list, "No checks are running");
}

const struct command alloc_checks_command = {
    .name = "alloc checks",
    .arguments = "ALLOC",
    .summary = "Show the latest results of an allocation's checks.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = show_checks,
};
