#include "base/record.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/spec.h"
#include "cli/job/follow.h"
#include "model/job/jobspec.h"

static json_t *read_job(const struct invocation *invocation, struct error *err) {
    const char *path = invocation->args.items[0];
    CLEANUP(string_map_clear) struct string_map variables = {0};
    CLEANUP(strings_clear) struct strings warnings = {0};
    AUTO_BUF struct buf text = {0};
    if (flag_pairs(invocation, "var", &variables, err) < 0 || input_read(path, &text, err) < 0)
        return NULL;
    json_t *job = jobspec_parse(input_name(path), buf_span(&text), &variables, &warnings, err);
    VEC_EACH (const char, warning, &warnings)
        print_problem("warning: %s", warning);
    return job;
}

static void print_warnings(const char *lines) {
    while (*(lines += strspn(lines, "\n\t* "))) {
        int len = (int)strcspn(lines, "\n");
        if (lines[len - 1] != ':') /* not the heading, "2 warnings:" */
            print_problem("warning: %.*s", len, lines);
        lines += len;
    }
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *job = read_job(invocation, err);
    if (!job)
        return -1;
    struct api within = api_within(api, job);
    if (*json_text_at(job, "Region"))
        within.region = json_text_at(job, "Region");
    json_auto_t *request = json_pack("{sO}", "Job", job);
    json_auto_t *response = api_put(&within, request, err, "/v1/jobs");
    if (!response)
        return -1;
    const char *id = json_text_at(job, *json_text_at(job, "ID") ? "ID" : "Name");
    print_warnings(json_text_at(response, "Warnings"));
    print_line("Job \"%s\" submitted", id);
    return flag_bool(invocation, "detach", false) ? 0
                                                  : follow_job_start(&within, id, response, err);
}

const struct command job_run_command = {
    .name = "job run",
    .arguments = "FILE",
    .summary = "Run a job, or replace it with a changed one.",
    .details = "FILE is HCL or JSON, or - for standard input. A namespace or region in it counts\n"
               "before the flags. The command waits until the job's allocations run. It exits\n"
               "with 2 if some cannot be placed, and with 1 if one fails first.\n",
    .flags =
        (const struct flag[]){
            {"var", FLAG_LIST, "NAME=VALUE", "Set a variable of the file. May be repeated."},
            DETACH_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = run,
};
