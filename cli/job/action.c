#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"
#include "cli/exec/caller.h"
#include "cli/exec/console.h"

/* Left to itself, the server would pick an allocation of any group. */
static int choose_task(const struct api *api, json_t *start, struct error *err) {
    const char *job = json_text_at(start, "JobID"), *name = json_text_at(start, "Action");
    const char *task = json_text_at(start, "Task");
    json_auto_t *actions = api_get(api, err, "/v1/job/%s/actions", job);
    if (!actions)
        return error_wrap(err, "without -group or -alloc, the job's actions must be listed");
    CLEANUP(strings_clear) struct strings choices = {0};
    const json_t *action, *found = NULL;
    size_t index;
    json_array_foreach (actions, index, action) {
        if (!text_equal(json_text_at(action, "Name"), name) ||
            (*task && !text_equal(json_text_at(action, "TaskName"), task)))
            continue;
        found = action;
        AUTO_FREE char *choice =
            xasprintf("-group %s -task %s", json_text_at(action, "TaskGroupName"),
                      json_text_at(action, "TaskName"));
        strings_add(&choices, choice);
    }
    if (!found)
        return error_set(err, ERR_NOT_FOUND, "job \"%s\" has no action \"%s\"%s%s", job, name,
                         *task ? " in a task " : "", task);
    AUTO_FREE char *list = strings_join(&choices, ", or ");
    if (choices.count > 1)
        return error_set(err, ERR_INVALID, "several tasks have that action: give %s", list);
    json_set_text(start, "Group", json_text_at(found, "TaskGroupName"));
    json_set_text(start, "Task", json_text_at(found, "TaskName"));
    return 0;
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *job = flag_string(invocation, "job", ""), *action = invocation->args.items[0];
    if (!*job || !*action)
        return error_set(err, ERR_INVALID, "give -job, and the name of one of its actions");
    struct console_options options;
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    if (console_read_flags(invocation, &options, spec, err) < 0)
        return -1;
    json_auto_t *start = record_encode(&exec_spec_type, spec);
    json_set_text(start, "Action", action);
    json_set_text(start, "JobID", job);
    json_set_text(start, "AllocID", flag_string(invocation, "alloc", ""));
    json_set_text(start, "Group", flag_string(invocation, "group", ""));
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    if (!*json_text_at(start, "AllocID") && !*json_text_at(start, "Group") &&
        choose_task(api, start, err) < 0)
        return -1;
    caller_read_flags(invocation, start);
    return console_run(api, start, &options, err);
}

static const struct flag flags[] = {
    {"job", FLAG_STRING, "JOB", "The job that defines the action. Required."},
    {"alloc", FLAG_STRING, "ALLOC-PREFIX", "The allocation (default: a running one)."},
    {"group", FLAG_STRING, "GROUP", "The group (default: the one with the action)."},
    {"task", FLAG_STRING, "TASK", "The task, if the group has several."},
    CONSOLE_FLAGS,
    CALLER_FLAGS,
    {0},
};

#define ACTION_COMMAND(words, text)                                                                \
    {                                                                                              \
        .name = (words), .arguments = "ACTION", .summary = (text),                                 \
        .details = "The command is the one in the task's action block. It is recorded even\n"      \
                   "without a terminal. orch exits as \"alloc exec\" does.\n"                      \
                   "\n"                                                                            \
                   "  orch " words " -job shop -group db -task postgres vacuum",                   \
        .flags = flags, .min_args = 1, .max_args = 1, .failure_status = 255, .call = run,          \
    }

const struct command action_command =
    ACTION_COMMAND("action", "Run a command that a job defines, inside one of its tasks.");
const struct command job_action_command = ACTION_COMMAND("job action", "The same as \"action\".");
