#include "cli/job/exec_report.h"

#include <stdio.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/record.h"
#include "cli/core/output.h"
#include "cli/terminal/screen.h"

#define MAX_LINE_BYTES (64 * KIB)
#define MAX_JSON_OUTPUT_BYTES MIB

/* Lines of many commands share the terminal, and nothing reads its answers. */
static void add_for_terminal(struct buf *whole, struct span line) {
    struct screen screen = {0};
    struct mode_changes changes = {0};
    screen_show(&screen, line, REACH_TEXT, whole);
    screen_undo(&screen, &changes);
    buf_append(whole, span_of(changes.text, changes.len));
}

static void print_held(struct exec_report *report, bool is_stderr) {
    FILE *file = is_stderr ? stderr : stdout;
    struct buf *line = &report->held[is_stderr];
    AUTO_BUF struct buf whole = {0};
    buf_printf(&whole, "%.8s: ", json_text_at(report->alloc, "ID"));
    (report->is_on_terminal[is_stderr] ? add_for_terminal : buf_append)(&whole, buf_span(line));
    buf_append(&whole, span_of_text("\n"));
    fwrite(buf_span(&whole).data, 1, whole.len, file);
    buf_clear(line);
}

void exec_report_add(struct exec_report *report, enum stream_id stream, struct span data) {
    bool is_stderr = stream == STREAM_STDERR;
    struct buf *held = &report->held[is_stderr];
    if (report->is_json) {
        buf_append(held, span_take(&data, MAX_JSON_OUTPUT_BYTES - held->len));
        report->is_truncated |= data.len > 0;
        return;
    }
    report->is_on_terminal[is_stderr] = isatty(is_stderr ? STDERR_FILENO : STDOUT_FILENO);
    while (data.len) {
        const uint8_t *end = memchr(data.data, '\n', data.len);
        size_t len = end ? (size_t)(end - data.data) : data.len, room = MAX_LINE_BYTES - held->len;
        buf_append(held, span_take(&data, MIN(len, room)));
        if (len <= room && end)
            span_take(&data, 1);
        if (len > room || end)
            print_held(report, is_stderr);
    }
    fflush(stdout); /* before a line of stderr, which may share its file */
}

static void set_output(json_t *result, const char *key, struct span bytes) {
    if (json_object_set_new(result, key, json_stringn((const char *)bytes.data, bytes.len)) == 0)
        return;
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *other_key = xasprintf("%sBase64", key);
    base64_encode(&text, bytes);
    json_set_text(result, other_key, buf_text(&text));
}

static void print_result(const struct exec_report *report, int status, const char *failure) {
    const json_t *alloc = report->alloc;
    json_auto_t *result =
        json_pack("{ss ss ss so ss sb}", "AllocID", json_text_at(alloc, "ID"), "Name",
                  json_text_at(alloc, "Name"), "NodeName", json_text_at(alloc, "NodeName"),
                  "ExitCode", failure ? json_null() : json_integer(status), "Error",
                  failure ? failure : "", "Truncated", report->is_truncated);
    set_output(result, "Stdout", buf_span(&report->held[0]));
    set_output(result, "Stderr", buf_span(&report->held[1]));
    json_dumpf(result, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

void exec_report_finish(struct exec_report *report, int status, const char *failure) {
    if (report->is_json)
        print_result(report, status, failure);
    for (int is_stderr = 0; is_stderr < 2; is_stderr++) {
        if (!report->is_json && report->held[is_stderr].len)
            print_held(report, is_stderr);
        buf_clear(&report->held[is_stderr]);
        fflush(stdout);
    }
    const char *id = json_text_at(report->alloc, "ID");
    if (failure)
        print_problem("%.8s: %s", id, failure);
    else if (status)
        print_problem("%.8s: exit status %d", id, status);
}
