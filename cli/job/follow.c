#include "cli/job/follow.h"

#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"

#define TIMEOUT_MINUTES 5
/* A deployment has deadlines of its own, which the job may set far off. */
#define DEPLOYMENT_TIMEOUT_MINUTES 60

struct follower {
    const struct api *api;
    const char *job_id;
    const json_t *response, *job;
    char *deployment_id;              /* NULL if the change has none */
    uint64_t start_ms;                /* of the present wait */
    struct string_map printed_status; /* what was last printed of each allocation and group */
    bool unplaced, failed;
};

/* Whether there is no need to wait any longer for this allocation. */
typedef bool settled_fn(struct follower *follower, const json_t *alloc);

static int check_timeout(const struct follower *follower, struct error *err) {
    int minutes = follower->deployment_id ? DEPLOYMENT_TIMEOUT_MINUTES : TIMEOUT_MINUTES;
    if (loop_now_ms() - follower->start_ms < (uint64_t)(minutes * MINUTE_NS / MILLISECOND_NS))
        return 0;
    return error_set(err, ERR_UNKNOWN_OUTCOME, "not done after %d minutes; see \"orch job status\"",
                     minutes);
}

void explain_unplaced(const char *group, const json_t *metrics, print_fn *print) {
    static const char *const tallies[] = {"ConstraintFiltered", "ClassFiltered",
                                          "DimensionExhausted"};
    json_int_t count = json_int_at(metrics, "CoalescedFailures");
    print("group \"%s\": %llu of its allocations could not be placed", group,
          (unsigned long long)count + 1);
    if (!json_int_at(metrics, "NodesEvaluated"))
        print("  no node is ready in the job's datacenters and node pool");
    for (size_t i = 0; i < ARRAY_SIZE(tallies); i++) {
        const char *reason;
        json_t *nodes;
        json_object_foreach (json_object_get(metrics, tallies[i]), reason, nodes) {
            count = json_integer_value(nodes);
            print("  %lld node%s ruled out by: %s", count, count == 1 ? "" : "s", reason);
        }
    }
}

