#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"
#include "cli/job/follow.h"

static int stop(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *typed = invocation->args.items[0];
    json_auto_t *entry = api_find_job(api, typed, err);
    if (!entry)
        return -1;
    const char *id = json_text_at(entry, "ID");
    if (!text_equal(id, typed) && !flag_bool(invocation, "yes", false))
        return error_set(err, ERR_NOT_FOUND,
                         "there is no job \"%s\"; to stop \"%s\", give its whole ID or -yes", typed,
                         id);
    struct api within = api_within(api, entry);
    bool purge = flag_bool(invocation, "purge", false);
    json_auto_t *response =
        api_delete(&within, err, "/v1/job/%s?purge=%s", id, purge ? "true" : "false");
    if (!response)
        return -1;
    print_line("Job \"%s\" %s", id, purge ? "purged" : "stopped");
    return flag_bool(invocation, "detach", false) ? 0 : follow_job_stop(&within, id, response, err);
}

const struct command job_stop_command = {
    .name = "job stop",
    .arguments = "JOB",
    .summary = "Stop a job, and wait until its tasks have ended.",
    .flags =
        (const struct flag[]){
            {"purge", FLAG_BOOL, NULL, "Also forget the job."},
            {"yes", FLAG_BOOL, NULL, "Accept the start of a job's ID, if only one job has it."},
            DETACH_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = stop,
};
