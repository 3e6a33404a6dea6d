/* A search of sessions' commands and recordings, a page at a time. The server that is asked lists
 * the sessions that the caller may read, newest first, and has every server look for just those on
 * its own index. So nothing that is hidden counts towards a limit. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/search/database.h"
#include "gateway/audit/search/pattern.h"
#include "gateway/audit/search/search.h"
#include "gateway/cluster/members.h"
#include "gateway/core/backend.h"
#include "gateway/session/endpoints.h"
#include "gateway/session/filter.h"
#include "gateway/session/rights.h"

#define LOOKUP_METHOD "Session.SearchIndex"
#define LOOKUP_TIMEOUT_MS 15000
#define MAX_SESSIONS_IN_PAGE 20000
#define SLICE_NS MILLISECOND_NS /* of the loop, where everybody's keys wait */
#define DEFAULT_HITS 100
#define DEFAULT_HITS_PER_SESSION 10

struct search_request {
    char *text;
    char *cursor; /* empty for the first page */
    int64_t per_session;
    struct session_filter filter;
};

static const struct field search_fields[] = {
    FIELD(search_request, text, "Text", FIELD_STRING),
    FIELD(search_request, cursor, "Cursor", FIELD_STRING),
    FIELD(search_request, per_session, "PerSession", FIELD_INT,
          .initial = DEFAULT_HITS_PER_SESSION),
    SESSION_FILTER_FIELDS(search_request),
};
static const struct record_type search_request_type = RECORD_TYPE(search_request, search_fields);

struct candidate {
    char *name;                      /* of its recording, whether or not it has one */
    char *command;                   /* if that has the text */
    json_t *hits;                    /* as servers gave them, or NULL */
    bool is_unindexed;               /* on some server */
    bool needs_archive, has_archive; /* whether some server has indexed what the archive holds */
};

struct server_query {
    struct page *page;
    char *server_name;
    struct rpc_pool_call *call;
    struct search_job *job; /* for this server, in place of `call` */
};

struct page {
    struct call *call;
    const struct search_request *request;
    struct charge charge;
    struct pattern *pattern;
    size_t limit;

    struct turn turn;
    struct timer pause;
    char *next_key; /* in the view; NULL after the last */
    struct vec candidates;
    struct buf names;
    size_t command_hits;
    struct tree keepers; /* the names of servers that hold parts and have not been asked */

    struct vec queries;
    size_t unanswered;
    size_t searched; /* candidates, by every server that answered */
    json_t *problems;
};

static void page_free(void *ctx) {
    struct page *page = ctx;
    VEC_EACH (struct server_query, query, &page->queries) {
        rpc_pool_call_cancel(query->call);
        search_job_cancel(query->job);
        free(query->server_name);
        free(query);
    }
    VEC_EACH (struct candidate, candidate, &page->candidates) {
        free(candidate->name);
        free(candidate->command);
        json_decref(candidate->hits);
        free(candidate);
    }
    vec_clear(&page->queries);
    vec_clear(&page->candidates);
    charge_release(&page->charge);
    pattern_freep(&page->pattern);
    turn_cancel(&page->turn);
    timer_stop(&page->pause);
    free(page->next_key);
    buf_clear(&page->names);
    tree_clear(&page->keepers, NULL);
    json_decref(page->problems);
    free(page);
}

/* Rights last only until the loop is returned to. False if the call has been refused. */
static bool renew_rights(struct page *page) {
    struct call *call = page->call;
    struct error err;
    if (call->backend->ops->read_rights(call->backend, call->principal, &call->rights, &err) == 0)
        return true;
    page_free(page);
    call_fail(call, &err);
    return false;
}

/* The answer. */

static json_t *render_hit(const struct session_info *info, const char *place, int64_t offset_ms,
                          const char *line) {
    int64_t most_ms = (INT64_MAX - info->start_time_ns) / MILLISECOND_NS;
    offset_ms = MIN(MAX(offset_ms, 0), most_ms);
    AUTO_FREE char *time = time_format(info->start_time_ns + offset_ms * MILLISECOND_NS);
    json_t *hit = json_pack("{ss ss ss ss ss ss ss ss ss ss sI}", "SessionID", info->id,
                            "Namespace", info->namespace, "JobID", info->job_id, "Task", info->task,
                            "AccessorID", info->accessor_id, "TokenName", info->token_name,
                            "Person", info->person, "PersonName", info->person_name, "In", place,
                            "Time", time, "OffsetMs", (json_int_t)offset_ms);
    json_set_text(hit, "Line", line);
    return hit;
}

