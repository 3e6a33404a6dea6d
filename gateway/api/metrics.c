#include "gateway/core/metrics.h"

#include <time.h>

#include "base/text.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/companions.h"
#include "gateway/core/endpoint.h"
#include "gateway/session/keeper.h"

#define PREFIX "orch"
#define MS_PER_SECOND 1000.0

struct metrics_request {
    char *format;
};

static const struct field request_fields[] = {
    FIELD(metrics_request, format, "Format", FIELD_STRING),
};
static const struct record_type metrics_request_type = RECORD_TYPE(metrics_request, request_fields);

/* One gauge or counter. A table of readings ends with a zeroed row. */
struct reading {
    const char *name, *help;
    int64_t value;
    bool is_gauge;
};

static int64_t count_node_links(const struct server *server) {
    int64_t count = 0;
    VIEW_EACH (struct node_link, link, server->view, "node-link/")
        count += text_equal(link->server_id, server->id);
    return count;
}

static void write_heading(struct buf *out, const char *name, const char *type, const char *help) {
    buf_printf(out, "# HELP " PREFIX "_%s %s\n# TYPE " PREFIX "_%s %s\n", name, help, name, type);
}

static void write_reading(struct buf *out, const struct reading *reading) {
    AUTO_FREE char *name = xasprintf("%s%s", reading->name, reading->is_gauge ? "" : "_total");
    for (char *dot; (dot = strchr(name, '.'));)
        *dot = '_';
    write_heading(out, name, reading->is_gauge ? "gauge" : "counter", reading->help);
    buf_printf(out, PREFIX "_%s %jd\n", name, (intmax_t)reading->value);
}

static void write_histogram(struct buf *out, const char *method, const struct call_stats *stats) {
    const char *name = PREFIX "_call_seconds";
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        buf_printf(out, "%s_bucket{method=\"%s\",le=\"%g\"} %jd\n", name, method,
                   latency_bounds_ms[i] / MS_PER_SECOND, (intmax_t)stats->within[i]);
    buf_printf(out, "%s_bucket{method=\"%s\",le=\"+Inf\"} %jd\n", name, method,
               (intmax_t)stats->count);
    buf_printf(out, "%s_sum{method=\"%s\"} %.9f\n", name, method, stats->sum_ms / MS_PER_SECOND);
    buf_printf(out, "%s_count{method=\"%s\"} %jd\n", name, method, (intmax_t)stats->count);
}

static json_t *for_prometheus(const struct reading *readings, const struct tree *calls) {
    AUTO_BUF struct buf out = {0};
    for (const struct reading *reading = readings; reading->name; reading++)
        write_reading(&out, reading);
    write_heading(&out, "call_errors_total", "counter", "Calls that ended with an error.");
    TREE_EACH (each, calls, "") {
        const struct call_stats *stats = each->value;
        buf_printf(&out, PREFIX "_call_errors_total{method=\"%s\"} %jd\n", each->key,
                   (intmax_t)stats->errors);
    }
    write_heading(&out, "call_seconds", "histogram", "The time to answer a call.");
    TREE_EACH (each, calls, "")
        write_histogram(&out, each->key, each->value);
    return json_string(buf_text(&out));
}

/* `method` may be NULL. */
static json_t *add_entry(json_t *list, const char *name, const char *method) {
    json_t *entry = json_pack("{ss+ s{ss*}}", "Name", PREFIX ".", name, "Labels", "method", method);
    json_array_append_new(list, entry);
    return entry;
}

static void set_summary(json_t *entry, const struct call_stats *stats, double uptime_s) {
    double count = (double)stats->count;
    json_object_update_new(entry, json_pack("{sI sf sf sf sf sf}", "Count",
                                            (json_int_t)stats->count, "Rate", count / uptime_s,
                                            "Sum", stats->sum_ms, "Min", stats->min_ms, "Max",
                                            stats->max_ms, "Mean", stats->sum_ms / MAX(count, 1)));
}

static void set_count(json_t *entry, int64_t count, double uptime_s) {
    json_object_update_new(entry, json_pack("{sI sf sI}", "Count", (json_int_t)count, "Rate",
                                            (double)count / uptime_s, "Sum", (json_int_t)count));
}

