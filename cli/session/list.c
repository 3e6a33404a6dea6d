#include "base/record.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/request.h"
#include "cli/session/describe.h"

#define SHORT_COMMAND_BYTES 60
#define DEFAULT_LIMIT 50

/* Both come newest first. No live session is left out for being old. */
static json_t *live_then_recent(json_t *live, const json_t *recent) {
    json_auto_t *seen = json_object();
    size_t at;
    json_t *session;
    json_array_foreach (live, at, session)
        json_object_set_new(seen, json_text_at(session, "ID"), json_true());
    json_array_foreach (recent, at, session)
        if (!json_object_get(seen, json_text_at(session, "ID")))
            json_array_append(live, session);
    return live;
}

static json_t *fetch_sessions(const struct api *api, const char *state, int64_t limit,
                              bool *may_be_more, struct error *err) {
    AUTO_FREE char *per_page = xasprintf("%jd", (intmax_t)limit);
    json_auto_t *recent =
        api_get(api, err, "/v1/sessions?reverse=true&state=%s&per_page=%s", state, per_page);
    *may_be_more = limit && json_array_size(recent) == (size_t)limit;
    if (!recent || *state)
        return TAKE(recent);
    json_t *live = api_get(api, err, "/v1/sessions?reverse=true&state=live");
    return live ? live_then_recent(live, recent) : NULL;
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
    bool is_json = flag_bool(invocation, "json", false), may_be_more;
    int64_t limit = is_json ? 0 : DEFAULT_LIMIT;
    if (flag_int(invocation, "limit", 0, INT32_MAX, &limit, err) < 0)
        return -1;
    json_t *sessions =
        fetch_sessions(api, flag_string(invocation, "state", ""), limit, &may_be_more, err);
    size_t max_bytes = flag_bool(invocation, "verbose", false) ? SIZE_MAX : SHORT_COMMAND_BYTES;
    for (size_t i = 0; !is_json && i < json_array_size(sessions); i++)
        session_describe(json_array_get(sessions, i), max_bytes);
    if (show_list(invocation, columns, sessions, "No sessions that this token may see") < 0)
        return -1;
    if (may_be_more && !is_json)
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
