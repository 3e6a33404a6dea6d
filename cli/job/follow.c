#include "cli/job/follow.h"

#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"

#define TIMEOUT_MINUTES 5

struct follower {
    const struct api *api;
    const char *job_id;
    const json_t *response;
    uint64_t start_ms;
    struct string_map printed_status; /* what was last printed of each allocation */
    bool unplaced, failed;
};

/* Whether there is no need to wait any longer for this allocation. */
typedef bool settled_fn(struct follower *follower, const json_t *alloc);

static int check_timeout(const struct follower *follower, struct error *err) {
    if (loop_now_ms() - follower->start_ms < TIMEOUT_MINUTES * MINUTE_NS / MILLISECOND_NS)
        return 0;
    return error_set(err, ERR_UNKNOWN_OUTCOME, "not done after %d minutes; see \"orch job status\"",
                     TIMEOUT_MINUTES);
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
            break;
        }
        if (check_timeout(follower, err) < 0)
            return -1;
    }
    return 0;
}

/* Prints an allocation's status if it has changed, and returns whether it has. */
static bool print_status_change(struct follower *follower, const json_t *alloc,
                                const char *status) {
    const char *id = json_text_at(alloc, "ID"),
               *before = string_map_get(&follower->printed_status, id);
    if (before && text_equal(before, status))
        return false;
    string_map_set(&follower->printed_status, id, status);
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

static bool has_started(struct follower *follower, const json_t *alloc) {
    if (!text_equal(json_text_at(alloc, "DesiredStatus"), "run"))
        return true;
    bool restarting = any_task(alloc, is_restarting);
    if (restarting || has_status(alloc, "failed") || has_status(alloc, "lost")) {
        /* An allocation from before this change does not make the change fail. */
        if (json_int_at(alloc, "CreateIndex") < json_int_at(follower->response, "EvalCreateIndex"))
            return true;
        if (print_status_change(follower, alloc,
                                restarting ? "restarting" : json_text_at(alloc, "ClientStatus")))
            explain_failure(alloc);
        follower->failed = true;
        return true;
    }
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

static int follow(const struct api *api, const char *job_id, const json_t *response,
                  settled_fn *is_settled, struct error *err) {
    struct follower follower = {
        .api = api, .job_id = job_id, .response = response, .start_ms = loop_now_ms()};
    bool done =
        await_evaluation(&follower, err) == 0 && await_allocs(&follower, is_settled, err) == 0;
    string_map_clear(&follower.printed_status);
    if (!done)
        return error_wrap(err, "the change is stored, but waiting for it failed");
    if (follower.failed)
        return error_set(err, ERR_FAILED, "an allocation of job \"%s\" has failed", job_id);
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
