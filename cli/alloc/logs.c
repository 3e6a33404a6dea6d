#include "base/id.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/alloc/reading.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "http/url.h"

struct log {
    struct api api;
    char *path; /* with the task and the type */
};

/* The whole log if `tail_bytes` is negative. */
static int fetch_log(const struct log *log, int64_t tail_bytes, bool follow, struct sink sink,
                     struct error *err) {
    AUTO_FREE char *path = xasprintf("%s&plain=true&origin=%s&offset=%jd%s", log->path,
                                     tail_bytes < 0 ? "start" : "end", (intmax_t)MAX(tail_bytes, 0),
                                     follow ? "&follow=true&until_dead=true" : "");
    return fetch_body(&log->api, path, "log", sink, err);
}

static int fetch_tail(const void *log, int64_t bytes, struct sink sink, struct error *err) {
    return fetch_log(log, bytes, false, sink, err);
}

static json_t *find_alloc(const struct api *api, const struct invocation *invocation,
                          const char *task, struct error *err) {
    const char *typed = invocation->args.items[0];
    const char *group = flag_string(invocation, "group", "");
    if (flag_bool(invocation, "job", false))
        return find_alloc_of_job(api, typed, group, task, err);
    if (*group) {
        error_set(err, ERR_INVALID, "-group needs -job");
        return NULL;
    }
    if (*task && id_is_valid(typed)) /* so that read-logs alone is enough */
        return json_pack("{ss}", "ID", typed);
    return api_find(api, "allocation", typed, err);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    struct tail tail;
    if (tail_from_flags(invocation, &tail, err) < 0)
        return -1;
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
    struct log log = {api_within(api, alloc), path};
    bool follow = flag_bool(invocation, "f", false);
    if (tail.lines >= 0) {
        AUTO_BUF struct buf lines = {0};
        if (fetch_last_lines(fetch_tail, &log, tail.lines, &lines, err) < 0)
            return -1;
        if (!follow)
            return stdout_sink.take(NULL, buf_span(&lines), err);
        tail.bytes = (int64_t)lines.len;
    }
    return fetch_log(&log, tail.bytes, follow, stdout_sink, err);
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
            {"group", FLAG_STRING, "GROUP", "With -job: an allocation of this group."},
            {"task", FLAG_STRING, "TASK", "The task, if the allocation has several."},
            {"stderr", FLAG_BOOL, NULL, "Print its standard error instead."},
            {"f", FLAG_BOOL, NULL, "Go on printing until the task has ended for good."},
            TAIL_FLAGS,
            {0},
        },
    .min_args = 1,
    .max_args = 2,
    .call = run,
};
