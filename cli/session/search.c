#include <inttypes.h>

#include "base/record.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/core/standing.h"
#include "cli/session/cast_reader.h"
#include "cli/session/filters.h"

#define DEFAULT_LIMIT 100
#define DEFAULT_PER_SESSION 10
#define MAX_PER_SESSION 1000

struct results {
    struct list_printer printer;
    int64_t hits_left, unindexed, cut_short;
    bool has_more;
    struct string_map unanswered; /* causes, by server */
};

static void results_deinit(struct results *results) {
    list_printer_deinit(&results->printer);
    string_map_clear(&results->unanswered);
}

static void print_hit(struct results *results, json_t *hit) {
    if (!flag_bool(results->printer.invocation, "json", false)) {
        int64_t seconds = json_int_at(hit, "OffsetMs") / 1000;
        AUTO_FREE char *offset = xasprintf("%02" PRId64 ":%02d:%02d", seconds / 3600,
                                           (int)(seconds / 60 % 60), (int)(seconds % 60));
        json_set_text(hit, "At",
                      text_equal(json_text_at(hit, "In"), "command") ? "command" : offset);
        name_owner(hit);
    }
    list_printer_add(&results->printer, hit);
}

static void take_page(struct results *results, const json_t *page) {
    size_t at;
    json_t *each;
    results->has_more = *json_text_at(page, "NextCursor");
    json_array_foreach (json_object_get(page, "Hits"), at, each) {
        if (results->hits_left-- > 0)
            print_hit(results, each);
        else
            results->has_more = true;
    }
    json_array_foreach (json_object_get(page, "Unanswered"), at, each)
        string_map_set(&results->unanswered, json_text_at(each, "Server"),
                       json_text_at(each, "Cause"));
    results->unindexed += json_int_at(page, "Unindexed");
    results->cut_short += (int64_t)json_array_size(json_object_get(page, "CutShort"));
}

/* Returns the exit status. */
static int say_what_is_left_out(const struct results *results) {
    if (results->has_more)
        print_problem("there may be more: -limit 0 shows all");
    if (results->cut_short)
        print_problem("sessions with more lines than -per-session shows: %" PRId64,
                      results->cut_short);
    for (size_t i = 0; i < results->unanswered.count; i++)
        print_problem("server %s did not answer in full: %s", results->unanswered.pairs[i].key,
                      results->unanswered.pairs[i].value);
    if (results->unindexed)
        print_problem("recordings that are not wholly in the index: %" PRId64, results->unindexed);
    return results->unanswered.count || results->unindexed ? STATUS_INCOMPLETE : 0;
}

static int search(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Session", "SessionID", CELL_ID},
        {"Time", "Time", CELL_TIME},
        {"At", "At", CELL_PLAIN},
        {"Who", "Who", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"Line", "Line", CELL_PLAIN},
        {0},
    };
    int64_t limit = flag_bool(invocation, "json", false) ? 0 : DEFAULT_LIMIT;
    int64_t per_session = DEFAULT_PER_SESSION;
    struct session_filters filters;
    if (flag_int(invocation, "limit", 0, INT32_MAX, &limit, err) < 0 ||
        flag_int(invocation, "per-session", 1, MAX_PER_SESSION, &per_session, err) < 0 ||
        session_filters_read(&filters, invocation, err) < 0)
        return -1;
    CLEANUP(results_deinit)
    struct results results = {{invocation, .columns = columns},
                              .hits_left = limit ? limit : INT64_MAX};
    AUTO_FREE char *cursor = xstrdup(""), *in_each = xasprintf("%" PRId64, per_session);
    do {
        AUTO_FREE char *per_page = xasprintf("%" PRId64, MIN(results.hits_left, LIST_PAGE_SIZE));
        json_auto_t *page = api_get(
            api, err,
            "/v1/sessions/"
            "search?text=%s&per_page=%s&per_session=%s&cursor=%s&" SESSION_FILTER_QUERY,
            invocation->args.items[0], per_page, in_each, cursor, SESSION_FILTER_VALUES(&filters));
        if (!page)
            return -1;
        if (!json_is_array(json_object_get(page, "Hits")))
            return error_set(err, ERR_PROTOCOL, "the answer is not a page of a search");
        take_page(&results, page);
        text_replace(&cursor, json_text_at(page, "NextCursor"));
    } while (*cursor && results.hits_left > 0);
    list_printer_finish(&results.printer, "Not found in the sessions that this token may read");
    /* A faulty policy hides others' sessions, and nothing else would say so. */
    json_decref(standing_read(api));
    return say_what_is_left_out(&results);
}

const struct command session_search_command = {
    .name = "session search",
    .arguments = "TEXT",
    .summary = "Find text in sessions' commands, and in what their recordings showed.",
    .details = "TEXT is taken literally, in any case, and may be part of a word. The newest\n"
               "session comes first. Another's session takes session-read. If a server did not\n"
               "answer, it is named and the exit status is 2.\n"
               "\n"
               "  orch session search -namespace '*' -since 30d 'rm -rf /var'\n",
    .flags =
        (const struct flag[]){
            SESSION_FILTER_FLAGS,
            {"limit", FLAG_STRING, "N",
             "Only N lines, or 0 for all (default 100; all with -json)."},
            {"per-session", FLAG_STRING, "N",
             "Only the first N lines of a recording (default 10, at most 1000)."},
            JSON_FLAG,
            VERBOSE_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = search,
};
