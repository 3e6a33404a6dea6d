#include <sys/stat.h>

#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/cp/transfer.h"
#include "copy/copy.h"
#include "model/exec/exec.h"

/* The colon of ALLOC:PATH, or NULL for a local path. */
static const char *find_colon(const char *argument) {
    const char *mark = strpbrk(argument, ":/");
    return mark && *mark == ':' && mark != argument ? mark : NULL;
}

static int check_paths(const char *local, const struct exec_spec *spec, struct error *err) {
    struct stat status;
    if (!*local)
        return error_set(err, ERR_INVALID, "the local path is empty");
    if (spec->kind == EXEC_UPLOAD && lstat(local, &status) < 0)
        return error_errno(err, "%s", local);
    return exec_spec_validate(spec, err);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *source = invocation->args.items[0], *destination = invocation->args.items[1];
    bool is_upload = find_colon(destination);
    const char *local = is_upload ? source : destination;
    const char *remote = is_upload ? destination : source, *colon = find_colon(remote);
    if (!colon || find_colon(local))
        return error_set(err, ERR_INVALID,
                         "exactly one of the paths must be ALLOC:PATH; write a local name that "
                         "has a colon as ./NAME");
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    spec->kind = is_upload ? EXEC_UPLOAD : EXEC_DOWNLOAD;
    text_replace(&spec->target, colon[1] ? colon + 1 : ".");
    text_replace(&spec->user, flag_string(invocation, "user", ""));
    if (check_paths(local, spec, err) < 0)
        return -1;
    AUTO_FREE char *owner = xstrndup(remote, (size_t)(colon - remote));
    json_auto_t *start = record_encode(&exec_spec_type, spec);
    json_set_text(start, flag_bool(invocation, "job", false) ? "JobID" : "AllocID", owner);
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    json_set_text(start, "Reason", flag_string(invocation, "reason", ""));

    struct worker worker;
    AUTO_FREE char *top_name = is_upload ? NULL : copy_top_name(spec->target);
    if (worker_start(&worker, local, top_name, err) < 0)
        return -1;
    return transfer_run(api, start, is_upload, &worker, err);
}

const struct command alloc_cp_command = {
    .name = "alloc cp",
    .arguments = "SOURCE ALLOC:PATH | ALLOC:PATH DESTINATION",
    .summary = "Copy a file or a tree into or out of a running task.",
    .details = "Paths mean what they do to cp -r; in the task they start at its directory. Modes,\n"
               "times and links are kept, and a file appears whole or not at all. It takes the\n"
               "rights of alloc exec.\n"
               "\n"
               "  orch alloc cp app.conf 8f3c:local/\n"
               "  orch alloc cp -job web:local/reports .",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name, and pick one of its running allocations."},
            {"task", FLAG_STRING, "TASK", "The task, if the allocation has several."},
            {"user", FLAG_STRING, "USER", "Read and write as this user; needs alloc-exec-as."},
            {"reason", FLAG_STRING, "TEXT", "Why, for the audit log."},
            {0},
        },
    .min_args = 2,
    .max_args = 2,
    .call = run,
};
