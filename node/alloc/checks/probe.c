#include "node/alloc/checks/probe.h"

#include <strings.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "http/client.h"
#include "net/channel.h"
#include "net/dial.h"

#define MAX_OUTPUT_BYTES (3 * KIB)
#define MAX_BODY_BYTES (4 * MIB)

struct probe {
    struct http_fetch *fetch;
    struct dial *dial;
    struct source *script;
    struct buf output;
    struct timer timeout;
    struct error failure; /* what the timer reports */
    void (*done)(void *ctx, const struct probe_result *result);
    void *ctx;
};

void probe_cancel(struct probe *probe) {
    if (!probe)
        return;
    if (probe->fetch)
        http_fetch_cancel(probe->fetch);
    if (probe->dial)
        dial_cancel(probe->dial);
    if (probe->script)
        probe->script->ops->close(probe->script);
    timer_stop(&probe->timeout);
    buf_clear(&probe->output);
    free_later(probe);
}

static void finish(struct probe *probe, bool passed, const char *text, int status_code) {
    char output[MAX_OUTPUT_BYTES];
    text_copy(output, sizeof(output), text);
    probe_cancel(probe);
    probe->done(probe->ctx, &(struct probe_result){passed, output, status_code});
}

static void on_timeout(void *ctx) {
    struct probe *probe = ctx;
    finish(probe, false, probe->failure.message, 0);
}

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    struct probe *probe = ctx;
    buf_append(&probe->output, span_take(&data, MAX_OUTPUT_BYTES - probe->output.len));
}

static void on_fetched(void *ctx, const struct http_response *response, const struct error *err) {
    struct probe *probe = ctx;
    probe->fetch = NULL;
    if (err) {
        finish(probe, false, err->message, 0);
        return;
    }
    channel_close(response->upgraded);
    bool passed = response->status >= 200 && response->status < 400;
    on_output(probe, STREAM_STDOUT, response->body);
    finish(probe, passed, passed ? "http ok" : buf_text(&probe->output), response->status);
}

static void on_dialled(void *ctx, int fd, const struct error *err) {
    struct probe *probe = ctx;
    probe->dial = NULL;
    fd_close(&fd);
    finish(probe, !err, err ? err->message : "tcp ok", 0);
}

static int find_port(const struct probe_target *target, struct address *address,
                     struct error *err) {
    uint16_t number =
        alloc_find_port(runner_alloc(target->runner, target->alloc_id), target->port_label);
    *address = (struct address){.port = number};
    text_copy(address->host, sizeof(address->host),
              runner_address(target->runner, target->alloc_id));
    return number ? 0 : error_set(err, ERR_INVALID, "there is no port \"%s\"", target->port_label);
}

/* Loading the system's authorities takes long, so each kind of context is made once. */
static SSL_CTX *tls_for(const struct check *check, struct error *err) {
    static SSL_CTX *contexts[2];
    SSL_CTX **context = &contexts[check->skips_tls_verify];
    if (!*context)
        *context = tls_context_new(&(struct tls_files){"", "", ""},
                                   check->skips_tls_verify ? TLS_DIAL_INSECURE : TLS_DIAL, err);
    return *context;
}

static void add_headers(struct string_map *headers, json_t *wanted) {
    const char *name;
    json_t *values, *value;
    json_object_foreach (wanted, name, values) {
        AUTO_BUF struct buf joined = {0};
        size_t index;
        json_array_foreach (values, index, value)
            buf_printf(&joined, "%s%s", index ? ", " : "",
                       json_is_string(value) ? json_string_value(value) : "");
        string_map_set(headers, strcasecmp(name, "Host") == 0 ? "Host" : name, buf_text(&joined));
    }
}

static int start_connecting(struct probe *probe, const struct probe_target *target,
                            struct error *err) {
    const struct check *check = target->check;
    struct http_fetch_request request = {
        .method = *check->method ? check->method : "GET",
        .target = *check->path ? check->path : "/",
        .body = span_of_text(check->body),
        .timeout_ms = 2 * (uint64_t)(check->timeout_ns / MILLISECOND_NS) + 1,
        .network = runner_network(target->runner, target->alloc_id),
        .body_limit = MAX_BODY_BYTES};
    if (strpbrk(request.target, " \t\r\n"))
        return error_set(err, ERR_INVALID, "a reference has put white space into the path");
    if (!request.network)
        return error_set(err, ERR_UNAVAILABLE, "the group's network is not ready");
    if (find_port(target, &request.address, err) < 0)
        return -1;
    if (text_equal(check->type, "tcp")) {
        probe->dial = dial_start(&request.address, request.network, on_dialled, probe);
        return 0;
    }
    if (text_equal(check->protocol, "https") && !(request.tls = tls_for(check, err)))
        return -1;
    add_headers(&request.headers, check->headers);
    probe->fetch = http_fetch(&request, on_fetched, probe);
    string_map_clear(&request.headers);
    return 0;
}

static void on_output_end(void *ctx, enum stream_id stream) {
}

static void on_writable(void *ctx) {
}

static void on_script_exit(void *ctx, struct exit_status status) {
    struct probe *probe = ctx;
    if (status.code && !probe->output.len)
        buf_printf(&probe->output, "exit status %d", status.code);
    finish(probe, !status.code, buf_text(&probe->output), 0);
}

static void on_script_failure(void *ctx, const struct error *err) {
    finish(ctx, false, err->message, 0);
}

static int start_script(struct probe *probe, const struct probe_target *target, struct error *err) {
    static const struct source_events events = {on_output, on_output_end, on_writable,
                                                on_script_exit, on_script_failure};
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    strings_add(&spec->command, target->check->command);
    VEC_EACH (char, argument, &target->check->args)
        strings_add(&spec->command, argument);
    probe->script =
        runner_exec(target->runner, target->alloc_id, target->task, spec, &(bool){true}, err);
    if (!probe->script)
        return -1;
    probe->script->events = &events;
    probe->script->ctx = probe;
    probe->script->ops->end_input(probe->script);
    return 0;
}

struct probe *probe_start(const struct probe_target *target,
                          void (*done)(void *ctx, const struct probe_result *result), void *ctx) {
    struct probe *probe = NEW(struct probe);
    *probe = (struct probe){.done = done, .ctx = ctx};
    AUTO_FREE char *timeout = duration_format(target->check->timeout_ns);
    error_set(&probe->failure, ERR_FAILED, "no result within %s", timeout);
    int result = text_equal(target->check->type, "script")
                     ? start_script(probe, target, &probe->failure)
                     : start_connecting(probe, target, &probe->failure);
    timer_start(&probe->timeout,
                result < 0 ? 0 : (uint64_t)(target->check->timeout_ns / MILLISECOND_NS), on_timeout,
                probe);
    return probe;
}
