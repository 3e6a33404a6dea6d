#include "cli/alloc/status.h"
#include "base/record.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/job/follow.h"
#include "cli/job/periodic.h"

/* The newest evaluation says what cannot be placed now. */
static int show_unplaced(const struct api *api, const char *id, struct error *err) {
    json_auto_t *evaluations = api_get(api, err, "/v1/job/%s/evaluations", id);
    if (!evaluations)
        return -1;
    json_t *newest = NULL, *each, *metrics;
    size_t at;
    json_array_foreach (evaluations, at, each)
        if (json_int_at(each, "CreateIndex") >= json_int_at(newest, "CreateIndex"))
            newest = each;
    json_t *failures = json_object_get(newest, "FailedTGAllocs");
    if (json_object_size(failures))
        print_heading("Not placed");
    const char *group;
    json_object_foreach (failures, group, metrics)
        explain_unplaced(group, metrics, print_line);
    return 0;
}

static int show_job(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Name", "Name", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Parent", "ParentID", CELL_PLAIN},
        {"Type", "Type", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Stopped", "Stop", CELL_PLAIN},
        {"Version", "Version", CELL_PLAIN},
        {"Datacenters", "Datacenters", CELL_PLAIN},
        {"Node Pool", "NodePool", CELL_PLAIN},
        {"Submitted", "SubmitTime", CELL_TIME},
        {0},
    };
    json_auto_t *entry = api_find_job(api, invocation->args.items[0], err);
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    json_auto_t *job = entry ? api_get(&within, err, "/v1/job/%s", id) : NULL;
    if (job_json_is_periodic(job))
        return show_with_launches(&within, invocation, fields, job, err);
    json_auto_t *allocs = job ? api_get(&within, err, "/v1/job/%s/allocations", id) : NULL;
    if (!allocs)
        return -1;
    show_with_allocations(invocation, fields, job, allocs);
    if (flag_bool(invocation, "json", false))
        return 0;
    json_auto_t *deployment = api_get(&within, err, "/v1/job/%s/deployment", id);
    if (json_is_object(deployment)) {
        print_line("%s", "");
        print_deployment(deployment, print_line);
    }
    return show_unplaced(&within, id, err);
}

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Type", "Type", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Submitted", "SubmitTime", CELL_TIME},
        {0},
    };
    if (invocation->args.count)
        return show_job(api, invocation, err);
    return show_pages(api, invocation, columns, "jobs", "No jobs", err);
}

const struct command job_status_command = {
    .name = "job status",
    .arguments = "[JOB]",
    .summary = "List jobs, or show one and its allocations.",
    .details = "JOB is a job's ID, or the start of it.\n",
    .flags = status_flags,
    .max_args = 1,
    .lists = true,
    .call = status,
};