static bool is_same_line(const json_t *a, const json_t *b) {
    return json_int_at(a, "OffsetMs") == json_int_at(b, "OffsetMs") &&
           text_equal(json_text_at(a, "Line"), json_text_at(b, "Line"));
}

/* Several servers may have indexed one recording, but a line may also have been shown twice. So
 * each hit of an earlier reply stands for one of this reply. */
static bool is_repeated(json_t *hits, const json_t *hit, json_int_t reply_number) {
    size_t i;
    json_t *each;
    json_array_foreach (hits, i, each)
        if (json_int_at(each, "Reply") != reply_number && is_same_line(each, hit)) {
            json_object_set_new(each, "Reply", json_integer(reply_number));
            return true;
        }
    return false;
}

/* Keeps the hits in order of time. */
static void insert_hit(json_t *hits, json_t *hit) {
    size_t at = json_array_size(hits);
    while (at &&
           json_int_at(json_array_get(hits, at - 1), "OffsetMs") > json_int_at(hit, "OffsetMs"))
        at--;
    json_array_insert(hits, at, hit);
}

static void add_hits(const struct page *page, const struct candidate *candidate, json_t *hits,
                     json_t *cut_short) {
    AUTO_FREE char *id = xstrndup(candidate->name, strcspn(candidate->name, "."));
    const struct session_info *info = session_of_recording(page->call->server, candidate->name);
    if (!info || !session_allows(page->call, info, CAP_SESSION_READ))
        return;
    if (candidate->command)
        json_array_append_new(hits, render_hit(info, "command", 0, candidate->command));
    size_t most = (size_t)page->request->per_session;
    for (size_t i = 0; i < MIN(json_array_size(candidate->hits), most); i++) {
        const json_t *hit = json_array_get(candidate->hits, i);
        json_array_append_new(hits, render_hit(info, "output", json_int_at(hit, "OffsetMs"),
                                               json_text_at(hit, "Line")));
    }
    if (json_array_size(candidate->hits) > most)
        json_array_append_new(cut_short, json_string(id));
}

static void answer(void *ctx) {
    struct page *page = ctx;
    if (!renew_rights(page))
        return;
    json_t *hits = json_array(), *cut_short = json_array();
    size_t at = 0;
    json_int_t unindexed = 0;
    for (; at < page->searched && json_array_size(hits) < page->limit; at++) {
        const struct candidate *candidate = page->candidates.items[at];
        if (candidate->command || candidate->hits)
            add_hits(page, candidate, hits, cut_short);
        unindexed += candidate->needs_archive ? !candidate->has_archive : candidate->is_unindexed;
    }
    bool has_more = at && (at < page->candidates.count || page->next_key);
    const char *last = has_more ? ((struct candidate *)page->candidates.items[at - 1])->name : "";
    json_auto_t *result =
        json_pack("{so so sO sI ss}", "Hits", hits, "CutShort", cut_short, "Unanswered",
                  page->problems, "Unindexed", unindexed, "NextCursor", last);
    struct call *call = page->call;
    page_free(page);
    call_answer(call, (struct answer){.result = result});
}

/* Asking the servers. */

static void note_problem(struct page *page, const char *server_name, const char *cause) {
    json_t *problem = json_object();
    json_set_text(problem, "Server", server_name);
    json_set_text(problem, "Cause", cause);
    json_array_append_new(page->problems, problem);
}

static struct candidate *candidate_at(const struct page *page, int64_t at) {
    return at >= 0 && (size_t)at < page->candidates.count ? page->candidates.items[at] : NULL;
}

