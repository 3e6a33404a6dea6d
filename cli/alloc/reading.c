#include "cli/alloc/reading.h"

#include <errno.h>
#include <signal.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/fetch.h"
#include "cli/core/find.h"
#include "http/message.h"

#define DEFAULT_TAIL_LINES 10
#define FIRST_TAIL_BYTES (16 * KIB)
#define MAX_TAIL_BYTES (64 * MIB)

static bool is_better(const json_t *alloc, const json_t *best) {
    bool runs = text_equal(json_text_at(alloc, "ClientStatus"), "running");
    if (runs != text_equal(json_text_at(best, "ClientStatus"), "running"))
        return runs;
    return json_int_at(alloc, "CreateIndex") >= json_int_at(best, "CreateIndex");
}

json_t *find_alloc_of_job(const struct api *api, const char *name, const char *group,
                          const char *task, struct error *err) {
    json_auto_t *job = api_find_job(api, name, err);
    if (!job)
        return NULL;
    struct api within = api_within(api, job);
    json_auto_t *allocs = api_get(&within, err, "/v1/job/%s/allocations", json_text_at(job, "ID"));
    json_t *alloc, *best = NULL;
    size_t index;
    json_array_foreach (allocs, index, alloc)
        if ((!*task || json_object_get(json_object_get(alloc, "TaskStates"), task)) &&
            (!*group || text_equal(json_text_at(alloc, "TaskGroup"), group)) &&
            is_better(alloc, best))
            best = alloc;
    if (allocs && !best)
        error_set(err, ERR_NOT_FOUND, "job \"%s\" has no allocation%s%s%s%s",
                  json_text_at(job, "ID"), *group ? " of the group " : "", group,
                  *task ? " with the task " : "", task);
    return json_incref(best);
}

const char *only_task(const json_t *alloc, struct error *err) {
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

static int print(void *ctx, struct span data, struct error *err) {
    if (fwrite(data.data, 1, data.len, stdout) == data.len && fflush(stdout) == 0)
        return 0;
    return errno == EPIPE ? 128 + SIGPIPE : error_errno(err, "write to standard output");
}

const struct sink stdout_sink = {.take = print};

struct body_fetch {
    const char *noun;
    struct sink sink;
    struct api_fetch *fetch;
    bool has_begun;
    int status;
    struct error *err;
};

static void on_body(void *ctx, struct span data) {
    struct body_fetch *body = ctx;
    body->has_begun = true;
    body->status = body->sink.take(body->sink.ctx, data, body->err);
    if (body->status) {
        api_fetch_cancel(body->fetch);
        loop_stop();
    }
}

static void on_answer(void *ctx, const struct http_response *response, const struct error *cause) {
    struct body_fetch *body = ctx;
    loop_stop();
    if (cause && body->has_begun)
        body->status = error_set(
            body->err, cause->code,
            "the %s was cut short: a connection or the right to read it was lost, or the rest was "
            "removed before it could be read",
            body->noun);
    else if (cause)
        body->status = error_set(body->err, cause->code, "%s", cause->message);
}

int fetch_body(const struct api *api, const char *path, const char *noun, struct sink sink,
               struct error *err) {
    AUTO_FREE char *target = api_target(api, path);
    struct http_fetch_request request = {.method = "GET", .target = target, .on_body = on_body};
    struct body_fetch body = {noun, sink, .err = err};
    body.fetch = api_fetch(api, &request, on_answer, &body);
    loop_run();
    return body.status;
}

int tail_from_flags(const struct invocation *invocation, struct tail *tail, struct error *err) {
    bool is_default = flag_bool(invocation, "tail", false) && !flag_given(invocation, "c");
    *tail = (struct tail){is_default ? DEFAULT_TAIL_LINES : -1, -1};
    if (flag_int(invocation, "n", 0, INT64_MAX, &tail->lines, err) < 0 ||
        flag_int(invocation, "c", 0, INT64_MAX, &tail->bytes, err) < 0)
        return -1;
    if (flag_given(invocation, "n") && flag_given(invocation, "c"))
        return error_set(err, ERR_INVALID, "give -n or -c, not both");
    return 0;
}

static int collect(void *ctx, struct span data, struct error *err) {
    struct buf *collected = ctx;
    if (collected->len > 2 * MAX_TAIL_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the log grows too fast to count lines");
    buf_append(collected, data);
    return 0;
}

static size_t size_of_last_lines(struct span text, int64_t lines) {
    size_t size = 0;
    for (; lines && size < text.len; size++)
        if (size && text.data[text.len - 1 - size] == '\n' && !--lines)
            break;
    return size;
}

/* The API counts bytes, so ever more of the end is read until it holds the lines. */
int fetch_last_lines(tail_fn *fetch_tail, const void *ctx, int64_t count, struct buf *lines,
                     struct error *err) {
    for (size_t wanted = FIRST_TAIL_BYTES; wanted <= MAX_TAIL_BYTES; wanted *= 4) {
        buf_clear(lines);
        if (fetch_tail(ctx, (int64_t)wanted, (struct sink){collect, lines}, err) < 0)
            return -1;
        size_t size = size_of_last_lines(buf_span(lines), count);
        if (size < lines->len || lines->len < wanted) {
            buf_consume(lines, lines->len - size);
            return 0;
        }
    }
    return error_set(err, ERR_TOO_LARGE, "those lines are over %zu MiB; use -c",
                     MAX_TAIL_BYTES / MIB);
}
