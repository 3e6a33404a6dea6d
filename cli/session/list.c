#include "base/record.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/session/describe.h"

#define SHORT_COMMAND_BYTES 60
#define DEFAULT_LIMIT 50

struct session_list {
    struct list_printer printer;
    struct tree live_ids; /* a set, of those that were printed first */
    bool has_more;
};

static void session_list_deinit(struct session_list *list) {
    list_printer_deinit(&list->printer);
    tree_clear(&list->live_ids, NULL);
}

static void print_session(struct session_list *list, json_t *session) {
    const struct invocation *invocation = list->printer.invocation;
    if (!flag_bool(invocation, "json", false))
        session_describe(session,
                         flag_bool(invocation, "verbose", false) ? SIZE_MAX : SHORT_COMMAND_BYTES);
    list_printer_add(&list->printer, session);
}

/* Prints the newest `limit` in that state. A page may be empty and yet not be the last. */
static int print_sessions(const struct api *api, struct session_list *list, const char *state,
                          int64_t limit, struct error *err) {
    AUTO_FREE char *token = xstrdup("");
    do {
        AUTO_FREE char *per_page = xasprintf("%jd", (intmax_t)MIN(limit, LIST_PAGE_SIZE));
        json_auto_t *page = api_get_page(
            api, &token, err, "/v1/sessions?reverse=true&state=%s&per_page=%s&next_token=%s", state,
            per_page, token);
        if (!page)
            return -1;
        size_t at;
        json_t *session;
        json_array_foreach (page, at, session) {
            const char *id = json_text_at(session, "ID");
            if (!tree_get(&list->live_ids, id))
                print_session(list, session);
            if (text_equal(state, "live"))
                tree_put(&list->live_ids, id, list);
        }
        limit -= (int64_t)json_array_size(page);
    } while (*token && limit > 0);
    list->has_more = *token;
    return 0;
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"ID", "ID", CELL_ID},
        {"State", "State", CELL_PLAIN},
        {"Started", "StartTime", CELL_TIME},
        {"Who", "Who", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"Alloc", "AllocID", CELL_ID},
        {"Task", "Task", CELL_PLAIN},
        {"Exit", "ExitCode", CELL_PLAIN},
        {"Command", "CommandLine", CELL_PLAIN},
        {0},
    };
    bool is_json = flag_bool(invocation, "json", false);
    int64_t limit = is_json ? 0 : DEFAULT_LIMIT;
    if (flag_int(invocation, "limit", 0, INT32_MAX, &limit, err) < 0)
        return -1;
    const char *state = flag_string(invocation, "state", "");
    CLEANUP(session_list_deinit)
    struct session_list sessions = {.printer = {invocation, .columns = columns}};
    /* No live session is left out for being old. */
    if ((!*state && print_sessions(api, &sessions, "live", INT64_MAX, err) < 0) ||
        print_sessions(api, &sessions, state, limit ? limit : INT64_MAX, err) < 0)
        return -1;
    list_printer_finish(&sessions.printer, "No sessions that this token may see");
    if (sessions.has_more && !is_json)
        print_line("(There may be older ones: -limit 0 lists all.)");
    return 0;
}

const struct command session_list_command = {
    .name = "session list",
    .summary = "List sessions: live ones first, and the newest first.",
    .details = "A token sees its own, and all of a namespace in which it holds a session-*\n"
               "capability. -namespace '*' lists every namespace.\n",
    .flags =
        (const struct flag[]){
            {"state", FLAG_STRING, "STATE",
             "Only those that are live, running, reconnecting, detached, ended or lost."},
            {"limit", FLAG_STRING, "N",
             "Only the newest N, or 0 for all (default 50; all with -json)."},
            JSON_FLAG,
            VERBOSE_FLAG,
            {0},
        },
    .lists = true,
    .call = list,
};
