#include "gateway/audit/search/lookup.h"

#include <uv.h>

#include "base/clock.h"
#include "gateway/audit/search/database.h"
#include "gateway/audit/search/pattern.h"

#define PAGE_NS (2 * SECOND_NS)
#define GIVE_UP_NS (5 * SECOND_NS) /* in the middle of a recording */
#define TRIGRAM 3
#define MAX_TRIGRAMS 24

static const struct field request_fields[] = {
    FIELD(lookup_request, text, "Text", FIELD_STRING),
    FIELD(lookup_request, recordings, "Recordings", FIELD_STRING),
    FIELD(lookup_request, since_ns, "Since", FIELD_INT),
    FIELD(lookup_request, until_ns, "Until", FIELD_INT),
    FIELD(lookup_request, limit, "Limit", FIELD_INT),
    FIELD(lookup_request, per_session, "PerSession", FIELD_INT),
    FIELD(lookup_request, account, "Account", FIELD_STRING),
};
const struct record_type lookup_request_type = RECORD_TYPE(lookup_request, request_fields);

/* The IDs of a shard's chunks that may hold the text, in order. */
struct candidates {
    bool is_loaded;
    struct buf ids;
};

struct lookup {
    const struct lookup_request *request;
    struct database database;
    struct query recording, chunk;
    struct pattern *pattern;
    char *expression; /* NULL if the text is too short for the index */
    struct candidates shards[SHARD_COUNT];
    uint64_t began_ns;
    json_t *hits;
    /* The recording that is being searched. */
    int64_t at, start_time_ns, hits_left;
    bool is_archived;
};

/* Asks for runs of three characters from all over the text, each quoted, so that none is syntax. */
static char *expression_for(const char *text) {
    size_t starts[PATTERN_MAX_BYTES + 1], count = 0, len = strlen(text);
    for (size_t i = 0; i < len; i++)
        if ((text[i] & 0xc0) != 0x80)
            starts[count++] = i;
    starts[count] = len;
    if (count < TRIGRAM)
        return NULL;
    AUTO_BUF struct buf expression = {0};
    size_t all = count - TRIGRAM + 1, wanted = MIN(all, MAX_TRIGRAMS);
    for (size_t i = 0; i < wanted; i++) {
        size_t first = wanted > 1 ? i * (all - 1) / (wanted - 1) : 0;
        buf_printf(&expression, "%s\"", i ? " AND " : "");
        for (size_t at = starts[first]; at < starts[first + TRIGRAM]; at++)
            buf_printf(&expression, text[at] == '"' ? "%c\"" : "%c", text[at]);
        buf_printf(&expression, "\"");
    }
    return xstrdup(buf_text(&expression));
}

static struct span candidates_of(struct lookup *lookup, int shard) {
    struct candidates *candidates = &lookup->shards[shard];
    if (candidates->is_loaded)
        return buf_span(&candidates->ids);
    candidates->is_loaded = true;
    AUTO_FREE char *sql = xasprintf("SELECT rowid FROM words_%d(?) ORDER BY rowid", shard);
    AUTO_QUERY row = query_start(&lookup->database, sql, "s", lookup->expression);
    while (query_next(&row)) {
        store_be(buf_reserve(&candidates->ids, 8), 8, (uint64_t)query_int(&row, 0));
        candidates->ids.len += 8;
    }
    return buf_span(&candidates->ids);
}

static struct span skip_ids_below(struct span ids, int64_t least) {
    size_t low = 0, high = ids.len / 8;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((int64_t)load_be(ids.data + 8 * middle, 8) < least)
            low = middle + 1;
        else
            high = middle;
    }
    span_take(&ids, 8 * low);
    return ids;
}

/* Widens a match to the lines that it touches, and returns the time of the last. */
static int64_t find_line(struct span starts, struct span text, struct match *line) {
    struct match match = *line;
    const uint8_t *before = memrchr(text.data, '\n', match.start);
    const uint8_t *after = memchr(text.data + match.end, '\n', text.len - match.end);
    *line = (struct match){before ? (size_t)(before + 1 - text.data) : 0,
                           after ? (size_t)(after - text.data) : text.len};
    int64_t time_ms = 0;
    for (size_t at = 0; at + START_BYTES <= starts.len; at += START_BYTES) {
        size_t start = load_be(starts.data + at, 2);
        if (start >= match.end) {
            line->end = MIN(line->end, start);
            break;
        }
        if (start <= match.start)
            line->start = MAX(line->start, start);
        time_ms = (int64_t)load_be(starts.data + at + 2, 6);
    }
    return time_ms;
}

static bool is_in_period(const struct lookup *lookup, int64_t time_ms) {
    const struct lookup_request *request = lookup->request;
    int64_t moment_ms = lookup->start_time_ns / MILLISECOND_NS + time_ms;
    return moment_ms >= request->since_ns / MILLISECOND_NS &&
           (!request->until_ns || moment_ms <= request->until_ns / MILLISECOND_NS);
}

