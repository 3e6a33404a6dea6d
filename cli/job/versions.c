/* The commands that show a job's versions, or make a new one from them. */
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"
#include "cli/job/diff.h"
#include "cli/job/follow.h"

static int history(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Version", "Version", CELL_PLAIN},
        {"Stable", "Stable", CELL_PLAIN},
        {"Stopped", "Stop", CELL_PLAIN},
        {"Submitted", "SubmitTime", CELL_TIME},
        {0},
    };
    json_auto_t *entry = api_find_job(api, invocation->args.items[0], err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    bool shows_diffs = flag_bool(invocation, "p", false) && !flag_bool(invocation, "json", false);
    json_auto_t *response = api_get(&within, err, "/v1/job/%s/versions?diffs=%s",
                                    json_text_at(entry, "ID"), shows_diffs ? "true" : "false");
    json_t *versions = json_object_get(response, "Versions"), *diff;
    int result = show_list(invocation, columns, json_incref(versions), "No versions");
    size_t index;
    json_array_foreach (json_object_get(response, "Diffs"), index, diff) {
        AUTO_FREE char *title = xasprintf(
            "Version %lld", (long long)json_int_at(json_array_get(versions, index), "Version"));
        print_heading(title);
        print_job_diff(diff);
    }
    return result;
}

static int read_number(const char *what, const char *text, int64_t *number, struct error *err) {
    return text_to_int(text, 0, INT32_MAX, number)
               ? 0
               : error_set(err, ERR_INVALID, "%s must be a whole number, not \"%s\"", what, text);
}

/* Takes `request`. */
static int change(const struct api *api, const struct invocation *invocation, const char *action,
                  json_t *request, const char *done, struct error *err) {
    json_auto_t *owned = request;
    const char *id = invocation->args.items[0];
    json_set_text(request, "JobID", id);
    json_auto_t *response = api_put(api, owned, err, "/v1/job/%s/%s", id, action);
    if (!response)
        return -1;
    print_line("Job \"%s\" %s", id, done);
    return flag_bool(invocation, "detach", false) ? 0 : follow_job_start(api, id, response, err);
}

static int revert(const struct api *api, const struct invocation *invocation, struct error *err) {
    int64_t version;
    if (read_number("VERSION", invocation->args.items[1], &version, err) < 0)
        return -1;
    return change(api, invocation, "revert", json_pack("{sI}", "JobVersion", (json_int_t)version),
                  "reverted", err);
}

static char *only_group(const struct api *api, const char *job_id, struct error *err) {
    json_auto_t *scale = api_get(api, err, "/v1/job/%s/scale", job_id);
    json_t *groups = json_object_get(scale, "TaskGroups");
    if (json_object_size(groups) == 1)
        return xstrdup(json_object_iter_key(json_object_iter(groups)));
    if (scale)
        error_set(err, ERR_INVALID, "job \"%s\" has several groups: name one before COUNT", job_id);
    return NULL;
}

static int scale(const struct api *api, const struct invocation *invocation, struct error *err) {
    const struct strings *args = &invocation->args;
    int64_t count;
    if (read_number("COUNT", args->items[args->count - 1], &count, err) < 0)
        return -1;
    AUTO_FREE char *group =
        args->count == 3 ? xstrdup(args->items[1]) : only_group(api, args->items[0], err);
    if (!group)
        return -1;
    json_t *target = json_object();
    json_set_text(target, "Job", args->items[0]);
    json_set_text(target, "Group", group);
    return change(api, invocation, "scale",
                  json_pack("{sI so}", "Count", (json_int_t)count, "Target", target), "scaled",
                  err);
}

static const struct flag detach_flags[] = {DETACH_FLAG, {0}};

const struct command job_history_command = {
    .name = "job history",
    .arguments = "JOB",
    .summary = "List a job's versions.",
    .details = "A stable version is one that was rolled out whole.\n",
    .flags = (const struct flag[]){{"p", FLAG_BOOL, NULL, "Also show what each version changed."},
                                   JSON_FLAG,
                                   {0}},
    .min_args = 1,
    .max_args = 1,
    .call = history,
};

const struct command job_revert_command = {
    .name = "job revert",
    .arguments = "JOB VERSION",
    .summary = "Run an earlier version of a job again.",
    .details = "JOB is a whole ID. The command waits and exits as \"orch job run\" does.\n",
    .flags = detach_flags,
    .min_args = 2,
    .max_args = 2,
    .call = revert,
};

const struct command job_scale_command = {
    .name = "job scale",
    .arguments = "JOB [GROUP] COUNT",
    .summary = "Change the number of a group's allocations.",
    .details = "JOB is a whole ID. The command waits and exits as \"orch job run\" does.\n",
    .flags = detach_flags,
    .min_args = 2,
    .max_args = 3,
    .call = scale,
};
