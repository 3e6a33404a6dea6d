#include "base/text.h"
#include "cli/exec/caller.h"
#include "cli/exec/console.h"
#include "model/exec/exec.h"

static int read_spec(const struct invocation *invocation, struct exec_spec *spec,
                     struct error *err) {
    for (size_t i = 1; i < invocation->args.count; i++)
        if (i > 1 || !text_equal(invocation->args.items[i], "--"))
            strings_add(&spec->command, invocation->args.items[i]);
    if (flag_pairs(invocation, "env", &spec->env, err) < 0)
        return -1;
    text_replace(&spec->workdir, flag_string(invocation, "workdir", ""));
    text_replace(&spec->user, flag_string(invocation, "user", ""));
    return exec_spec_validate(spec, err);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    bool is_job = flag_bool(invocation, "job", false);
    struct console_options options;
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    if (console_read_flags(invocation, &options, spec, err) < 0 ||
        read_spec(invocation, spec, err) < 0)
        return -1;
    json_auto_t *start = record_encode(&exec_spec_type, spec);
    json_set_text(start, is_job ? "JobID" : "AllocID", invocation->args.items[0]);
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    json_set_text(start, "Group", flag_string(invocation, "group", ""));
    caller_read_flags(invocation, start);
    caller_read_toolbox_flag(invocation, start);

    int status = console_run(api, start, &options, err);
    if (status < 0 && text_equal(err->message, "Permission denied"))
        return error_set(
            err, ERR_DENIED,
            "Permission denied; it takes a token (orch login, or ORCH_TOKEN) with alloc-exec in "
            "the "
            "namespace, and with alloc-node-exec if the task's driver does not isolate it%s",
            *spec->user ? "; -user takes alloc-exec-as" : "");
    if (status < 0 && strstr(err->message, "Kind: ") && flag_bool(invocation, "toolbox", false))
        return error_wrap(err,
                          "a server, the node or the task's shim is of a release without -toolbox");
    if (status < 0 && text_after(err->message, "Unknown allocation"))
        return error_set(err, err->code, "%s; for a job's name, use -job", err->message);
    return status;
}

const struct command alloc_exec_command = {
    .name = "alloc exec",
    .arguments = "ALLOC-PREFIX|JOB [COMMAND [ARG...]]",
    .summary = "Run a command, or a shell, inside a running task.",
    .details =
        "The command has the task's user, environment and directory. orch exits with its status:\n"
        "128+N after signal N, 127 if it was not found and 126 if it could not be run. 255 with a\n"
        "message is a failure of orch itself. On a terminal, ~. at the start of a line hangs up,\n"
        "~d detaches and ~ Ctrl-Z suspends orch.\n"
        "\n"
        "  orch alloc exec -job web\n"
        "  orch alloc exec -toolbox -job web\n"
        "  orch alloc exec -task db 8f3c pg_dump app > app.sql",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name, and pick one of its running allocations."},
            {"group", FLAG_STRING, "GROUP", "With -job: an allocation of this group."},
            {"task", FLAG_STRING, "TASK", "The task, if the allocation has several."},
            CONSOLE_FLAGS,
            {"env", FLAG_LIST, "NAME=VALUE", "Set a variable; may be repeated."},
            {"workdir", FLAG_STRING, "DIR", "Start there; relative to the task's directory."},
            {"user", FLAG_STRING, "USER", "Run as this user; needs alloc-exec-as."},
            TOOLBOX_FLAG,
            CALLER_FLAGS,
            {0},
        },
    .min_args = 1,
    .max_args = -1,
    .failure_status = 255,
    .call = run,
};
