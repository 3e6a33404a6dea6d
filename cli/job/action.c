#include "cli/core/commands.h"
#include "cli/exec/caller.h"
#include "cli/exec/console.h"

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
    caller_read_flags(invocation, start);
    return console_run(api, start, &options, err);
}

static const struct flag flags[] = {
    {"job", FLAG_STRING, "JOB", "The job that defines the action. Required."},
    {"alloc", FLAG_STRING, "ALLOC-PREFIX", "The allocation (default: a running one)."},
    {"group", FLAG_STRING, "GROUP", "The group, if the job has several."},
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
