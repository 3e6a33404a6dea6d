#include <errno.h>
#include <signal.h>

#include "base/id.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "http/message.h"
#include "http/url.h"

#define DEFAULT_TAIL_LINES 10
#define FIRST_TAIL_BYTES (16 * KIB)
#define MAX_TAIL_BYTES (64 * MIB)

struct log_fetch {
    struct api api;
    char *path;            /* with the task and the type */
    struct buf *collected; /* or NULL to print */
    struct http_fetch *fetch;
    bool has_begun;
    int status;
    struct error *err;
};

static void on_body(void *ctx, struct span data) {
    struct log_fetch *log = ctx;
    log->has_begun = true;
    if (log->collected && log->collected->len > 2 * MAX_TAIL_BYTES)
        log->status = error_set(log->err, ERR_TOO_LARGE, "the log grows too fast to count lines");
    else if (log->collected)
        buf_append(log->collected, data);
    else if (fwrite(data.data, 1, data.len, stdout) < data.len || fflush(stdout) != 0)
        log->status =
            errno == EPIPE ? 128 + SIGPIPE : error_errno(log->err, "write to standard output");
    if (log->status) {
        http_fetch_cancel(log->fetch);
        loop_stop();
    }
}

static void on_answer(void *ctx, const struct http_response *response, const struct error *cause) {
    struct log_fetch *log = ctx;
    loop_stop();
    if (cause && log->has_begun)
        log->status = error_set(
            log->err, cause->code,
            "the log was cut short: a connection or the right to read it was lost, or the rest was "
            "removed before it could be read");
    else if (cause)
        log->status = api_connection_error(&log->api, cause, log->err);
    else if (response->status != HTTP_STATUS_OK)
        log->status = api_response_error(&log->api, response, log->err);
    if (response)
        channel_close(response->upgraded);
}

/* The whole log if `tail_bytes` is negative. Returns the exit status, or -1. */
static int fetch_log(struct log_fetch log, int64_t tail_bytes, bool follow) {
    AUTO_FREE char *path = xasprintf("%s&plain=true&origin=%s&offset=%jd%s", log.path,
                                     tail_bytes < 0 ? "start" : "end", (intmax_t)MAX(tail_bytes, 0),
                                     follow ? "&follow=true&until_dead=true" : "");
    AUTO_FREE char *target = api_target(&log.api, path);
    struct http_fetch_request request = {.method = "GET", .target = target, .on_body = on_body};
    api_prepare(&log.api, &request);
    log.fetch = http_fetch(&request, on_answer, &log);
    string_map_clear(&request.headers);
    loop_run();
    return log.status;
}

static size_t size_of_last_lines(struct span text, int64_t lines) {
    size_t size = 0;
    for (; lines && size < text.len; size++)
        if (size && text.data[text.len - 1 - size] == '\n' && !--lines)
            break;
    return size;
}

/* The API counts bytes, so ever more of the end is read until it holds the lines. */
static int print_last_lines(struct log_fetch log, int64_t lines, bool follow) {
    for (size_t wanted = FIRST_TAIL_BYTES; wanted <= MAX_TAIL_BYTES; wanted *= 4) {
        AUTO_BUF struct buf tail = {0};
        struct log_fetch probe = log;
        probe.collected = &tail;
        if (fetch_log(probe, (int64_t)wanted, false) < 0)
            return -1;
        size_t size = size_of_last_lines(buf_span(&tail), lines);
        if (size == tail.len && tail.len >= wanted)
            continue;
        if (follow)
            return fetch_log(log, (int64_t)size, true);
        fwrite(buf_span(&tail).data + tail.len - size, 1, size, stdout);
        return 0;
    }
    return error_set(log.err, ERR_TOO_LARGE, "those lines are over %zu MiB; use -c",
                     MAX_TAIL_BYTES / MIB);
}

static bool is_better(const json_t *alloc, const json_t *best) {
    bool runs = text_equal(json_text_at(alloc, "ClientStatus"), "running");
    if (runs != text_equal(json_text_at(best, "ClientStatus"), "running"))
        return runs;
    return json_int_at(alloc, "CreateIndex") >= json_int_at(best, "CreateIndex");
}