static void merge(struct page *page, const json_t *reply) {
    size_t i;
    json_t *each;
    json_int_t reply_number = (json_int_t)page->unanswered;
    bool is_shared = page->call->server->archive && page->unanswered < page->queries.count;
    page->searched = MIN(page->searched, (size_t)MAX(json_int_at(reply, "Searched"), 1));
    json_array_foreach (json_object_get(reply, "Hits"), i, each) {
        struct candidate *candidate = candidate_at(page, json_int_at(each, "At"));
        if (candidate && !candidate->hits)
            candidate->hits = json_array();
        json_object_set_new(each, "Reply", json_integer(reply_number));
        if (candidate && (!is_shared || !is_repeated(candidate->hits, each, reply_number)))
            insert_hit(candidate->hits, each);
    }
    json_array_foreach (json_object_get(reply, "Archived"), i, each) {
        struct candidate *candidate = candidate_at(page, json_integer_value(each));
        if (candidate)
            candidate->has_archive = true;
    }
    json_array_foreach (json_object_get(reply, "Unindexed"), i, each) {
        struct candidate *candidate = candidate_at(page, json_integer_value(each));
        if (candidate)
            candidate->is_unindexed = true;
    }
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct server_query *query = ctx;
    struct page *page = query->page;
    query->call = NULL;
    query->job = NULL;
    if (err) {
        note_problem(page, query->server_name, err->message);
    } else {
        merge(page, reply);
        AUTO_FREE char *cause =
            xasprintf("its index is not up to date: %s", json_text_at(reply, "Problem"));
        if (*json_text_at(reply, "Problem"))
            note_problem(page, query->server_name, cause);
    }
    if (!--page->unanswered)
        call_take_turn(&page->turn, page->call, answer, page);
}

static struct server_query *add_query(struct page *page, const char *server_name) {
    struct server_query *query = NEW(struct server_query);
    *query = (struct server_query){page, .server_name = xstrdup(server_name)};
    vec_push(&page->queries, query);
    tree_remove(&page->keepers, server_name);
    page->unanswered++;
    return query;
}

/* Every member is asked: one that crashed may hold a part without being listed as a keeper. */
static void ask_servers(struct page *page) {
    struct server *server = page->call->server;
    const struct search_request *request = page->request;
    const struct lookup_request lookup = {request->text,
                                          (char *)buf_text(&page->names),
                                          request->filter.since_ns,
                                          request->filter.until_ns,
                                          (int64_t)page->limit,
                                          request->per_session + 1, /* shows that there are more */
                                          page->call->account.name};
    page->searched = page->candidates.count;
    struct server_query *own = add_query(page, server->config->name);
    own->job = search_look_up(server->search, &lookup, on_reply, own);
    json_auto_t *args = NULL;
    VIEW_EACH (struct member, member, server->view, "member/") {
        if (text_equal(member->id, server->id) || !member_is_present(server->view, member->id))
            continue;
        args = args ? args : record_encode(&lookup_request_type, &lookup);
        struct server_query *query = add_query(page, member->name);
        query->call = member_call(server, member->id, LOOKUP_METHOD, args, LOOKUP_TIMEOUT_MS,
                                  on_reply, query);
    }
    TREE_EACH (keeper, &page->keepers, "")
        note_problem(page, keeper->key, "it is not running");
}

/* Listing the sessions. */

static char *match_command(struct page *page, const struct session_info *info) {
    AUTO_FREE char *line = strings_join(&info->command, " ");
    struct match match;
    if (info->start_time_ns < page->request->filter.since_ns ||
        !pattern_find(page->pattern, span_of_text(line), 0, &match))
        return NULL;
    AUTO_FREE char *shown = match_in_context(span_of_text(line), match);
    return text_printable(shown);
}

/* The archive stands in for a keeper whose whole part it has, and for all once the store has
 * forgotten the session. */
static void note_holders(struct page *page, struct candidate *candidate,
                         const struct session_info *info) {
    const struct server *server = page->call->server;
    bool is_forgotten = server->archive && view_session(server->view, info->id) != info;
    bool is_whole = info->keepers.count > 0;
    VEC_EACH (char, name, &info->keepers)
        if (!is_forgotten && !archive_has_part(server->archive, candidate->name, name)) {
            tree_put(&page->keepers, name, page);
            is_whole = false;
        }
    candidate->needs_archive = (is_forgotten || (is_whole && !session_is_live(info))) &&
                               archive_holding(server->archive, candidate->name).bytes > 0;
}

static void consider(struct page *page, const struct session_info *info) {
    if (!session_is_in_namespace(page->call, info) ||
        !session_filter_passes(&page->request->filter, info) ||
        !session_allows(page->call, info, CAP_SESSION_READ))
        return;
    char *command = match_command(page, info);
    if (!command && !info->records_output)
        return;
    struct candidate *candidate = NEW(struct candidate);
    *candidate = (struct candidate){recording_name_of(info), .command = command};
    vec_push(&page->candidates, candidate);
    buf_printf(&page->names, "%s ", candidate->name);
    page->command_hits += command != NULL;
    if (info->records_output)
        note_holders(page, candidate, info);
}

static void list_in_turn(void *ctx);