static int await_evaluation(struct follower *follower, struct error *err) {
    const char *id = json_text_at(follower->response, "EvalID");
    for (int64_t index = 0; *id;) {
        json_auto_t *evaluation = api_await(follower->api, &index, err, "/v1/evaluation/%s", id);
        if (!evaluation)
            return -1;
        const char *status = json_text_at(evaluation, "Status"), *group;
        if (text_equal(status, "failed"))
            return error_set(err, ERR_FAILED, "the evaluation failed: %s",
                             json_text_at(evaluation, "StatusDescription"));
        if (!text_equal(status, "pending")) {
            json_t *metrics;
            json_object_foreach (json_object_get(evaluation, "FailedTGAllocs"), group, metrics) {
                explain_unplaced(group, metrics, print_problem);
                follower->unplaced = true;
            }
            if (!follower->unplaced && *json_text_at(evaluation, "DeploymentID"))
                follower->deployment_id = xstrdup(json_text_at(evaluation, "DeploymentID"));
            break;
        }
        if (check_timeout(follower, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_news(struct follower *follower, const char *subject, const char *status) {
    const char *before = string_map_get(&follower->printed_status, subject);
    if (before && text_equal(before, status))
        return false;
    string_map_set(&follower->printed_status, subject, status);
    return true;
}

/* Prints an allocation's status if it has changed, and returns whether it has. */
static bool print_status_change(struct follower *follower, const json_t *alloc,
                                const char *status) {
    const char *id = json_text_at(alloc, "ID");
    if (!is_news(follower, id, status))
        return false;
    print_line("Allocation %.*s (%s) on %s: %s", SHORT_ID_LENGTH, id, json_text_at(alloc, "Name"),
               json_text_at(alloc, "NodeName"), status);
    return true;
}

static bool has_status(const json_t *alloc, const char *status) {
    return text_equal(json_text_at(alloc, "ClientStatus"), status);
}

static bool is_pending(const json_t *task) {
    return text_equal(json_text_at(task, "State"), "pending");
}

static bool is_restarting(const json_t *task) {
    return is_pending(task) && json_int_at(task, "Restarts");
}

static bool any_task(const json_t *alloc, bool (*test)(const json_t *task)) {
    const char *name;
    json_t *task;
    json_object_foreach (json_object_get(alloc, "TaskStates"), name, task)
        if (test(task))
            return true;
    return false;
}

static void explain_failure(const json_t *alloc) {
    const char *name;
    json_t *task, *event;
    size_t at;
    json_object_foreach (json_object_get(alloc, "TaskStates"), name, task)
        if (json_bool_at(task, "Failed") || is_restarting(task))
            json_array_foreach (json_object_get(task, "Events"), at, event)
                print_problem("task \"%s\": %s: %s", name, json_text_at(event, "Type"),
                              json_text_at(event, "DisplayMessage"));
}

/* Such a task is pending for as long as the others run. */
static void drop_poststop_tasks(const json_t *job, const json_t *alloc) {
    size_t group_index, task_index;
    json_t *group, *task;
    json_array_foreach (json_object_get(job, "TaskGroups"), group_index, group)
        json_array_foreach (json_object_get(group, "Tasks"), task_index, task)
            if (text_equal(json_text_at(group, "Name"), json_text_at(alloc, "TaskGroup")) &&
                text_equal(json_text_at(json_object_get(task, "Lifecycle"), "Hook"), "poststop"))
                json_object_del(json_object_get(alloc, "TaskStates"), json_text_at(task, "Name"));
}

static bool has_started(struct follower *follower, const json_t *alloc) {
    if (!text_equal(json_text_at(alloc, "DesiredStatus"), "run"))
        return true;
    bool restarting = any_task(alloc, is_restarting);
    bool unhealthy =
        json_is_false(json_object_get(json_object_get(alloc, "DeploymentStatus"), "Healthy"));
    bool ended = has_status(alloc, "failed") || has_status(alloc, "lost");
    if (restarting || unhealthy || ended) {
        /* An allocation from before this change does not make the change fail. */
        if (json_int_at(alloc, "CreateIndex") < json_int_at(follower->response, "EvalCreateIndex"))
            return true;
        if (print_status_change(follower, alloc,
                                restarting ? "restarting"
                                : ended    ? json_text_at(alloc, "ClientStatus")
                                           : "not healthy in time; see \"orch alloc checks\""))
            explain_failure(alloc);
        follower->failed = true;
        return true;
    }
    drop_poststop_tasks(follower->job, alloc);
    bool starting = has_status(alloc, "pending") || any_task(alloc, is_pending);
    print_status_change(follower, alloc,
                        starting ? "starting" : json_text_at(alloc, "ClientStatus"));
    return !starting;
}

static bool has_stopped(struct follower *follower, const json_t *alloc) {
    bool active = has_status(alloc, "pending") || has_status(alloc, "running");
    if (active && !text_equal(json_text_at(alloc, "DesiredStatus"), "run")) {
        print_status_change(follower, alloc, "stopping");
        return false;
    }
    if (string_map_get(&follower->printed_status, json_text_at(alloc, "ID")))
        print_status_change(follower, alloc, json_text_at(alloc, "ClientStatus"));
    return true;
}

static int await_allocs(struct follower *follower, settled_fn *is_settled, struct error *err) {
    for (int64_t index = 0;;) {
        json_auto_t *allocs =
            api_await(follower->api, &index, err, "/v1/job/%s/allocations", follower->job_id);
        if (!allocs)
            return -1;
        bool all_settled = true;
        for (size_t i = 0; i < json_array_size(allocs); i++)
            all_settled &= is_settled(follower, json_array_get(allocs, i));
        if (all_settled)
            return 0;
        if (check_timeout(follower, err) < 0)
            return -1;
    }
}

static char *progress_of(const json_t *group) {
    return xasprintf("%lld of %lld healthy", (long long)json_int_at(group, "HealthyAllocs"),
                     (long long)json_int_at(group, "DesiredTotal"));
}

void print_deployment(const json_t *deployment, print_fn *print) {
    print("Roll-out of version %lld: %s", (long long)json_int_at(deployment, "JobVersion"),
          json_text_at(deployment, "StatusDescription"));
    const char *name;
    json_t *group;
    bool is_running = text_equal(json_text_at(deployment, "Status"), "running");
    json_object_foreach (json_object_get(deployment, "TaskGroups"), name, group) {
        AUTO_FREE char *progress = progress_of(group);
        AUTO_FREE char *deadline = format_time(json_object_get(group, "RequireProgressBy"));
        if (!is_running || !*deadline ||
            json_int_at(group, "HealthyAllocs") >= json_int_at(group, "DesiredTotal"))
            print("  group \"%s\": %s", name, progress);
        else
            print("  group \"%s\": %s; without progress it fails%s at %s", name, progress,
                  json_bool_at(group, "AutoRevert") ? " and reverts" : "", deadline);
    }
}

/* Returns whether the deployment goes on by itself. Nomad's may wait for a person. */
static bool print_progress(struct follower *follower, const json_t *deployment) {
    bool goes_on = text_equal(json_text_at(deployment, "Status"), "running") ||
                   text_equal(json_text_at(deployment, "Status"), "pending") ||
                   text_equal(json_text_at(deployment, "Status"), "initializing");
    const char *name;
    json_t *group;
    json_object_foreach (json_object_get(deployment, "TaskGroups"), name, group) {
        AUTO_FREE char *progress = progress_of(group);
        if (json_int_at(group, "HealthyAllocs") && is_news(follower, name, progress)) {
            print_line("Group \"%s\": %s", name, progress);
            follower->start_ms = loop_now_ms();
        }
    }
    return goes_on && !strstr(json_text_at(deployment, "StatusDescription"), "manual promotion");
}

static int await_deployment(struct follower *follower, struct error *err) {
    for (int64_t index = 0;;) {
        if (await_allocs(follower, has_started, err) < 0)
            return -1;
        index = follower->failed ? 0 : index;
        json_auto_t *deployment =
            api_await(follower->api, &index, err, "/v1/deployment/%s", follower->deployment_id);
        if (!deployment)
            return -1;
        const char *status = json_text_at(deployment, "Status");
        bool goes_on = print_progress(follower, deployment);
        if (check_timeout(follower, err) < 0)
            return -1;
        follower->failed =
            !text_equal(status, "successful") &&
            (follower->failed || text_equal(status, "failed") || text_equal(status, "cancelled"));
        if (follower->failed)
            print_deployment(deployment, print_problem);
        else if (!goes_on)
            print_line("%s", json_text_at(deployment, "StatusDescription"));
        if (follower->failed || !goes_on)
            return 0;
    }
}

static int follow(const struct api *api, const char *job_id, const json_t *response,
                  settled_fn *is_settled, struct error *err) {
    struct follower follower = {
        .api = api, .job_id = job_id, .response = response, .start_ms = loop_now_ms()};
    json_auto_t *job =
        is_settled == has_started ? api_get(api, err, "/v1/job/%s", job_id) : json_null();
    follower.job = job;
    bool done = job && await_evaluation(&follower, err) == 0 &&
                (follower.deployment_id ? await_deployment(&follower, err)
                                        : await_allocs(&follower, is_settled, err)) == 0;
    bool rolls_out = follower.deployment_id;
    free(follower.deployment_id);
    string_map_clear(&follower.printed_status);
    if (!done)
        return error_wrap(err, "the change is stored, but waiting for it failed");
    if (follower.failed)
        return error_set(err, ERR_FAILED,
                         rolls_out ? "job \"%s\" has not become healthy"
                                   : "an allocation of job \"%s\" has failed",
                         job_id);
    return follower.unplaced ? EXIT_UNPLACED : 0;
}

int follow_job_start(const struct api *api, const char *job_id, const json_t *response,
                     struct error *err) {
    return follow(api, job_id, response, has_started, err);
}

int follow_job_stop(const struct api *api, const char *job_id, const json_t *response,
                    struct error *err) {
    return follow(api, job_id, response, has_stopped, err);
}
