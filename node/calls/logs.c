/* Sends a task's log as fast as the caller takes it. */
#include "node/calls/calls.h"

#include <utlist.h>

#include "base/process_limits.h"
#include "node/task/log_cursor.h"
#include "stream/log_feed.h"

#define POLL_MS 200

struct log_reader {
    struct node_context *node; /* NULL once the reader is closed */
    struct log_reader *prev, *next;
    struct log_query *query;
    struct log_feed feed;
    struct timer poll;
    bool is_last_round; /* nothing is written any more, or nothing new is wanted */

    /* While `is_reading`, these belong to another thread. */
    bool is_reading;
    struct log_cursor cursor;
    struct buf piece;
    int result;
    struct error err;
};

static void reader_free(struct log_reader *reader) {
    log_cursor_deinit(&reader->cursor);
    buf_clear(&reader->piece);
    log_query_freep(&reader->query);
    free_later(reader);
}

static void reader_close(struct log_reader *reader, const struct error *err) {
    log_feed_close(&reader->feed, err);
    timer_stop(&reader->poll);
    DL_DELETE(reader->node->log_readers, reader);
    reader->node = NULL;
    if (!reader->is_reading)
        reader_free(reader);
}

static void on_done(void *ctx) {
    reader_close(ctx, NULL);
}

static const struct task_state *find_task(const struct log_reader *reader, struct error *err) {
    const struct log_query *query = reader->query;
    const struct alloc *alloc = runner_alloc(reader->node->runner, query->alloc_id);
    const struct task_state *state = alloc ? alloc_task_state(alloc, query->task) : NULL;
    if (!alloc)
        error_set(err, ERR_NOT_FOUND,
                  "allocation %s is not on its node: it has yet to arrive, or was collected",
                  query->alloc_id);
    else if (!state)
        error_set(err, ERR_INVALID, "unknown task name \"%s\"", query->task);
    else if (!state->started_at_ns)
        error_set(err, ERR_NOT_FOUND, "task \"%s\" not started yet. No logs available",
                  query->task);
    else
        return state;
    return NULL;
}

static void read_piece(void *ctx) {
    struct log_reader *reader = ctx;
    reader->result = log_cursor_read(&reader->cursor, &reader->piece, &reader->err);
}

static void step(void *ctx);

/* Returns whether there was anything to send. */
static bool send_piece(struct log_reader *reader) {
    const struct log_cursor *cursor = &reader->cursor;
    size_t len = reader->piece.len;
    AUTO_FREE char *file =
        xasprintf(LOG_FOLDER "/%s%jd", cursor->stem, (intmax_t)cursor->at.number);
    log_feed_send(&reader->feed, file, cursor->at.offset - (int64_t)len, buf_span(&reader->piece));
    buf_clear(&reader->piece);
    return len;
}

/* A log with a gap ends in an error, but only once the caller has all the rest. */
static void end_log(struct log_reader *reader) {
    struct error err;
    error_set(&err, ERR_GONE, "a part of the log was removed before it could be read");
    if (!reader->cursor.has_gap)
        log_feed_end(&reader->feed);
    else if (outbox_is_empty(&reader->feed.outbox))
        reader_close(reader, &err);
    else
        timer_start(&reader->poll, POLL_MS, step, reader);
}

static void on_piece_read(void *ctx) {
    struct log_reader *reader = ctx;
    reader->is_reading = false;
    if (!reader->node)
        reader_free(reader);
    else if (reader->result < 0)
        reader_close(reader, &reader->err);
    else if (send_piece(reader))
        step(reader);
    else if (reader->is_last_round)
        end_log(reader);
    else
        timer_start(&reader->poll, POLL_MS, step, reader);
}

static void step(void *ctx) {
    struct log_reader *reader = ctx;
    if (reader->is_reading || !log_feed_has_room(&reader->feed))
        return;
    struct error err;
    const struct task_state *state = find_task(reader, &err);
    if (!state) {
        reader_close(reader, &err);
        return;
    }
    timer_stop(&reader->poll);
    reader->is_last_round =
        !reader->query->follow || (reader->query->until_dead && state->phase == TASK_DEAD);
    reader->is_reading = true;
    loop_work(read_piece, on_piece_read, reader);
}

void node_handle_logs(struct node_context *node, struct frame_stream *caller, const void *args) {
    struct error err;
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", &err) < 0) {
        frame_stream_fail(caller, &err);
        return;
    }
    struct log_reader *reader = NEW(struct log_reader);
    reader->node = node;
    const struct log_query *query = reader->query = record_copy(&log_query_type, args);
    AUTO_FREE char *alloc_dir = xasprintf("%s/alloc/%s", node->config->data_dir, query->alloc_id);
    log_cursor_init(&reader->cursor, alloc_dir, query);
    log_feed_init(&reader->feed, caller, step, on_done, reader);
    reader->feed.file_number = &reader->cursor.at.number;
    DL_APPEND(node->log_readers, reader);
    step(reader);
}

void log_readers_abort(struct node_context *node, const struct error *err) {
    while (node->log_readers)
        reader_close(node->log_readers, err);
}
