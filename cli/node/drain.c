/* The commands that keep work off a node. */
#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"
#include "cli/job/follow.h"

static json_t *find_node(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    if (flag_bool(invocation, "enable", false) != flag_bool(invocation, "disable", false))
        return api_find(api, "node", invocation->args.items[0], err);
    error_set(err, ERR_INVALID, "give either -enable or -disable");
    return NULL;
}

static int set_eligibility(const struct api *api, const struct invocation *invocation,
                           struct error *err) {
    json_auto_t *node = find_node(api, invocation, err);
    if (!node)
        return -1;
    bool enables = flag_bool(invocation, "enable", false);
    const char *id = json_text_at(node, "ID");
    json_auto_t *request =
        json_pack("{ss ss}", "NodeID", id, "Eligibility", enables ? "eligible" : "ineligible");
    return show_done(api_put(api, request, err, "/v1/node/%s/eligibility", id), "Node",
                     json_text_at(node, "Name"),
                     enables ? "takes new allocations" : "takes no new allocations");
}

static json_t *drain_spec(const struct invocation *invocation, struct error *err) {
    bool forces = flag_bool(invocation, "force", false),
         is_endless = flag_bool(invocation, "no-deadline", false);
    int64_t deadline_ns;
    if (forces + is_endless + flag_given(invocation, "deadline") > 1) {
        error_set(err, ERR_INVALID, "give only one of -deadline, -no-deadline and -force");
        return NULL;
    }
    if (duration_parse(flag_string(invocation, "deadline", "1h"), &deadline_ns, err) < 0) {
        error_wrap(err, "-deadline");
        return NULL;
    }
    return json_pack("{sI sb}", "Deadline",
                     (json_int_t)(is_endless                   ? 0
                                  : forces || deadline_ns <= 0 ? -1
                                                               : deadline_ns),
                     "IgnoreSystemJobs", flag_bool(invocation, "ignore-system", false));
}

/* Prints those that have been told to stop since the last call. */
static void print_leaving(const json_t *allocs, struct string_map *running) {
    size_t index;
    json_t *alloc;
    json_array_foreach (allocs, index, alloc) {
        const char *id = json_text_at(alloc, "ID"), *desired = json_text_at(alloc, "DesiredStatus");
        if (!text_equal(desired, "run") && text_equal(string_map_get(running, id) ?: "", "run"))
            print_line("Allocation %.*s (%s) is leaving", SHORT_ID_LENGTH, id,
                       json_text_at(alloc, "Name"));
        string_map_set(running, id, desired);
    }
}

/* The drain's own deadline bounds the wait. */
static int await_drain(const struct api *api, const char *id, struct string_map *running,
                       struct error *err) {
    for (int64_t index = 0;;) {
        json_auto_t *node = api_await(api, &index, err, "/v1/node/%s", id);
        json_auto_t *allocs = node ? api_get(api, err, "/v1/node/%s/allocations", id) : NULL;
        if (!allocs)
            return error_wrap(err, "the drain goes on, but waiting for it failed");
        print_leaving(allocs, running);
        if (json_is_object(json_object_get(node, "DrainStrategy")))
            continue;
        if (text_equal(json_text_at(json_object_get(node, "LastDrain"), "Status"), "canceled"))
            return error_set(err, ERR_FAILED, "the drain was called off");
        print_line("Node \"%s\" is drained", json_text_at(node, "Name"));
        return 0;
    }
}

static int drain(const struct api *api, const struct invocation *invocation, struct error *err) {
    bool enables = flag_bool(invocation, "enable", false);
    json_auto_t *node = find_node(api, invocation, err);
    json_auto_t *spec = !node ? NULL : enables ? drain_spec(invocation, err) : json_null();
    const char *id = json_text_at(node, "ID");
    json_auto_t *allocs = spec ? api_get(api, err, "/v1/node/%s/allocations", id) : NULL;
    if (!allocs)
        return -1;
    CLEANUP(string_map_clear) struct string_map running = {0};
    print_leaving(allocs, &running);
    json_auto_t *request = json_pack("{ss sO sb}", "NodeID", id, "DrainSpec", spec, "MarkEligible",
                                     !enables && !flag_bool(invocation, "keep-ineligible", false));
    if (show_done(api_put(api, request, err, "/v1/node/%s/drain", id), "Node",
                  json_text_at(node, "Name"), enables ? "is draining" : "is not draining") < 0)
        return -1;
    return enables && !flag_bool(invocation, "detach", false) ? await_drain(api, id, &running, err)
                                                              : 0;
}

const struct command node_drain_command = {
    .name = "node drain",
    .arguments = "NODE",
    .summary = "Move all allocations off a node, and wait until it is empty.",
    .details = "NODE is a node's ID, or the start of it. It takes no new allocations until\n"
               "\"orch node drain -disable\" or \"orch node eligibility -enable\".\n",
    .flags =
        (const struct flag[]){
            {"enable", FLAG_BOOL, NULL, "Begin the drain."},
            {"disable", FLAG_BOOL, NULL, "End it, and let the node take allocations again."},
            {"deadline", FLAG_STRING, "DURATION",
             "Stop what is left after this time. The default is 1h."},
            {"no-deadline", FLAG_BOOL, NULL, "Stop nothing that has no other place."},
            {"force", FLAG_BOOL, NULL, "Stop everything at once."},
            {"ignore-system", FLAG_BOOL, NULL, "Leave system jobs running."},
            {"keep-ineligible", FLAG_BOOL, NULL, "With -disable: still take no allocations."},
            DETACH_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = drain,
};

const struct command node_eligibility_command = {
    .name = "node eligibility",
    .arguments = "NODE",
    .summary = "Say whether a node takes new allocations.",
    .details = "NODE is a node's ID, or the start of it. What runs there is left as it is.\n",
    .flags =
        (const struct flag[]){
            {"enable", FLAG_BOOL, NULL, "It takes them."},
            {"disable", FLAG_BOOL, NULL, "It takes none."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = set_eligibility,
};
