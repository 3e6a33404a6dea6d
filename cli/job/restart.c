/* The commands that restart or replace running allocations, with no change to their job. */
#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"
#include "cli/job/follow.h"
#include "model/alloc.h"

#define RESTART_TIMEOUT_MS (10 * MINUTE_NS / MILLISECOND_NS)

/* Without `job_id`, it does not wait. */
static int replace(const struct api *api, const char *id, const char *job_id, struct error *err) {
    json_auto_t *body = json_object();
    json_auto_t *response = api_put(api, body, err, "/v1/allocation/%s/stop", id);
    if (!response)
        return -1;
    print_line("Allocation %.*s is stopping", SHORT_ID_LENGTH, id);
    json_object_set(response, "EvalCreateIndex", json_object_get(response, "Index"));
    return *job_id ? follow_job_start(api, job_id, response, err) : 0;
}

static int stop_alloc(const struct api *api, const struct invocation *invocation,
                      struct error *err) {
    json_auto_t *entry = api_find_alloc(api, invocation->args.items[0], err);
    if (!entry)
        return -1;
    struct api within = api_within(api, entry);
    return replace(&within, json_text_at(entry, "ID"),
                   flag_bool(invocation, "detach", false) ? "" : json_text_at(entry, "JobID"), err);
}

static bool task_is(const json_t *state, const char *phase) {
    return text_equal(json_text_at(state, "State"), phase);
}

/* Whether each task that ran, or only `task`, has been started since. */
static bool is_back(const json_t *before, const json_t *now, const char *task) {
    const char *name;
    json_t *was;
    json_object_foreach (json_object_get(before, "TaskStates"), name, was) {
        const json_t *state = json_object_get(json_object_get(now, "TaskStates"), name);
        if (task_is(was, "running") && (!*task || text_equal(name, task)) &&
            (task_is(state, "pending") ||
             text_equal(json_text_at(state, "StartedAt"), json_text_at(was, "StartedAt"))))
            return false;
    }
    return true;
}

static int restart_in_place(const struct api *api, const json_t *alloc, const char *task,
                            struct error *err) {
    const char *id = json_text_at(alloc, "ID");
    json_auto_t *body = json_object();
    json_set_text(body, "TaskName", task);
    json_auto_t *answer = api_put(api, body, err, "/v1/client/allocation/%s/restart", id);
    uint64_t start_ms = loop_now_ms();
    for (int64_t index = 0; answer;) {
        json_auto_t *now = api_await(api, &index, err, "/v1/allocation/%s", id);
        if (!now)
            return -1;
        if (text_equal(json_text_at(now, "ClientStatus"), "failed") ||
            !text_equal(json_text_at(now, "DesiredStatus"), "run"))
            return error_set(err, ERR_FAILED, "it has ended");
        if (is_back(alloc, now, task)) {
            print_line("Allocation %.*s (%s) restarted", SHORT_ID_LENGTH, id,
                       json_text_at(alloc, "Name"));
            return 0;
        }
        if (loop_now_ms() - start_ms > RESTART_TIMEOUT_MS)
            return error_set(err, ERR_UNKNOWN_OUTCOME, "it does not run again after 10 minutes");
    }
    return -1;
}

static int restart_job(const struct api *api, const struct invocation *invocation,
                       struct error *err) {
    const char *id = invocation->args.items[0], *task = flag_string(invocation, "task", ""),
               *group = flag_string(invocation, "group", "");
    bool reschedules = flag_bool(invocation, "reschedule", false);
    int64_t wait_ns;
    if (duration_parse(flag_string(invocation, "batch-wait", "0s"), &wait_ns, err) < 0)
        return error_wrap(err, "-batch-wait");
    json_auto_t *allocs = api_get(api, err, "/v1/job/%s/allocations", id);
    if (!allocs)
        return -1;
    size_t index, restarted = 0;
    json_t *listed;
    json_array_foreach (allocs, index, listed) {
        if (!alloc_json_runs(listed, task) ||
            (*group && !text_equal(group, json_text_at(listed, "TaskGroup"))))
            continue;
        if (restarted++)
            uv_sleep((unsigned)MIN(MAX(wait_ns, 0) / MILLISECOND_NS, UINT_MAX));
        const char *alloc_id = json_text_at(listed, "ID");
        json_auto_t *alloc = api_get(api, err, "/v1/allocation/%s", alloc_id);
        int result = !alloc                          ? -1
                     : !alloc_json_runs(alloc, task) ? 0
                     : reschedules                   ? replace(api, alloc_id, id, err)
                                                     : restart_in_place(api, alloc, task, err);
        if (result < 0)
            return error_wrap(err, "stopped at allocation %.*s", SHORT_ID_LENGTH, alloc_id);
        if (result)
            return result;
    }
    return restarted
               ? 0
               : error_set(err, ERR_NOT_FOUND, "job \"%s\" has no such running allocation", id);
}

const struct command alloc_stop_command = {
    .name = "alloc stop",
    .arguments = "ALLOC",
    .summary = "Stop an allocation, and wait until its replacement runs.",
    .details = "ALLOC is an allocation's ID, or the start of it.\n",
    .flags = (const struct flag[]){DETACH_FLAG, {0}},
    .min_args = 1,
    .max_args = 1,
    .call = stop_alloc,
};

const struct command job_restart_command = {
    .name = "job restart",
    .arguments = "JOB",
    .summary = "Restart a job's running allocations, one at a time.",
    .details = "JOB is a whole ID. The command goes on when an allocation runs again, and stops\n"
               "at the first that does not.\n",
    .flags =
        (const struct flag[]){
            {"group", FLAG_STRING, "GROUP", "Only this group's."},
            {"task", FLAG_STRING, "TASK", "Only this task."},
            {"reschedule", FLAG_BOOL, NULL, "Replace each with a new allocation."},
            {"batch-wait", FLAG_STRING, "DURATION", "Wait so long between two."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = restart_job,
};
