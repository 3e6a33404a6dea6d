#include "cli/job/periodic.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/job/follow.h"
#include "model/job/periodic.h"

bool job_json_is_periodic(const json_t *job) {
    return json_is_object(json_object_get(job, "Periodic"));
}

void print_next_launch(const json_t *job) {
    struct error err;
    int64_t now = clock_now_ns() / SECOND_NS, next;
    CLEANUP(periodic_freep)
    struct periodic *periodic =
        record_decode(&periodic_type, json_object_get(job, "Periodic"), &err);
    if (json_bool_at(job, "Stop")) {
        print_line("Next launch: none, since the job is stopped");
    } else if (periodic && !periodic->is_enabled) {
        print_line("Next launch: none, since its periodic block is not enabled");
    } else if (!periodic || periodic_next(periodic, now, &next, &err) < 0) {
        print_line("Next launch: not known on this machine: %s", err.message);
    } else if (next == CRON_NEVER) {
        print_line("Next launch: none, since no time to come matches");
    } else {
        AUTO_FREE char *time = time_format(next * SECOND_NS);
        AUTO_FREE char *wait = duration_format((next - now) * SECOND_NS);
        print_line("Next launch: %s (in %s)", time, wait);
    }
}

int show_with_launches(const struct api *api, const struct invocation *invocation,
                       const struct column *fields, json_t *job, struct error *err) {
    static const struct column columns[] = {
        {"ID", "ID", CELL_PLAIN},
        {"Status", "Status", CELL_PLAIN},
        {"Launched", "SubmitTime", CELL_TIME},
        {0},
    };
    const char *id = json_text_at(job, "ID");
    json_auto_t *listed = api_get(api, err, "/v1/jobs?prefix=%s%s", id, LAUNCH_INFIX);
    if (!listed && err->code != ERR_DENIED)
        return -1;
    json_auto_t *children = json_array();
    size_t at;
    json_t *each;
    json_array_foreach (listed, at, each)
        if (text_equal(json_text_at(each, "ParentID"), id))
            json_array_append(children, each);
    if (flag_bool(invocation, "json", false)) {
        json_object_set_new(job, "Allocations", json_array());
        json_object_set(job, "Launches", listed ? children : json_null());
        print_json(job);
        return 0;
    }
    print_fields(invocation, fields, job);
    print_heading("Launches");
    print_table(invocation, columns, children,
                listed ? "No launches" : "This token may not list them");
    print_next_launch(job);
    return 0;
}

static int force(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *entry = api_find_job(api, invocation->args.items[0], err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    const char *id = json_text_at(entry, "ID");
    json_auto_t *request = json_object();
    json_auto_t *response = api_put(&within, request, err, "/v1/job/%s/periodic/force", id);
    if (!response)
        return -1;
    /* Only the evaluation names the child, and the right to launch does not include reading it. */
    json_auto_t *evaluation =
        api_get(&within, err, "/v1/evaluation/%s", json_text_at(response, "EvalID"));
    if (!evaluation) {
        print_line("Job \"%s\" launched", id);
        return flag_bool(invocation, "detach", false) ? 0 : error_wrap(err, "cannot follow it");
    }
    const char *child = json_text_at(evaluation, "JobID");
    print_line("Job \"%s\" launched", child);
    return flag_bool(invocation, "detach", false) ? 0
                                                  : follow_job_start(&within, child, response, err);
}

const struct command job_periodic_force_command = {
    .name = "job periodic force",
    .arguments = "JOB",
    .summary = "Launch a periodic job now.",
    .details = "JOB is a job's ID, or the start of it. The launch happens even if the job\n"
               "prohibits overlap. The command waits and exits as \"orch job run\" does.\n",
    .flags =
        (const struct flag[]){
            DETACH_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = force,
};
