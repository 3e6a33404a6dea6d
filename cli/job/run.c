#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/job/file.h"
#include "cli/job/follow.h"
#include "cli/job/periodic.h"

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *job = job_file_read(invocation, err);
    if (!job)
        return -1;
    struct api within = job_file_destination(api, job);
    json_auto_t *request = json_pack("{sO}", "Job", job);
    int64_t index = -1;
    if (flag_int(invocation, "check-index", 0, INT64_MAX, &index, err) < 0)
        return -1;
    if (index >= 0)
        json_object_update_new(request, json_pack("{sb sI}", "EnforceIndex", true, "JobModifyIndex",
                                                  (json_int_t)index));
    json_auto_t *response = api_put(&within, request, err, "/v1/jobs");
    if (!response)
        return -1;
    const char *id = job_file_id(job);
    job_file_print_warnings(response);
    print_line("Job \"%s\" submitted", id);
    if (job_json_is_periodic(job)) {
        print_next_launch(job);
        return 0;
    }
    return flag_bool(invocation, "detach", false) ? 0
                                                  : follow_job_start(&within, id, response, err);
}

const struct command job_run_command = {
    .name = "job run",
    .arguments = "FILE",
    .summary = "Run a job, or replace it with a changed one.",
    .details = "FILE is HCL or JSON, or - for standard input. A namespace or region in it counts\n"
               "before the flags. The command waits until the job's allocations run, and for\n"
               "a service until all are healthy. It exits with 2 if some cannot be placed, and\n"
               "with 1 if one fails first.\n",
    .flags =
        (const struct flag[]){
            JOB_FILE_FLAGS,
            {"check-index", FLAG_STRING, "INDEX",
             "Only if the job is still as \"orch job plan\" saw it."},
            DETACH_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = run,
};