static json_t *find_alloc_of_job(const struct api *api, const char *name, const char *task,
                                 struct error *err) {
    json_auto_t *job = api_find_job(api, name, err);
    if (!job)
        return NULL;
    struct api within = api_within(api, job);
    json_auto_t *allocs = api_get(&within, err, "/v1/job/%s/allocations", json_text_at(job, "ID"));
    json_t *alloc, *best = NULL;
    size_t index;
    json_array_foreach (allocs, index, alloc)
        if ((!*task || json_object_get(json_object_get(alloc, "TaskStates"), task)) &&
            is_better(alloc, best))
            best = alloc;
    if (allocs && !best)
        error_set(err, ERR_NOT_FOUND, "job \"%s\" has no allocation%s%s", json_text_at(job, "ID"),
                  *task ? " with the task " : "", task);
    return json_incref(best);
}

static json_t *find_alloc(const struct api *api, const struct invocation *invocation,
                          const char *task, struct error *err) {
    const char *typed = invocation->args.items[0];
    if (flag_bool(invocation, "job", false))
        return find_alloc_of_job(api, typed, task, err);
    if (*task && id_is_valid(typed)) /* so that read-logs alone is enough */
        return json_pack("{ss}", "ID", typed);
    return api_find(api, "allocation", typed, err);
}

static const char *only_task(const json_t *alloc, struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    json_t *states = json_object_get(alloc, "TaskStates"), *state;
    const char *name;
    json_object_foreach (states, name, state) {
        if (json_object_size(states) == 1)
            return name;
        strings_add(&names, name);
    }
    AUTO_FREE char *list = strings_join(&names, ", ");
    if (names.count)
        error_set(err, ERR_INVALID, "name a task with -task, one of: %s", list);
    else
        error_set(err, ERR_NOT_FOUND, "no task of the allocation has started yet");
    return NULL;
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    int64_t lines = flag_bool(invocation, "tail", false) ? DEFAULT_TAIL_LINES : -1, bytes = -1;
    if (flag_int(invocation, "n", 0, INT64_MAX, &lines, err) < 0 ||
        flag_int(invocation, "c", 0, INT64_MAX, &bytes, err) < 0)
        return -1;
    if (flag_given(invocation, "n") && flag_given(invocation, "c"))
        return error_set(err, ERR_INVALID, "give -n or -c, not both");
    const char *task = flag_string(invocation, "task",
                                   invocation->args.count > 1 ? invocation->args.items[1] : "");
    json_auto_t *alloc = find_alloc(api, invocation, task, err);
    if (!alloc || (!*task && !(task = only_task(alloc, err))))
        return -1;
    AUTO_FREE char *escaped_id = url_escape(json_text_at(alloc, "ID"));
    AUTO_FREE char *escaped_task = url_escape(task);
    AUTO_FREE char *path =
        xasprintf("/v1/client/fs/logs/%s?task=%s&type=%s", escaped_id, escaped_task,
                  flag_bool(invocation, "stderr", false) ? "stderr" : "stdout");
    struct log_fetch log = {.api = api_within(api, alloc), .path = path, .err = err};
    bool follow = flag_bool(invocation, "f", false);
    return lines >= 0 && bytes < 0 ? print_last_lines(log, lines, follow)
                                   : fetch_log(log, bytes, follow);
}

const struct command alloc_logs_command = {
    .name = "alloc logs",
    .arguments = "ALLOC-PREFIX|JOB [TASK]",
    .summary = "Print a task's output.",
    .details = "A log that is cut short gives a message and status 1.\n"
               "\n"
               "  orch alloc logs -job web\n"
               "  orch alloc logs -f -n 50 -stderr 8f3c",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name; its newest running allocation is read."},
            {"task", FLAG_STRING, "TASK", "The task, if the allocation has several."},
            {"stderr", FLAG_BOOL, NULL, "Print its standard error instead."},
            {"f", FLAG_BOOL, NULL, "Go on printing until the task has ended for good."},
            {"tail", FLAG_BOOL, NULL, "Start at the last 10 lines."},
            {"n", FLAG_STRING, "LINES", "Start so many lines before the end."},
            {"c", FLAG_STRING, "BYTES", "Start so many bytes before the end."},
            {0},
        },
    .min_args = 1,
    .max_args = 2,
    .call = run,
};
