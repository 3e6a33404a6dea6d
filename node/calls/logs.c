/* Sends a task's log. */
#include "node/calls/reader.h"

#include "node/task/log_cursor.h"

struct log_reader {
    struct reader reader;
    struct log_query *query;
    struct log_cursor cursor;
    bool is_last_round; /* nothing is written any more, or nothing new is wanted */
};

static struct log_reader *log_of(struct reader *reader) {
    return CONTAINER_OF(reader, struct log_reader, reader);
}

static int check_task(struct reader *reader, struct error *err) {
    const struct log_query *query = log_of(reader)->query;
    const struct alloc *alloc = node_find_alloc(reader->node, query->alloc_id, err);
    if (!alloc)
        return -1;
    const struct task_state *state = alloc_task_state(alloc, query->task);
    if (!state)
        return error_set(err, ERR_INVALID, "unknown task name \"%s\"", query->task);
    if (!state->started_at_ns)
        return error_set(err, ERR_NOT_FOUND, "task \"%s\" not started yet. No logs available",
                         query->task);
    log_of(reader)->is_last_round =
        !query->follow || (query->until_dead && state->phase == TASK_DEAD);
    return 0;
}

static int read_piece(struct reader *reader, struct buf *piece, struct error *err) {
    return log_cursor_read(&log_of(reader)->cursor, piece, err);
}

static enum reader_next send_piece(struct reader *reader, struct span piece, struct error *err) {
    const struct log_cursor *cursor = &log_of(reader)->cursor;
    AUTO_FREE char *file =
        xasprintf(LOG_FOLDER "/%s%jd", cursor->stem, (intmax_t)cursor->at.number);
    log_feed_send(&reader->feed, file, cursor->at.offset - (int64_t)piece.len, piece);
    if (piece.len)
        return READER_READS_ON;
    if (!log_of(reader)->is_last_round)
        return READER_WAITS;
    error_set(err, ERR_GONE, "a part of the log was removed before it could be read");
    return cursor->has_gap ? READER_ENDS_INCOMPLETE : READER_ENDS;
}

static void release(struct reader *reader) {
    log_cursor_deinit(&log_of(reader)->cursor);
    log_query_freep(&log_of(reader)->query);
}

void node_handle_logs(struct node_context *node, struct frame_stream *caller, const void *args) {
    static const struct reader_ops ops = {check_task, read_piece, send_piece, release};
    struct log_reader *log = NEW(struct log_reader);
    log->query = record_copy(&log_query_type, args);
    AUTO_FREE char *alloc_dir = node_alloc_dir(node, log->query->alloc_id);
    log_cursor_init(&log->cursor, alloc_dir, log->query);
    reader_start(&log->reader, &ops, node, caller,
                 (struct log_source){.file_number = &log->cursor.at.number});
}
