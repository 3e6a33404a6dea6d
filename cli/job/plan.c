/* The commands that judge a job file and change nothing. */
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/job/diff.h"
#include "cli/job/file.h"
#include "cli/job/follow.h"

static int validate(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *job = job_file_read(invocation, err);
    if (!job)
        return -1;
    struct api within = job_file_destination(api, job);
    json_auto_t *request = json_pack("{sO}", "Job", job);
    json_auto_t *verdict = api_put(&within, request, err, "/v1/validate/job");
    if (!verdict)
        return -1;
    job_file_print_warnings(verdict);
    if (*json_text_at(verdict, "Error"))
        return error_set(err, ERR_INVALID, "%s", json_text_at(verdict, "Error"));
    print_line("Job \"%s\" is valid", job_file_id(job));
    return 0;
}

/* Returns whether any allocation is created or destroyed. */
static bool print_updates(const char *group, const json_t *counts) {
    static const struct {
        const char *key, *words;
        bool is_harmless;
    } kinds[] = {
        {"Place", "to create", false},
        {"Canary", "canaries to create", false},
        {"DestructiveUpdate", "to replace", false},
        {"Migrate", "to move", false},
        {"Stop", "to stop", false},
        {"InPlaceUpdate", "to keep running", true},
        {"Ignore", "unchanged", true},
    };
    CLEANUP(strings_clear) struct strings parts = {0};
    bool changes = false;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        long long count = json_int_at(counts, kinds[i].key);
        if (count)
            strings_adopt(&parts, xasprintf("%lld %s", count, kinds[i].words));
        changes |= count && !kinds[i].is_harmless;
    }
    AUTO_FREE char *text = strings_join(&parts, ", ");
    print_line("Group \"%s\": %s", group, text);
    return changes;
}

static int plan(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *job = job_file_read(invocation, err);
    if (!job)
        return -1;
    struct api within = job_file_destination(api, job);
    json_auto_t *request = json_pack("{sO sb}", "Job", job, "Diff", true);
    json_auto_t *response = api_put(&within, request, err, "/v1/job/%s/plan", job_file_id(job));
    if (!response)
        return -1;
    job_file_print_warnings(response);
    print_job_diff(json_object_get(response, "Diff"));
    bool changes = false;
    const char *group;
    json_t *each;
    json_object_foreach (
        json_object_get(json_object_get(response, "Annotations"), "DesiredTGUpdates"), group, each)
        changes |= print_updates(group, each);
    json_object_foreach (json_object_get(response, "FailedTGAllocs"), group, each)
        explain_unplaced(group, each, print_line);
    print_line("To run just this, give \"orch job run\" the flag -check-index %lld",
               (long long)json_int_at(response, "JobModifyIndex"));
    return changes;
}

static const struct flag file_flags[] = {JOB_FILE_FLAGS, {0}};

const struct command job_validate_command = {
    .name = "job validate",
    .arguments = "FILE",
    .summary = "Have a job file judged as \"job run\" would, and run nothing.",
    .flags = file_flags,
    .min_args = 1,
    .max_args = 1,
    .call = validate,
};

const struct command job_plan_command = {
    .name = "job plan",
    .arguments = "FILE",
    .summary = "Show what running a job file would change.",
    .details = "The command exits with 0 if no allocation would be created or stopped, with 1\n"
               "if one would, and with 255 on an error.\n",
    .flags = file_flags,
    .min_args = 1,
    .max_args = 1,
    .failure_status = 255,
    .call = plan,
};
