#include "gateway/audit/recording/recorder.h"

#include <assert.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/quota.h"
#include "base/text.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/maintenance.h"
#include "gateway/audit/recording/work_queue.h"

#define BATCH_DELAY_MS 100
#define URGENT_BYTES (16 * KIB) /* write at once, or the session would stall on its window */
#define MAX_UNWRITTEN_BYTES (64 * MIB)
#define MAX_UNWRITTEN_TOTAL_BYTES (1024 * MIB)
#define MAX_WAITING_READS 128
#define MIN_FILES_IN_LIMIT 8                    /* so that retention takes a small part at a time */
#define NOTHING_RECORDED "nothing was recorded" /* starts the RecordingError of such a session */

struct recordings {
    const struct server *server;
    const struct recording_config *config;
    char *root;
    struct maintenance *maintenance;
    struct work_queue work_queue;
    struct vec waiting; /* recorders with something for the next batch */
    size_t unwritten_bytes;
    struct quota reads;
    bool batch_is_queued;
    struct timer batch_timer;
    int64_t last_began_ns;
    const struct recordings_observer *observer;
    void *observer_ctx;
    callback_fn *closed;
    void *ctx;
};

struct recorder {
    struct recordings *recordings;
    const struct recorder_events *events; /* NULL once closed, or told of a failure */
    void *ctx;
    char *recording_name, *account;
    struct buf added;
    int64_t added_charge;
    uint64_t added_first, next_offset;
    struct error failure; /* once it has a code, no more entries are accepted */
    bool is_waiting, is_writing, is_closed, has_marks;
    struct { /* belongs to the worker thread while `is_writing` */
        struct segment_writer writer;
        struct buf entries;
        int64_t charge;
        uint64_t first, end;
        struct error failure;
    } batch;
};

struct batch {
    struct work_item job;
    struct recordings *recordings;
    struct vec recorders;
    struct strings unsynced;
};

struct recording_read {
    struct work_item job;
    struct charge charge;
    char *folder;
    int64_t from;
    struct excerpt excerpt;
    excerpt_fn *done;
    void *ctx;
};

static void release_if_done(struct recorder *recorder) {
    if (!recorder->is_closed || recorder->is_waiting || recorder->is_writing)
        return;
    free(recorder->recording_name);
    free(recorder->account);
    free(recorder->batch.writer.folder);
    free_later(recorder);
}

static void begin_batch(void *ctx) {
    struct batch *batch = ctx;
    struct recordings *recordings = batch->recordings;
    batch->recorders = recordings->waiting;
    recordings->waiting = (struct vec){0};
    recordings->batch_is_queued = false;
    int64_t stamp_ns = clock_stamp_ns();
    VEC_EACH (struct recorder, recorder, &batch->recorders) {
        recorder->is_waiting = false;
        recorder->is_writing = true;
        recorder->batch.entries = recorder->added;
        recorder->batch.first = recorder->added_first;
        recorder->batch.end = recorder->next_offset;
        recorder->batch.charge = recorder->added_charge;
        recorder->batch.writer.stamp_ns = stamp_ns;
        if (recorder->has_marks && !recorder->batch.writer.has_marks)
            recorder->batch.writer.size = 0;
        recorder->batch.writer.has_marks = recorder->has_marks;
        recorder->added = (struct buf){0};
        recorder->added_charge = 0;
    }
}

static void write_batch(void *ctx) {
    struct batch *batch = ctx;
    VEC_EACH (struct recorder, recorder, &batch->recorders) {
        struct error *failure = &recorder->batch.failure;
        if (!failure->code &&
            disk_append(&recorder->batch.writer, buf_span(&recorder->batch.entries),
                        recorder->batch.first, &batch->unsynced, failure) < 0)
            failure->code = ERR_FAILED;
    }
}

static void report(struct recorder *recorder) {
    if (!recorder->failure.code)
        recorder->failure = recorder->batch.failure;
    if (!recorder->failure.code) {
        if (recorder->events)
            recorder->events->on_written(recorder->ctx, recorder->batch.end);
        return;
    }
    if (recorder->events || recorder->is_closed)
        log_error("recording: session %s in %s: %s", recorder->recording_name,
                  recorder->recordings->root, recorder->failure.message);
    if (recorder->events)
        TAKE(recorder->events)->on_failed(recorder->ctx, &recorder->failure);
}

