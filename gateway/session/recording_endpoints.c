/* A session's recording as pages of asciicast or of text, joined from all servers and the archive.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/format.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/gather.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/search/search.h"
#include "gateway/audit/search/transcript.h"
#include "gateway/core/endpoint.h"

#define CLOCK_SLACK_MS 1000
#define BUSY "too many recordings are being read; try again"

struct page_request {
    char *cursor; /* empty for the first page */
    char *screen; /* of a transcript, as the page before left it */
};

static const struct field page_fields[] = {
    FIELD(page_request, cursor, "Cursor", FIELD_STRING),
    FIELD(page_request, screen, "Screen", FIELD_STRING),
};
static const struct record_type page_request_type = RECORD_TYPE(page_request, page_fields);

struct excerpt_request {
    char *recording;
    int64_t offset;
    int64_t format; /* the newest that the asking server reads; 0 stands for 1 */
};

static const struct field excerpt_fields[] = {
    FIELD(excerpt_request, recording, "Recording", FIELD_STRING),
    FIELD(excerpt_request, offset, "Offset", FIELD_INT),
    FIELD(excerpt_request, format, "Format", FIELD_INT),
};
static const struct record_type excerpt_request_type = RECORD_TYPE(excerpt_request, excerpt_fields);

struct page {
    struct call *call;
    struct session_info *info; /* as it was before any disk was read */
    struct gather *gather;
    struct cast cast;
    struct buf text;
    json_t *missing;
    bool is_last;
    bool is_transcript;
    struct charge charge; /* of a transcript */
    struct search_job *rendering;
};

static void page_free(void *ctx) {
    struct page *page = ctx;
    if (page->gather)
        gather_cancel(page->gather);
    search_job_cancel(page->rendering);
    charge_release(&page->charge);
    session_info_freep(&page->info);
    buf_clear(&page->text);
    json_decref(page->missing);
    free(page);
}

/* Why a part is not there, to free. */
static char *explain(const struct session_info *info, const struct gathered *gathered) {
    CLEANUP(strings_clear) struct strings causes = {0};
    if (*info->recording_error)
        strings_adopt(&causes, xasprintf("recording failed: %s", info->recording_error));
    VEC_EACH (char, obstacle, &gathered->obstacles)
        strings_add(&causes, obstacle);
    if (!causes.count)
        return xstrdup("removed by retention, or lost with a server's disk");
    return strings_join(&causes, "; ");
}

static void note_missing(struct page *page, const char *part, const char *why) {
    AUTO_FREE char *what = xasprintf("%s: %s", part, why);
    char line[KIB];
    text_copy(line, sizeof(line), what);
    cast_write_missing(&page->cast, line, &page->text);
    json_array_append_new(page->missing, json_string(line));
}

static void skip_gap(struct page *page, const struct gathered *gathered) {
    AUTO_FREE char *why = explain(page->info, gathered);
    AUTO_FREE char *part =
        xasprintf("entries %" PRId64 " to %" PRId64 ", after %" PRId64 " s", page->cast.offset,
                  gathered->best.name.first - 1, page->cast.time_ms / 1000);
    note_missing(page, part, why);
    page->cast.offset = gathered->best.name.first;
}

/* No server has a further entry, and the last one did not end the session. */
static void judge_tail(struct page *page, const struct gathered *gathered) {
    const struct session_info *info = page->info;
    bool has_cause =
        *info->recording_error || (gathered->obstacles.count && !page->cast.is_at_keeper);
    bool is_expected = page->cast.offset ? !session_is_live(info) : info->bytes_out > 0;
    if (!has_cause && !is_expected)
        return;
    AUTO_FREE char *why = info->state == SESSION_LOST && !has_cause && page->cast.offset
                              ? xstrdup("the session was lost with its node or gateway")
                              : explain(info, gathered);
    AUTO_FREE char *part = xasprintf("all after %" PRId64 " s", page->cast.time_ms / 1000);
    note_missing(page, page->cast.offset ? part : "the whole recording", why);
}

/* Returns whether this is the last page. */
static bool fill(struct page *page, const struct gathered *gathered) {
    if (!gathered->best.entries.len) {
        judge_tail(page, gathered);
        return true;
    }
    if (gathered->best.name.first > page->cast.offset)
        skip_gap(page, gathered);
    page->cast.is_at_keeper =
        gathered->best_server_id && text_equal(gathered->best_server_id, page->info->keeper_id);
    return cast_write_entries(&page->cast, buf_span(&gathered->best.entries),
                              page->is_transcript ? TRANSCRIPT_PAGE_BYTES : CAST_PAGE_BYTES,
                              &page->text);
}

/* Completes `result`, which has the page's content. */
static void answer_page(void *ctx, json_t *result, const struct error *err) {
    struct page *page = ctx;
    page->rendering = NULL;
    if (result) {
        AUTO_FREE char *next = page->is_last ? xstrdup("") : cast_to_cursor(&page->cast);
        json_set_text(result, "ID", page->info->id);
        json_array_extend(page->missing, json_object_get(result, "Missing"));
        json_object_set(result, "Missing", page->missing);
        json_set_text(result, "NextCursor", next);
    }
    call_answer(page->call, (struct answer){err, .result = result});
    page_free(page);
}

