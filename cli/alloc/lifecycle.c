/* The commands that act on a running allocation, and those that collect garbage. */
#include "base/record.h"
#include "cli/alloc/status.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"

#define ALLOC_DETAILS "ALLOC is an allocation's ID, or the start of it.\n"

/* The task that -task or the second argument names: "" if neither does, and NULL with an error if
 * both do. */
static const char *named_task(const struct invocation *invocation, struct error *err) {
    if (invocation->args.count < 2)
        return flag_string(invocation, "task", "");
    if (!flag_given(invocation, "task"))
        return invocation->args.items[1];
    error_set(err, ERR_INVALID, "name the task with -task or after ALLOC, not both");
    return NULL;
}

/* Takes `body`. */
static int act_on_alloc(const struct api *api, const struct invocation *invocation,
                        const char *action, json_t *body, const char *done, struct error *err) {
    json_auto_t *owned = body;
    json_auto_t *entry = api_find_alloc(api, invocation->args.items[0], err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    return show_done(api_put(&within, owned, err, "/v1/client/allocation/%s/%s", id, action),
                     "Allocation", id, done);
}

static int signal_alloc(const struct api *api, const struct invocation *invocation,
                        struct error *err) {
    const char *task = named_task(invocation, err);
    if (!task)
        return -1;
    json_t *body = json_object();
    json_set_text(body, "Task", task);
    json_set_text(body, "Signal", flag_string(invocation, "s", "SIGKILL"));
    return act_on_alloc(api, invocation, "signal", body, "signalled", err);
}

static int restart_alloc(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    const char *task = named_task(invocation, err);
    if (!task)
        return -1;
    json_t *body = json_pack("{sb}", "AllTasks", flag_bool(invocation, "all-tasks", false));
    json_set_text(body, "TaskName", task);
    return act_on_alloc(api, invocation, "restart", body, "is restarting", err);
}

static int collect_alloc(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    return act_on_alloc(api, invocation, "gc", json_object(), "collected", err);
}

static int show_stats(const struct api *api, const struct invocation *invocation,
                      struct error *err) {
    const char *task = named_task(invocation, err);
    json_auto_t *entry = task ? api_find_alloc(api, invocation->args.items[0], err) : NULL;
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    json_auto_t *stats = api_get(&within, err, "/v1/client/allocation/%s/stats?task=%s",
                                 json_text_at(entry, "ID"), task);
    if (!stats)
        return -1;
    if (flag_bool(invocation, "json", false))
        print_json(stats);
    else
        print_alloc_usage(invocation, TAKE(stats), NULL);
    return 0;
}

static int collect_node(const struct api *api, const struct invocation *invocation,
                        struct error *err) {
    json_auto_t *entry = api_find(api, "node", invocation->args.items[0], err);
    if (!entry)
        return -1;
    json_auto_t *body = json_object();
    return show_done(api_put(api, body, err, "/v1/client/gc?node_id=%s", json_text_at(entry, "ID")),
                     "Finished allocations of node", json_text_at(entry, "Name"), "collected");
}

static int collect_system(const struct api *api, const struct invocation *invocation,
                          struct error *err) {
    json_auto_t *body = json_object();
    json_auto_t *answer = api_put(api, body, err, "/v1/system/gc");
    return answer ? 0 : -1;
}

#define TASK_FLAG                                                                                  \
    { "task", FLAG_STRING, "TASK", "Only this task." }

static const struct flag signal_flags[] = {
    {"s", FLAG_STRING, "SIGNAL", "Such as SIGHUP or usr1. The default is SIGKILL."},
    TASK_FLAG,
    {0},
};
static const struct flag restart_flags[] = {
    TASK_FLAG,
    {"all-tasks", FLAG_BOOL, NULL, "Also run the tasks that have completed again."},
    {0},
};
static const struct flag stats_flags[] = {TASK_FLAG, JSON_FLAG, {0}};

const struct command alloc_signal_command = {
    .name = "alloc signal",
    .arguments = "ALLOC [TASK]",
    .summary = "Send a signal to an allocation's running tasks.",
    .details = ALLOC_DETAILS,
    .flags = signal_flags,
    .min_args = 1,
    .max_args = 2,
    .call = signal_alloc,
};

const struct command alloc_restart_command = {
    .name = "alloc restart",
    .arguments = "ALLOC [TASK]",
    .summary = "Restart an allocation's running tasks in place.",
    .details = ALLOC_DETAILS,
    .flags = restart_flags,
    .min_args = 1,
    .max_args = 2,
    .call = restart_alloc,
};

const struct command alloc_stats_command = {
    .name = "alloc stats",
    .arguments = "ALLOC [TASK]",
    .summary = "Show the CPU and memory that an allocation's tasks use.",
    .details = ALLOC_DETAILS,
    .flags = stats_flags,
    .min_args = 1,
    .max_args = 2,
    .call = show_stats,
};

const struct command alloc_gc_command = {
    .name = "alloc gc",
    .arguments = "ALLOC",
    .summary = "Remove a finished allocation's files and logs from its node.",
    .details = ALLOC_DETAILS,
    .min_args = 1,
    .max_args = 1,
    .call = collect_alloc,
};

const struct command node_gc_command = {
    .name = "node gc",
    .arguments = "NODE",
    .summary = "Remove the files and logs of a node's finished allocations.",
    .details = "NODE is a node's ID, or the start of it.\n",
    .min_args = 1,
    .max_args = 1,
    .call = collect_node,
};

const struct command system_gc_command = {
    .name = "system gc",
    .arguments = "",
    .summary = "Forget the region's dead jobs and finished allocations now.",
    .call = collect_system,
};