static void end_batch(void *ctx) {
    struct batch *batch = ctx;
    maintenance_sync(batch->recordings->maintenance, &batch->unsynced);
    VEC_EACH (struct recorder, recorder, &batch->recorders) {
        maintenance_note_written(batch->recordings->maintenance, recorder->account,
                                 recorder->batch.charge);
        batch->recordings->unwritten_bytes -= recorder->batch.entries.len;
        buf_clear(&recorder->batch.entries);
        if (batch->recordings->observer)
            batch->recordings->observer->on_written(batch->recordings->observer_ctx,
                                                    recorder->recording_name);
        archive_note_written(batch->recordings->server->archive, recorder->recording_name);
        report(recorder);
        recorder->is_writing = false;
        release_if_done(recorder);
    }
    vec_clear(&batch->recorders);
    strings_clear(&batch->unsynced);
    free(batch);
}

static void queue_batch(void *ctx) {
    struct recordings *recordings = ctx;
    timer_stop(&recordings->batch_timer);
    if (recordings->batch_is_queued || !recordings->waiting.count)
        return;
    recordings->batch_is_queued = true;
    struct batch *batch = NEW(struct batch);
    batch->recordings = recordings;
    batch->job = (struct work_item){
        .begin = begin_batch, .work = write_batch, .done = end_batch, .ctx = batch};
    work_queue_add(&recordings->work_queue, &batch->job);
}

struct recordings *recordings_open(struct server *server, struct error *err) {
    AUTO_FREE char *root = xasprintf("%s/recordings", server->config->store.data_dir);
    if (directory_make(root, 0700, err) < 0)
        return NULL;
    struct recordings *recordings = NEW(struct recordings);
    recordings->server = server;
    recordings->config = &server->config->recording;
    recordings->root = TAKE(root);
    recordings->reads = (struct quota){"reads of recordings", .capacity = MAX_WAITING_READS};
    recordings->maintenance = maintenance_start(recordings->root, server, &recordings->work_queue);
    return recordings;
}

static void on_maintenance_stopped(void *ctx) {
    struct recordings *recordings = ctx;
    free(recordings->root);
    free_later(recordings);
    recordings->closed(recordings->ctx);
}

static void on_drained(void *ctx) {
    struct recordings *recordings = ctx;
    maintenance_stop(recordings->maintenance, on_maintenance_stopped, recordings);
}

void recordings_close(struct recordings *recordings, callback_fn *done, void *ctx) {
    recordings->closed = done;
    recordings->ctx = ctx;
    queue_batch(recordings);
    work_queue_drain(&recordings->work_queue, on_drained, recordings);
}

int recordings_check_space(struct recordings *recordings, const struct session_info *info,
                           struct error *err) {
    if (!info->records_output ||
        !(recordings->config->ends_session_on_failure || info->must_record))
        return 0;
    if (maintenance_check_quota(recordings->maintenance, session_account(info),
                                maintenance_opening_bytes(recordings->maintenance), err) < 0)
        return error_wrap(err, "the session cannot be recorded");
    return 0;
}

struct recordings_usage recordings_usage(const struct recordings *recordings) {
    return maintenance_usage(recordings->maintenance);
}

void recordings_observe(struct recordings *recordings, const struct recordings_observer *observer,
                        void *ctx) {
    recordings->observer = observer;
    recordings->observer_ctx = ctx;
    maintenance_observe(recordings->maintenance, observer, ctx);
}

void recordings_note_index(struct recordings *recordings, int64_t bytes) {
    maintenance_note_index(recordings->maintenance, bytes);
}

const char *recordings_root(const struct recordings *recordings) {
    return recordings->root;
}

bool session_has_recording(const struct session_info *info) {
    /* A shim's counts prove nothing. */
    bool has_run = info->has_shim || info->exit_code != NO_EXIT_CODE || info->bytes_in ||
                   info->bytes_out || info->state == SESSION_LOST;
    return info->records_output && has_run && !text_after(info->recording_error, NOTHING_RECORDED);
}

char *recording_name_of(const struct session_info *info) {
    return xasprintf("%s.%jd", info->id, (intmax_t)info->start_time_ns);
}

bool is_recording_name(const char *text) {
    const char *dot = strchrnul(text, '.');
    AUTO_FREE char *id = xstrndup(text, (size_t)(dot - text));
    int64_t time_ns;
    return id_is_valid(id) && *dot && strlen(dot) <= 20 &&
           text_to_int(dot + 1, 0, INT64_MAX, &time_ns);
}

static char *folder_of(const struct recordings *recordings, const char *recording_name) {
    assert(is_recording_name(recording_name));
    return xasprintf("%s/%s", recordings->root, recording_name);
}

