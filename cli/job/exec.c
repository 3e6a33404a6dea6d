#include <signal.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/exec/caller.h"
#include "cli/job/exec_report.h"
#include "model/alloc.h"

#define DEFAULT_PARALLEL 32
#define MAX_PARALLEL 1000
#define GIVEN_UP (-3) /* in place of a status */

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct fanout {
    struct api api;
    json_t *start;
    struct vec allocs, running;
    size_t started, succeeded, failed, unfinished;
    int64_t parallel, timeout_ns;
    bool is_json;
    int signal;
};

struct target {
    struct fanout *all;
    struct caller *caller;
    struct exec_report report;
    struct timer timeout;
    bool input_ended;
};

static void start_more(struct fanout *all);

static void conclude(struct target *target, int status, const char *failure) {
    struct fanout *all = target->all;
    bool hangup_sent =
        failure && caller_control(target->caller, &(struct frame){.type = FRAME_HANGUP});
    AUTO_FREE char *message =
        failure && status == GIVEN_UP
            ? xasprintf("%s; %s", failure,
                        hangup_sent ? "a hang-up was sent" : "it may still be running")
            : NULL;
    exec_report_finish(&target->report, status, message ? message : failure);
    *(failure ? &all->unfinished : status ? &all->failed : &all->succeeded) += 1;
    caller_free(target->caller);
    timer_stop(&target->timeout);
    vec_remove(&all->running, target);
    free_later(target);
    start_more(all);
}

static void end_input(void *ctx) {
    struct target *target = ctx;
    if (!target->input_ended)
        caller_end_input(target->caller);
    target->input_ended = true;
}

static void on_started(void *ctx, const json_t *fields) {
    end_input(ctx);
}

static size_t on_output(void *ctx, const struct frame *frame) {
    struct target *target = ctx;
    if (frame->type == FRAME_DATA)
        exec_report_add(&target->report, frame->stream, frame->data);
    if (ferror(stdout)) {
        target->all->signal = SIGPIPE;
        loop_stop();
    }
    return frame_units(frame);
}

static void on_finished(void *ctx, int status, const struct error *err) {
    struct target *target = ctx;
    const char *cause = caller_exit_cause(target->caller);
    if (cause)
        print_problem("%.8s: %s", json_text_at(target->report.alloc, "ID"), cause);
    conclude(target, status, err ? err->message : NULL);
}

static void on_caveat(void *ctx, const char *text) {
    const struct target *target = ctx;
    print_problem("%.8s: warning: %s", json_text_at(target->report.alloc, "ID"), text);
}

static void on_timeout(void *ctx) {
    AUTO_FREE char *time = duration_format(((struct target *)ctx)->all->timeout_ns);
    AUTO_FREE char *failure = xasprintf("no exit within %s", time);
    conclude(ctx, GIVEN_UP, failure);
}

static void start_more(struct fanout *all) {
    static const struct caller_events events = {end_input, on_started, on_output, on_finished,
                                                .on_caveat = on_caveat};
    while (!all->signal && all->started < all->allocs.count &&
           all->running.count < (size_t)all->parallel) {
        struct target *target = NEW(struct target);
        *target = (struct target){
            all, .report = {all->allocs.items[all->started++], .is_json = all->is_json}};
        json_set_text(all->start, "AllocID", json_text_at(target->report.alloc, "ID"));
        target->caller = caller_start(&all->api, all->start, true, &events, target);
        if (all->timeout_ns)
            timer_start(&target->timeout, (uint64_t)(all->timeout_ns / MILLISECOND_NS), on_timeout,
                        target);
        vec_push(&all->running, target);
    }
    if (!all->running.count)
        loop_stop();
}

static void on_signal(void *ctx, int number) {
    ((struct fanout *)ctx)->signal = number;
    loop_stop();
}

static int run_all(struct fanout *all) {
    struct signal_watch signals[ARRAY_SIZE(stop_signals)] = {0};
    descriptors_raise_limit();
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        signal_watch_start(&signals[i], stop_signals[i], on_signal, all);
    start_more(all);
    loop_run();
    while (all->running.count)
        conclude(all->running.items[0], GIVEN_UP, "interrupted");
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        signal_watch_stop(&signals[i]);
    vec_clear(&all->running);
    print_problem("%zu succeeded, %zu failed, %zu unreachable or unfinished, of %zu",
                  all->succeeded, all->failed, all->unfinished, all->allocs.count);
    return all->signal ? 128 + all->signal : all->succeeded < all->allocs.count;
}

static bool is_target(const json_t *alloc, const char *group, const char *task) {
    return alloc_json_runs(alloc, task) &&
           (!*group || text_equal(json_text_at(alloc, "TaskGroup"), group));
}

static json_t *describe_start(const struct invocation *invocation, struct error *err) {
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    for (size_t i = 1; i < invocation->args.count; i++)
        if (i > 1 || !text_equal(invocation->args.items[i], "--"))
            strings_add(&spec->command, invocation->args.items[i]);
    if (!spec->command.count)
        error_set(err, ERR_INVALID, "give the command to run");
    if (!spec->command.count || exec_spec_validate(spec, err) < 0)
        return NULL;
    json_t *start = record_encode(&exec_spec_type, spec);
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    caller_read_flags(invocation, start);
    caller_read_toolbox_flag(invocation, start);
    return start;
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *job = invocation->args.items[0], *group = flag_string(invocation, "group", "");
    json_auto_t *start = describe_start(invocation, err);
    struct fanout all = {*api, start, .parallel = DEFAULT_PARALLEL,
                         .is_json = flag_bool(invocation, "json", false)};
    if (!start || flag_int(invocation, "parallel", 1, MAX_PARALLEL, &all.parallel, err) < 0)
        return -1;
    if (duration_parse(flag_string(invocation, "timeout", "0s"), &all.timeout_ns, err) < 0)
        return error_wrap(err, "-timeout");
    json_auto_t *allocs = api_get(api, err, "/v1/job/%s/allocations", job);
    if (!allocs)
        return -1;
    for (size_t i = 0; i < json_array_size(allocs); i++)
        if (is_target(json_array_get(allocs, i), group, json_text_at(start, "Task")))
            vec_push(&all.allocs, json_array_get(allocs, i));
    int status = all.allocs.count ? run_all(&all)
                                  : error_set(err, ERR_NOT_FOUND,
                                              "job \"%s\" has no such allocation running", job);
    vec_clear(&all.allocs);
    return status;
}

const struct command job_exec_command = {
    .name = "job exec",
    .arguments = "JOB COMMAND [ARG...]",
    .summary = "Run a command in every running allocation of a job.",
    .details = "Each line of output starts with its allocation, and a summary goes to stderr. The "
               "status is 0\n"
               "if every command exited with 0, and otherwise 1. The commands get no input.\n"
               "\n"
               "  orch job exec -timeout 10s web uptime",
    .flags =
        (const struct flag[]){
            {"group", FLAG_STRING, "GROUP", "Only this group's allocations."},
            {"task", FLAG_STRING, "TASK", "The task; only allocations that have it."},
            {"parallel", FLAG_STRING, "N", "How many at once (default 32)."},
            {"timeout", FLAG_STRING, "DURATION", "Hang up each command after this long."},
            TOOLBOX_FLAG,
            CALLER_FLAGS,
            {"json", FLAG_BOOL, NULL, "Print one line of JSON for each allocation."},
            {0},
        },
    .min_args = 2,
    .max_args = -1,
    .failure_status = 255,
    .call = run,
};