static void on_gathered(void *ctx, const struct gathered *gathered) {
    struct page *page = ctx;
    page->gather = NULL;
    if (gathered->is_busy) {
        answer_page(page, NULL, &(struct error){ERR_FULL, BUSY});
        return;
    }
    page->is_last = fill(page, gathered);
    if (page->is_transcript) {
        const struct page_request *request = page->call->request;
        page->rendering = search_transcribe(page->call->server->search, page->call->account.name,
                                            page->info, request->screen, buf_span(&page->text),
                                            page->is_last, answer_page, page);
        return;
    }
    json_auto_t *result = json_pack("{ss}", "Cast", buf_text(&page->text));
    answer_page(page, result, NULL);
}

static void start_page(struct call *call, bool is_transcript) {
    const struct session_info *info = call->session;
    const char *cursor = ((const struct page_request *)call->request)->cursor;
    struct cast cast = {0};
    struct error err;
    if (!info->records_output && !info->records_input) {
        call_refuse(call, ERR_NOT_FOUND, "session %s was not recorded; see recording.%s", info->id,
                    info->tty ? "terminals" : "pipes");
        return;
    }
    if (*cursor && cast_from_cursor(&cast, cursor, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct page *page = NEW(struct page);
    *page =
        (struct page){call, session_info_for_store(info), .cast = cast, .missing = json_array()};
    page->is_transcript = is_transcript;
    if (is_transcript && search_admit_transcript(call->server->search, call->account.name,
                                                 &page->charge, &err) < 0) {
        page_free(page);
        call_fail(call, &err);
        return;
    }
    if (!*cursor && !is_transcript)
        cast_write_header(page->info, &page->text);
    /* Without a limit, the export of a session that keeps writing would never end. The age of a
     * session that started while the clock was ahead is unknown, and a guess would cut the export
     * silently. */
    int64_t age_ms = (clock_stamp_ns() - info->start_time_ns) / MILLISECOND_NS;
    if (!*cursor && session_is_live(info) && age_ms > -CLOCK_SLACK_MS)
        page->cast.until_ms = MAX(age_ms, 0) + CLOCK_SLACK_MS;
    AUTO_FREE char *name = recording_name_of(info);
    page->gather = gather_start(call->server, call->account.name, name, cast.offset, &info->keepers,
                                on_gathered, page);
    call->pending.cancel = page_free;
    call->pending.ctx = page;
}

static void export_page(struct call *call) {
    start_page(call, false);
}

static void transcribe_page(struct call *call) {
    const struct page_request *request = call->request;
    if ((*request->cursor && !*request->screen) ||
        strlen(request->screen) > RENDER_MAX_SCREEN_BYTES)
        call_refuse(call, ERR_INVALID, "a cursor needs the screen that its page gave");
    else
        start_page(call, true);
}

static void on_excerpt(void *ctx, const struct excerpt *excerpt) {
    struct call *call = ctx;
    const struct excerpt_request *request = call->request;
    struct excerpt refusal = {0};
    if (request->format < SEGMENT_FORMAT &&
        format_check(segment_format_of(buf_span(&excerpt->entries), (uint64_t)excerpt->name.first),
                     1, &refusal.problem) < 0)
        excerpt = &refusal;
    json_auto_t *result = excerpt_encode(excerpt);
    call_answer(call, (struct answer){.result = result});
}

static void cancel_read(void *read) {
    recording_read_cancel(read);
}

static void read_excerpt(struct call *call) {
    const struct excerpt_request *request = call->request;
    if (!is_recording_name(request->recording) || request->offset < 0) {
        call_refuse(call, ERR_INVALID,
                    "Recording must be the name of one, and Offset not negative");
        return;
    }
    call->pending.ctx = recordings_read(call->server->recordings, call->account.name,
                                        request->recording, request->offset, on_excerpt, call);
    call->pending.cancel = cancel_read;
    if (!call->pending.ctx)
        call_refuse(call, ERR_FULL, BUSY);
}

const struct endpoint recording_endpoints[] = {
    {.method = "Session.Recording",
     .request = &page_request_type,
     .routes = {"GET /v1/session/{SessionID}/recording"},
     .reply_key = "Page",
     .access = ACCESS_CAPABILITY,
     .needs = CAP_SESSION_READ,
     .finds = FINDS_SESSION,
     .is_served_locally = true,
     .is_audited_read = true,
     .timeout_ms = GATHER_TIMEOUT_MS,
     .run = export_page},
    /* A PUT changes nothing, but a screen does not fit in a URL. */
    {.method = "Session.Transcript",
     .request = &page_request_type,
     .routes = {"GET /v1/session/{SessionID}/transcript", "PUT /v1/session/{SessionID}/transcript"},
     .reply_key = "Page",
     .access = ACCESS_CAPABILITY,
     .needs = CAP_SESSION_READ,
     .finds = FINDS_SESSION,
     .is_served_locally = true,
     .is_audited_read = true,
     .timeout_ms = GATHER_TIMEOUT_MS + GATHER_STEP_MS,
     .run = transcribe_page},
    {.method = EXCERPT_METHOD,
     .request = &excerpt_request_type,
     .access = ACCESS_SERVER,
     .is_served_locally = true,
     .run = read_excerpt},
    {0},
};
