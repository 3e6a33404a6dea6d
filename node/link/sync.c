#include "node/link/sync.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"
#include "rpc/call.h"

#define CALL_TIMEOUT_MS 30000
#define WATCH_MS 300000
#define RETRY_MS 1000
#define FETCH_BATCH 64
#define REPORT_BATCH 32

struct sync {
    struct runner *runner;
    const struct checks *checks;
    struct rpc_peer *server;

    /* Watching and fetching take turns. */
    struct rpc_call *watch;
    struct timer watch_retry;
    int64_t index;
    json_t *wanted; /* IDs to fetch */

    struct tree unreported; /* the latest record of each allocation, by ID */
    json_t *reporting;
    struct rpc_call *report;
    struct timer report_delay;
};

static void send_reports(void *ctx);

static void on_reported(void *ctx, json_t *reply, const struct error *err) {
    struct sync *sync = ctx;
    sync->report = NULL;
    if (err)
        log_warn("could not report on allocations: %s", err->message);
    else
        json_array_clear(sync->reporting);
    timer_start(&sync->report_delay, err ? RETRY_MS : 0, send_reports, sync);
}

static void send_reports(void *ctx) {
    struct sync *sync = ctx;
    while (json_array_size(sync->reporting) < REPORT_BATCH && sync->unreported.count) {
        json_t *record = tree_any(&sync->unreported);
        tree_remove(&sync->unreported, json_text_at(record, "ID"));
        json_array_append_new(sync->reporting, record);
    }
    json_auto_t *args = json_pack("{sO}", "Alloc", sync->reporting);
    if (json_array_size(sync->reporting))
        sync->report =
            rpc_call(sync->server, "Node.UpdateAlloc", args, CALL_TIMEOUT_MS, on_reported, sync);
}

static void queue_report(struct sync *sync, json_t *record) {
    json_decref(tree_put(&sync->unreported, json_text_at(record, "ID"), record));
    if (!sync->report && !timer_is_running(&sync->report_delay))
        timer_start(&sync->report_delay, 0, send_reports, sync);
}

void sync_report(struct sync *sync, const struct alloc *alloc) {
    if (!sync)
        return;
    json_t *record = record_encode(&alloc_type, alloc);
    json_object_set_new(record, "AwaitsChecks",
                        json_boolean(!checks_all_pass(sync->checks, alloc->id)));
    queue_report(sync, record);
}

static void watch(void *ctx);

static void watch_again_later(struct sync *sync, const struct error *err) {
    log_warn("could not learn this node's allocations: %s", err->message);
    sync->index = 0;
    json_array_clear(sync->wanted);
    timer_start(&sync->watch_retry, RETRY_MS, watch, sync);
}

/* For an allocation of which nothing was ever started here. */
static void report_end(struct sync *sync, const char *id, enum client_status status,
                       const char *why) {
    json_t *record =
        json_pack("{ss ss}", "ClientStatus", client_status_name(status), "ClientDescription", why);
    json_set_text(record, "ID", id);
    queue_report(sync, record);
}

static void report_destroyed(void *ctx, const char *id) {
    json_t *record = json_pack("{sb}", "Destroyed", true);
    json_set_text(record, "ID", id);
    queue_report(ctx, record);
}

static void start_alloc(struct sync *sync, const json_t *record) {
    struct error err;
    CLEANUP(alloc_freep) struct alloc *alloc = record_decode(&alloc_type, record, &err);
    CLEANUP(job_freep)
    struct job *job = alloc ? record_decode(&job_type, json_object_get(record, "Job"), &err) : NULL;
    if (!job) {
        error_wrap(&err, "the node cannot read the allocation");
        report_end(sync, json_text_at(record, "ID"), CLIENT_FAILED, err.message);
    } else if (alloc_is_live(alloc) || runner_is_damaged(sync->runner, alloc->id)) {
        runner_start_alloc(sync->runner, alloc, job);
    }
}

static void on_fetched(void *ctx, json_t *reply, const struct error *err) {
    struct sync *sync = ctx;
    size_t index;
    json_t *record;
    sync->watch = NULL;
    if (err) {
        watch_again_later(sync, err);
        return;
    }
    json_array_foreach (json_object_get(reply, "Allocs"), index, record)
        start_alloc(sync, record);
    watch(sync);
}