static json_t *in_nomad_shape(const struct reading *readings, const struct metrics *metrics) {
    json_t *gauges = json_array(), *counters = json_array(), *samples = json_array();
    double uptime_s = (double)(loop_now_ms() - metrics->start_ms + 1) / MS_PER_SECOND;
    for (const struct reading *reading = readings; reading->name; reading++) {
        json_t *entry = add_entry(reading->is_gauge ? gauges : counters, reading->name, NULL);
        if (reading->is_gauge)
            json_object_set_new(entry, "Value", json_integer(reading->value));
        else
            set_count(entry, reading->value, uptime_s);
    }
    TREE_EACH (each, &metrics->calls, "") {
        const struct call_stats *stats = each->value;
        set_count(add_entry(counters, "call.errors", each->key), stats->errors, uptime_s);
        set_summary(add_entry(samples, "call", each->key), stats, uptime_s);
    }
    char timestamp[64];
    struct tm parts;
    strftime(timestamp, sizeof(timestamp), "%F %T +0000 UTC",
             gmtime_r(&(time_t){time(NULL)}, &parts));
    return json_pack("{ss so s[] so so}", "Timestamp", timestamp, "Gauges", gauges, "Points",
                     "Counters", counters, "Samples", samples);
}

static void get_metrics(struct call *call) {
    const struct server *server = call->server;
    const struct bridges *bridges = &server->bridges;
    const int64_t *counted = server->metrics->counters;
    const char *format = ((const struct metrics_request *)call->request)->format;
    if (*format && !text_equal(format, "json") && !text_equal(format, "prometheus")) {
        call_refuse(call, ERR_INVALID, "format must be json or prometheus");
        return;
    }
    struct recordings_usage recorded = recordings_usage(server->recordings);
    struct copier_status archived = archive_status(server->archive);
    const struct reading readings[] = {
        {"sessions.live", "Sessions that this server keeps.",
         (int64_t)keeper_live_count(server->keeper), true},
        {"streams.open", "Streams that this server relays.", (int64_t)bridges->count, true},
        {"links.nodes", "Nodes that are linked to this server.", count_node_links(server), true},
        {"links.companions", "Companions that are linked to this gateway.",
         (int64_t)companions_count(server->companions), true},
        {"sessions.started", "Sessions started.", counted[COUNT_SESSIONS_STARTED], false},
        {"sessions.resumes", "Returns after a broken connection.", counted[COUNT_RESUMES], false},
        {"sessions.attaches", "Attaches other than resumes.", counted[COUNT_ATTACHES], false},
        {"sessions.refusals", "Refused requests for a session.", counted[COUNT_REFUSALS], false},
        {"recording.failures", "Recordings that failed.", counted[COUNT_RECORDING_FAILURES], false},
        {"recording.bytes", "What recordings count as.", recorded.bytes, true},
        {"recording.capacity_bytes", "The most that they may.", recorded.capacity, true},
        {"recording.space_low", "1 once they near that.", recorded.is_low, true},
        {"recording.retired_files", "Files deleted early.", recorded.evicted_files, false},
        {"archive.failing", "1 while the archive cannot be used.", archived.is_failing, true},
        {"archive.waiting_recordings", "Recordings to copy.", archived.waiting_recordings, true},
        {"archive.waiting_audit_bytes", "Audit lines to copy.", archived.waiting_audit_bytes, true},
        {"archive.objects", "Objects written.", archived.written_objects, false},
        {"streams.in_bytes", "Bytes relayed from callers.", (int64_t)bridges->bytes_in, false},
        {"streams.out_bytes", "Bytes relayed to callers.", (int64_t)bridges->bytes_out, false},
        {0},
    };
    json_auto_t *result = text_equal(format, "prometheus")
                              ? for_prometheus(readings, &server->metrics->calls)
                              : in_nomad_shape(readings, server->metrics);
    call_answer(call, (struct answer){.result = result});
}

const struct endpoint metrics_endpoints[] = {
    {
        .method = "Agent.Metrics",
        .request = &metrics_request_type,
        .routes = {"GET /v1/metrics"},
        .text_type = "text/plain; version=0.0.4; charset=utf-8",
        .access = ACCESS_ANYONE,
        .is_served_locally = true,
        .run = get_metrics,
    },
    {0},
};
