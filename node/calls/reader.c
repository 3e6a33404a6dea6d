#include "node/calls/reader.h"

#include <utlist.h>

#include "base/process_limits.h"

#define POLL_MS 200

const struct alloc *node_find_alloc(const struct node_context *node, const char *id,
                                    struct error *err) {
    const struct alloc *alloc = runner_alloc(node->runner, id);
    if (!alloc)
        error_set(err, ERR_NOT_FOUND,
                  "allocation %s is not on its node: it has yet to arrive, or was collected", id);
    return alloc;
}

char *node_alloc_dir(const struct node_context *node, const char *id) {
    return xasprintf("%s/alloc/%s", node->config->data_dir, id);
}

static void release(void *ctx) {
    struct reader *reader = ctx;
    reader->ops->release(reader);
}

static void reader_free(struct reader *reader) {
    buf_clear(&reader->piece);
    loop_work(release, free_later, reader);
}

static void reader_close(struct reader *reader, const struct error *err) {
    log_feed_close(&reader->feed, err);
    timer_stop(&reader->poll);
    DL_DELETE(reader->node->readers, reader);
    reader->node = NULL;
    if (!reader->is_reading)
        reader_free(reader);
}

static void on_done(void *ctx) {
    reader_close(ctx, NULL);
}

static void read_piece(void *ctx) {
    struct reader *reader = ctx;
    reader->result = reader->ops->read(reader, &reader->piece, &reader->err);
}

static void step(void *ctx);

static void send_piece(struct reader *reader) {
    struct error err;
    enum reader_next next = reader->ops->send(reader, buf_span(&reader->piece), &err);
    buf_clear(&reader->piece);
    if (next == READER_READS_ON)
        step(reader);
    else if (next == READER_ENDS)
        log_feed_end(&reader->feed);
    else if (next == READER_ENDS_INCOMPLETE && outbox_is_empty(&reader->feed.outbox))
        reader_close(reader, &err);
    else
        timer_start(&reader->poll, POLL_MS, step, reader);
}

static void on_piece_read(void *ctx) {
    struct reader *reader = ctx;
    reader->is_reading = false;
    if (!reader->node)
        reader_free(reader);
    else if (reader->result < 0)
        reader_close(reader, &reader->err);
    else
        send_piece(reader);
}

static void step(void *ctx) {
    struct reader *reader = ctx;
    if (reader->is_reading || !log_feed_has_room(&reader->feed))
        return;
    struct error err;
    if (reader->ops->check(reader, &err) < 0) {
        reader_close(reader, &err);
        return;
    }
    timer_stop(&reader->poll);
    reader->is_reading = true;
    loop_work(read_piece, on_piece_read, reader);
}

void reader_start(struct reader *reader, const struct reader_ops *ops, struct node_context *node,
                  struct frame_stream *caller, struct log_source source) {
    struct error err;
    reader->ops = ops;
    reader->node = node;
    log_feed_init(&reader->feed, caller, step, on_done, reader);
    reader->feed.source = source;
    DL_APPEND(node->readers, reader);
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", &err) < 0)
        reader_close(reader, &err);
    else
        step(reader);
}

void readers_abort(struct node_context *node, const struct error *err) {
    while (node->readers)
        reader_close(node->readers, err);
}