static bool is_finished(const json_t *entry) {
    const char *status = json_text_at(entry, "ClientStatus");
    return !text_equal(status, client_status_name(CLIENT_PENDING)) &&
           !text_equal(status, client_status_name(CLIENT_RUNNING));
}

static void apply_entry(struct sync *sync, const char *id, const json_t *entry) {
    const char *desired = json_text_at(entry, "DesiredStatus");
    bool should_run = text_equal(desired, "run") && !is_finished(entry);
    bool is_local = runner_alloc(sync->runner, id);
    if (is_local && text_equal(desired, DESIRED_DESTROY))
        runner_destroy_alloc(sync->runner, id);
    else if (text_equal(desired, DESIRED_DESTROY))
        report_destroyed(sync, id);
    else if (is_local && !should_run)
        runner_stop_alloc(sync->runner, id);
    else if (!is_local && (should_run || runner_is_damaged(sync->runner, id)))
        json_array_append_new(sync->wanted, json_string(id));
    else if (!is_local && !is_finished(entry))
        report_end(sync, id, CLIENT_COMPLETE, "Stopped before it started");
}

/* Absence from the list is no order: the servers may have lost their state. */
static void mark_unknown(struct sync *sync, const json_t *entries) {
    CLEANUP(vec_clear) struct vec local = {0};
    runner_list_allocs(sync->runner, &local);
    VEC_EACH (const struct alloc, alloc, &local)
        runner_set_unknown(sync->runner, alloc->id, !json_object_get(entries, alloc->id));
}

static void on_watched(void *ctx, json_t *reply, const struct error *err) {
    struct sync *sync = ctx;
    const char *id;
    json_t *entry, *entries = json_object_get(reply, "Allocs");
    sync->watch = NULL;
    if (err) {
        watch_again_later(sync, err);
        return;
    }
    sync->index = json_int_at(reply, "Index");
    mark_unknown(sync, entries);
    json_object_foreach (entries, id, entry)
        apply_entry(sync, id, entry);
    watch(sync);
}

static void watch(void *ctx) {
    struct sync *sync = ctx;
    json_auto_t *args = NULL;
    if (!json_array_size(sync->wanted)) {
        args = json_pack("{sI sI}", "MinQueryIndex", (json_int_t)sync->index, "MaxQueryTime",
                         (json_int_t)(WATCH_MS * MILLISECOND_NS));
        sync->watch = rpc_call(sync->server, "Node.GetClientAllocs", args, (uint64_t)WATCH_MS * 2,
                               on_watched, sync);
        return;
    }
    json_t *ids = json_array();
    for (size_t left;
         (left = json_array_size(sync->wanted)) && json_array_size(ids) < FETCH_BATCH;) {
        json_array_append(ids, json_array_get(sync->wanted, left - 1));
        json_array_remove(sync->wanted, left - 1);
    }
    args = json_pack("{so}", "AllocIDs", ids);
    sync->watch =
        rpc_call(sync->server, "Alloc.GetAllocs", args, CALL_TIMEOUT_MS, on_fetched, sync);
}

struct sync *sync_start(struct runner *runner, const struct checks *checks,
                        struct rpc_peer *server) {
    struct sync *sync = NEW(struct sync);
    *sync =
        (struct sync){runner, checks, server, .wanted = json_array(), .reporting = json_array()};
    CLEANUP(vec_clear) struct vec local = {0};
    runner_list_allocs(runner, &local);
    VEC_EACH (const struct alloc, alloc, &local)
        sync_report(sync, alloc);
    runner_on_destroyed(runner, report_destroyed, sync);
    watch(sync);
    return sync;
}

static void release_record(void *record) {
    json_decref(record);
}

void sync_stop(struct sync *sync) {
    if (!sync)
        return;
    runner_on_destroyed(sync->runner, NULL, NULL);
    rpc_call_cancel(sync->watch);
    rpc_call_cancel(sync->report);
    timer_stop(&sync->watch_retry);
    timer_stop(&sync->report_delay);
    tree_clear(&sync->unreported, release_record);
    json_decref(sync->wanted);
    json_decref(sync->reporting);
    free(sync);
}