static void list_slice(void *ctx) {
    struct page *page = ctx;
    if (!renew_rights(page))
        return;
    struct view_cursor cursor;
    view_last_quietly(page->call->server->view, &cursor, SESSIONS_BY_START, page->next_key);
    const struct session_info *info = view_fall_back(
        &cursor, archive_sessions(page->call->server->archive), page->next_key, true);
    uint64_t deadline_ns = uv_hrtime() + SLICE_NS;
    bool is_full = false;
    for (; info && !is_full && uv_hrtime() < deadline_ns; info = view_previous(&cursor)) {
        consider(page, info);
        is_full =
            page->candidates.count == MAX_SESSIONS_IN_PAGE || page->command_hits == page->limit;
    }
    free(page->next_key);
    page->next_key = info ? xstrdup(cursor.node->key) : NULL;
    if (info && !is_full)
        timer_start(&page->pause, 1, list_in_turn, page);
    else if (page->candidates.count)
        ask_servers(page);
    else
        answer(page);
}

static void list_in_turn(void *ctx) {
    struct page *page = ctx;
    call_take_turn(&page->turn, page->call, list_slice, page);
}

/* A cursor is the name of the last recording that was searched. The key is that session's less its
 * last character, so it sorts just before. */
static char *key_after(const char *cursor) {
    return *cursor ? xasprintf(SESSIONS_BY_START "%019" PRId64 "/%.*s", start_time_of(cursor),
                               (int)strcspn(cursor, ".") - 1, cursor)
                   : xstrdup("");
}

static int check_request(const struct search_request *request, struct error *err) {
    if (request->per_session < 1 || request->per_session > LOOKUP_MAX_HITS)
        return error_set(err, ERR_INVALID, "per_session must be 1 to %d", LOOKUP_MAX_HITS);
    if (*request->cursor && !is_recording_name(request->cursor))
        return error_set(err, ERR_INVALID, "the cursor is not one that a page has given");
    return session_filter_check(&request->filter, err);
}

static void search_sessions(struct call *call) {
    const struct search_request *request = call->request;
    int64_t limit = call->options->per_page > 0 ? call->options->per_page : DEFAULT_HITS;
    struct page *page = NEW(struct page);
    *page = (struct page){call, request, .limit = (size_t)MIN(limit, LOOKUP_MAX_HITS),
                          .problems = json_array()};
    struct error err;
    if (check_request(request, &err) < 0 || !(page->pattern = pattern_new(request->text, &err)) ||
        search_admit(call->server->search, call->account.name, &page->charge, &err) < 0) {
        page_free(page);
        call_fail(call, &err);
        return;
    }
    const char *shortfall = archive_shortfall(call->server->archive);
    if (shortfall)
        note_problem(page, call->server->config->name, shortfall);
    page->next_key = key_after(request->cursor);
    call->pending = (struct operation){page_free, page};
    list_slice(page);
}

/* Being asked by another server. */

struct served_lookup {
    struct call *call;
    struct charge charge;
    struct search_job *job;
};

static void served_lookup_free(void *ctx) {
    struct served_lookup *served = ctx;
    search_job_cancel(served->job);
    charge_release(&served->charge);
    free(served);
}

static void on_looked_up(void *ctx, json_t *result, const struct error *err) {
    struct served_lookup *served = ctx;
    served->job = NULL;
    call_answer(served->call, (struct answer){err, .result = result});
    served_lookup_free(served);
}

static void serve_lookup(struct call *call) {
    const struct lookup_request *request = call->request;
    struct served_lookup *served = NEW(struct served_lookup);
    struct error err;
    served->call = call;
    if (search_admit(call->server->search, request->account, &served->charge, &err) < 0) {
        on_looked_up(served, NULL, &err);
        return;
    }
    served->job = search_look_up(call->server->search, request, on_looked_up, served);
    call->pending = (struct operation){served_lookup_free, served};
}

const struct endpoint search_endpoints[] = {
    {.method = "Session.Search",
     .request = &search_request_type,
     .routes = {"GET /v1/sessions/search"},
     .reply_key = "Page",
     .access = ACCESS_ANY_CALLER,
     .is_served_locally = true,
     .is_audited_read = true,
     .timeout_ms = LOOKUP_TIMEOUT_MS,
     .run = search_sessions},
    {.method = LOOKUP_METHOD,
     .request = &lookup_request_type,
     .access = ACCESS_SERVER,
     .is_served_locally = true,
     .run = serve_lookup},
    {0},
};