struct recorder *recorder_open(struct recordings *recordings, const struct session_info *info,
                               const struct recorder_events *events, void *ctx) {
    struct recorder *recorder = NEW(struct recorder);
    recorder->recordings = recordings;
    recorder->events = events;
    recorder->ctx = ctx;
    recorder->recording_name = recording_name_of(info);
    recorder->account = xstrdup(session_account(info));
    int64_t now_ns = clock_stamp_ns();
    recordings->last_began_ns = MAX(recordings->last_began_ns + 1, now_ns);
    size_t share = (size_t)recordings->config->max_bytes / MIN_FILES_IN_LIMIT;
    recorder->batch.writer = (struct segment_writer){
        .folder = folder_of(recordings, recorder->recording_name),
        .account = recorder->account,
        .name.began_ns = recordings->last_began_ns,
        .full_size = share ? MIN(share, SEGMENT_FULL_BYTES) : SEGMENT_FULL_BYTES,
    };
    return recorder;
}

static void append(struct recorder *recorder, const struct frame *entry) {
    struct maintenance *maintenance = recorder->recordings->maintenance;
    /* Check for one byte only, so that the last entry uses up the share and the account's new
     * sessions are refused too. */
    if (maintenance_check_quota(maintenance, recorder->account, 1, &recorder->failure) < 0) {
        if (!entry->offset)
            error_wrap(&recorder->failure, NOTHING_RECORDED);
        return;
    }
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    size_t head_len = frame_write_head(entry, head);
    int64_t charge = (int64_t)(head_len + entry->data.len) +
                     (recorder->next_offset ? 0 : maintenance_opening_bytes(maintenance));
    maintenance_charge(maintenance, recorder->account, charge);
    recorder->added_charge += charge;
    if (!recorder->added.len)
        recorder->added_first = entry->offset;
    buf_append(&recorder->added, span_of(head, head_len));
    buf_append(&recorder->added, entry->data);
    recorder->has_marks |= entry->entry_kind & ENTRY_MARKED;
    recorder->next_offset = entry->offset + 1;
    recorder->recordings->unwritten_bytes += head_len + entry->data.len;
}

void recorder_add(struct recorder *recorder, const struct frame *entry) {
    struct recordings *recordings = recorder->recordings;
    if (recorder->failure.code)
        return;
    if (recorder->next_offset && entry->offset != recorder->next_offset)
        error_set(&recorder->failure, ERR_PROTOCOL, "an entry is out of order");
    else if (recorder->added.len > MAX_UNWRITTEN_BYTES ||
             recordings->unwritten_bytes > MAX_UNWRITTEN_TOTAL_BYTES)
        error_set(&recorder->failure, ERR_FULL, "output is too far ahead of the disk");
    else
        append(recorder, entry);
    if (!recorder->is_waiting)
        vec_push(&recordings->waiting, recorder);
    recorder->is_waiting = true;
    if (recorder->added.len >= URGENT_BYTES || recorder->failure.code)
        queue_batch(recordings);
    else if (!recordings->batch_is_queued && !timer_is_running(&recordings->batch_timer))
        timer_start(&recordings->batch_timer, BATCH_DELAY_MS, queue_batch, recordings);
}

void recorder_flush(struct recorder *recorder) {
    if (recorder->is_waiting)
        queue_batch(recorder->recordings);
}

void recorder_close(struct recorder *recorder) {
    if (!recorder)
        return;
    recorder->events = NULL;
    recorder->is_closed = true;
    recorder_flush(recorder);
    release_if_done(recorder);
}

static void run_read(void *ctx) {
    struct recording_read *read = ctx;
    disk_read(read->folder, read->from, &read->excerpt);
}

static void end_read(void *ctx) {
    struct recording_read *read = ctx;
    charge_release(&read->charge);
    if (read->done)
        read->done(read->ctx, &read->excerpt);
    buf_clear(&read->excerpt.entries);
    free(read->folder);
    free(read);
}

struct recording_read *recordings_read(struct recordings *recordings, const char *account,
                                       const char *recording_name, int64_t from, excerpt_fn *done,
                                       void *ctx) {
    struct error ignored;
    if (quota_check(&recordings->reads, account, 1, &ignored) < 0)
        return NULL;
    struct recording_read *read = NEW(struct recording_read);
    *read = (struct recording_read){.job = {.work = run_read, .done = end_read, .ctx = read},
                                    .folder = folder_of(recordings, recording_name),
                                    .from = from,
                                    .done = done,
                                    .ctx = ctx};
    charge_set(&read->charge, &recordings->reads, account, 1);
    queue_batch(recordings);
    work_queue_add(&recordings->work_queue, &read->job);
    return read;
}

void recording_read_cancel(struct recording_read *read) {
    if (read)
        read->done = NULL;
}