static void search_chunk(struct lookup *lookup, const struct query *chunk) {
    struct span starts = query_span(chunk, 0), text = query_span(chunk, 1);
    size_t lead = starts.len >= START_BYTES ? load_be(starts.data, 2) : 0;
    struct match match;
    for (size_t from = 0; lookup->hits_left && pattern_find(lookup->pattern, text, from, &match);) {
        from = match.end;
        if (match.end <= lead)
            continue;
        struct match line = match;
        int64_t time_ms = find_line(starts, text, &line);
        from = line.end;
        if (!is_in_period(lookup, time_ms))
            continue;
        AUTO_FREE char *shown =
            match_in_context(span_of(text.data + line.start, line.end - line.start),
                             (struct match){match.start - line.start, match.end - line.start});
        json_t *hit =
            json_pack("{sI sI}", "At", (json_int_t)lookup->at, "OffsetMs", (json_int_t)time_ms);
        json_set_text(hit, "Line", shown);
        json_array_append_new(lookup->hits, hit);
        lookup->hits_left--;
    }
}

static int64_t elapsed_ns(const struct lookup *lookup) {
    return (int64_t)(uv_hrtime() - lookup->began_ns);
}

/* Returns false if the time is up. */
static bool search_range(struct lookup *lookup, int64_t first, int64_t end) {
    query_restart(&lookup->chunk, "ii", first, end);
    while (lookup->hits_left && query_next(&lookup->chunk)) {
        if (elapsed_ns(lookup) > GIVE_UP_NS)
            return false;
        search_chunk(lookup, &lookup->chunk);
    }
    return true;
}

/* Returns whether all of it that is on this disk was searched. */
static bool search_recording(struct lookup *lookup, const char *name) {
    struct query *row = &lookup->recording;
    query_restart(row, "s", name);
    lookup->is_archived = false;
    if (!query_next(row))
        return true;
    lookup->is_archived = query_int(row, 3);
    bool is_whole = !query_int(row, 2);
    if (!query_int(row, 1))
        return is_whole;
    int64_t first = (query_int(row, 0) & INT32_MAX) << CHUNK_NUMBER_BITS;
    int64_t end = first + (1 << CHUNK_NUMBER_BITS);
    lookup->start_time_ns = start_time_of(name);
    lookup->hits_left = MIN(MAX(lookup->request->per_session, 1), LOOKUP_MAX_HITS + 1);
    if (!lookup->expression)
        return search_range(lookup, first, end) && is_whole;
    struct span ids = skip_ids_below(candidates_of(lookup, shard_of(name)), first);
    while (ids.len && lookup->hits_left) {
        int64_t id = (int64_t)load_be(span_take(&ids, 8).data, 8);
        if (id >= end)
            break;
        if (!search_range(lookup, id, id + 1))
            return false;
    }
    return is_whole;
}

json_t *lookup_run(const char *path, const struct lookup_request *request,
                   const atomic_bool *is_cancelled, struct error *err) {
    CLEANUP(pattern_freep) struct pattern *pattern = pattern_new(request->text, err);
    if (!pattern)
        return NULL;
    AUTO_FREE char *expression = expression_for(request->text);
    json_auto_t *hits = json_array(), *unindexed = json_array(), *archived = json_array();
    struct lookup lookup = {request, .pattern = pattern, .expression = expression,
                            .began_ns = uv_hrtime(), .hits = hits};
    database_open(&lookup.database, path, is_cancelled);
    database_run(&lookup.database, "BEGIN", "");
    lookup.recording = query_start(
        &lookup.database,
        "SELECT id, text_bytes, progress OR has_gap, archived_bytes FROM recordings WHERE name = ?",
        "");
    lookup.chunk = query_start(&lookup.database,
                               "SELECT starts, text FROM chunks WHERE id >= ? AND id < ?", "");
    size_t limit = (size_t)MIN(MAX(request->limit, 1), LOOKUP_MAX_HITS);
    for (const char *rest = request->recordings, *end; (end = strchr(rest, ' ')); rest = end + 1) {
        if (lookup.database.failure.code || *is_cancelled || json_array_size(hits) >= limit ||
            (lookup.at && elapsed_ns(&lookup) > PAGE_NS))
            break;
        AUTO_FREE char *name = xstrndup(rest, (size_t)(end - rest));
        if (!search_recording(&lookup, name))
            json_array_append_new(unindexed, json_integer(lookup.at));
        else if (lookup.is_archived)
            json_array_append_new(archived, json_integer(lookup.at));
        lookup.at++;
    }
    for (size_t i = 0; i < SHARD_COUNT; i++)
        buf_clear(&lookup.shards[i].ids);
    query_end(&lookup.recording);
    query_end(&lookup.chunk);
    *err = lookup.database.failure;
    database_close(&lookup.database);
    return err->code ? NULL
                     : json_pack("{sI sO sO sO}", "Searched", (json_int_t)lookup.at, "Hits", hits,
                                 "Unindexed", unindexed, "Archived", archived);
}
