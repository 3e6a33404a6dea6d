/* Lists, describes and sends the files in an allocation's folder. */
#include "node/calls/reader.h"

#include <utlist.h>

#include "base/text.h"
#include "node/task/files/cursor.h"
#include "node/task/files/describe.h"

/* Describing. */

struct inquiry {
    struct inquiry *prev, *next;
    struct rpc_request *request; /* NULL once the caller has gone */
    struct file_query *query;
    char *alloc_dir;
    bool is_listing;
    json_t *result;
    struct error err;
};

/* Only the first is under way, so that huge folders cannot take the threads that start tasks. */
static struct inquiry *inquiries;

static void inquiry_free(struct inquiry *inquiry) {
    DL_DELETE(inquiries, inquiry);
    file_query_freep(&inquiry->query);
    json_decref(inquiry->result);
    free(inquiry->alloc_dir);
    free(inquiry);
}

static void inquire(void *ctx) {
    struct inquiry *inquiry = ctx;
    inquiry->result = (inquiry->is_listing ? folder_describe : file_describe)(
        inquiry->alloc_dir, inquiry->query, &inquiry->err);
}

static void on_inquired(void *ctx) {
    struct inquiry *inquiry = ctx;
    json_auto_t *reply =
        json_pack("{sO*}", inquiry->is_listing ? "Files" : "Info", inquiry->result);
    if (inquiry->request && inquiry->result)
        rpc_reply(inquiry->request, reply);
    else if (inquiry->request)
        rpc_fail(inquiry->request, &inquiry->err);
    inquiry_free(inquiry);
    if (inquiries)
        loop_work(inquire, on_inquired, inquiries);
}

static void on_cancel(void *ctx) {
    struct inquiry *inquiry = ctx;
    inquiry->request = NULL;
    if (inquiry != inquiries)
        inquiry_free(inquiry);
}

void node_handle_file_inquiry(struct node_context *node, struct rpc_request *request,
                              const void *args) {
    const struct file_query *query = args;
    struct error err;
    if (!node_find_alloc(node, query->alloc_id, &err)) {
        rpc_fail(request, &err);
        return;
    }
    struct inquiry *inquiry = NEW(struct inquiry);
    *inquiry = (struct inquiry){.request = request,
                                .query = record_copy(&file_query_type, query),
                                .alloc_dir = node_alloc_dir(node, query->alloc_id),
                                .is_listing = text_equal(request->method, FILES_LIST_METHOD)};
    request->on_cancel = on_cancel;
    request->ctx = inquiry;
    DL_APPEND(inquiries, inquiry);
    if (inquiry == inquiries)
        loop_work(inquire, on_inquired, inquiry);
}

/* Sending. */

struct file_reader {
    struct reader reader;
    struct file_query *query;
    struct file_cursor cursor;
    bool is_last_round; /* nothing is written any more */
};

static struct file_reader *file_of(struct reader *reader) {
    return CONTAINER_OF(reader, struct file_reader, reader);
}

static int check_alloc(struct reader *reader, struct error *err) {
    struct file_reader *file = file_of(reader);
    const struct alloc *alloc = node_find_alloc(reader->node, file->query->alloc_id, err);
    file->is_last_round = alloc && file->query->until_dead && alloc_is_finished(alloc);
    return alloc ? 0 : -1;
}

static int read_piece(struct reader *reader, struct buf *piece, struct error *err) {
    return file_cursor_read(&file_of(reader)->cursor, piece, err);
}

static enum reader_next send_piece(struct reader *reader, struct span piece, struct error *err) {
    const struct file_reader *file = file_of(reader);
    const struct file_cursor *cursor = &file->cursor;
    log_feed_send(&reader->feed, file->query->path, cursor->offset - (int64_t)piece.len, piece);
    if (cursor->event)
        log_feed_tell(&reader->feed, file->query->path, cursor->offset, cursor->event);
    if (cursor->is_over)
        return READER_ENDS;
    if (piece.len || cursor->event)
        return READER_READS_ON;
    return file->is_last_round ? READER_ENDS : READER_WAITS;
}

static void release(struct reader *reader) {
    file_cursor_deinit(&file_of(reader)->cursor);
    file_query_freep(&file_of(reader)->query);
}

void node_handle_file(struct node_context *node, struct frame_stream *caller, const void *args) {
    static const struct reader_ops ops = {check_alloc, read_piece, send_piece, release};
    struct file_reader *file = NEW(struct file_reader);
    file->query = record_copy(&file_query_type, args);
    AUTO_FREE char *alloc_dir = node_alloc_dir(node, file->query->alloc_id);
    file_cursor_init(&file->cursor, alloc_dir, file->query);
    reader_start(
        &file->reader, &ops, node, caller,
        (struct log_source){&file->cursor.number, &file->cursor.end, file->query->is_plain});
}
