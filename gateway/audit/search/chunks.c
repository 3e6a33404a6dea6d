#include "gateway/audit/search/chunks.h"

#include "gateway/audit/search/pattern.h"

#define FULL_BYTES 7800                    /* with one more line, still half a page */
#define LEAD_BYTES (2 * PATTERN_MAX_BYTES) /* a letter may be longer in its other case */

static int64_t id_of(const struct chunk_writer *writer, int64_t number) {
    return (writer->recording_id << CHUNK_NUMBER_BITS) + number;
}

static bool span_equal(struct span a, struct span b) {
    return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

/* Starts the next chunk with the end of a line that may go on in it. */
static void lead_with(struct chunk_writer *writer, struct span before) {
    size_t start = before.len;
    while (start && before.len - start < LEAD_BYTES && before.data[start - 1] != '\n')
        start--;
    while (start < before.len && (before.data[start] & 0xc0) == 0x80)
        start++;
    buf_append(&writer->text, span_of(before.data + start, before.len - start));
}

struct chunk_writer chunks_begin(struct database *database, int64_t recording_id, int shard,
                                 int64_t count) {
    struct chunk_writer writer = {database, recording_id, shard, .count = count};
    AUTO_FREE char *create =
        xasprintf("CREATE VIRTUAL TABLE IF NOT EXISTS words_%d USING fts5(text, content = '',"
                  " detail = none, columnsize = 0, tokenize = trigram)",
                  shard);
    database_run(database, create, "");
    AUTO_QUERY last = query_start(database, "SELECT text FROM chunks WHERE id = ?", "i",
                                  id_of(&writer, count - 1));
    if (count && query_next(&last))
        lead_with(&writer, query_span(&last, 0));
    return writer;
}

static void delete_range(struct chunk_writer *writer, int64_t first, int64_t end) {
    struct database *database = writer->database;
    int64_t bytes = database_run(
        database, "SELECT sum(length(CAST(text AS BLOB))) FROM chunks WHERE id >= ? AND id < ?",
        "ii", first, end);
    if (!bytes)
        return;
    writer->added_bytes -= bytes;
    AUTO_FREE char *unlist =
        xasprintf("INSERT INTO words_%d (words_%d, rowid, text)"
                  " SELECT 'delete', id, text FROM chunks WHERE id >= ? AND id < ?",
                  writer->shard, writer->shard);
    database_run(database, unlist, "ii", first, end);
    database_run(database, "DELETE FROM chunks WHERE id >= ? AND id < ?", "ii", first, end);
}

static void store(struct chunk_writer *writer, struct span starts, struct span text) {
    struct database *database = writer->database;
    int64_t id = id_of(writer, writer->count++);
    AUTO_QUERY old = query_start(database, "SELECT starts, text FROM chunks WHERE id = ?", "i", id);
    bool is_stored = query_next(&old);
    if (is_stored && span_equal(query_span(&old, 0), starts) &&
        span_equal(query_span(&old, 1), text))
        return;
    query_end(&old);
    if (is_stored)
        delete_range(writer, id, id + 1);
    AUTO_FREE char *list =
        xasprintf("INSERT INTO words_%d (rowid, text) VALUES (?, ?)", writer->shard);
    database_run(database, "INSERT INTO chunks VALUES (?, ?, ?)", "ibt", id, starts, text);
    database_run(database, list, "it", id, text);
    writer->added_bytes += (int64_t)text.len;
}

static void end_chunk(struct chunk_writer *writer) {
    AUTO_BUF struct buf text = writer->text, starts = writer->starts;
    writer->text = writer->starts = (struct buf){0};
    if (starts.len)
        store(writer, buf_span(&starts), buf_span(&text));
    lead_with(writer, buf_span(&text));
}

void chunks_add(struct chunk_writer *writer, const struct line *line) {
    if (!line->text.len && writer->last_ending == LINE_ENDS)
        return;
    if (!writer->starts.len || writer->last_ending == LINE_FILLS_ROW ||
        (writer->last_ending == LINE_ENDS && line->time_ms != writer->last_time_ms)) {
        uint8_t start[START_BYTES];
        store_be(start, 2, writer->text.len);
        store_be(start + 2, 6, (uint64_t)line->time_ms);
        buf_append(&writer->starts, span_of(start, sizeof(start)));
        writer->last_time_ms = line->time_ms;
    }
    buf_append(&writer->text, line->text);
    if (line->ending == LINE_ENDS)
        buf_append(&writer->text, span_of_text("\n"));
    writer->last_ending = line->ending;
    if (writer->text.len + writer->starts.len >= FULL_BYTES)
        end_chunk(writer);
}

void chunks_end(struct chunk_writer *writer) {
    end_chunk(writer);
    buf_clear(&writer->text);
    delete_range(writer, id_of(writer, writer->count), id_of(writer, 1 << CHUNK_NUMBER_BITS));
}

void chunks_purge(struct database *database, int shard) {
    AUTO_FREE char *optimize =
        xasprintf("INSERT INTO words_%d (words_%d) VALUES ('optimize')", shard, shard);
    database_run(database, optimize, "");
}
