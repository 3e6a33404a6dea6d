#include "base/clock.h"
#include "base/record.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/request.h"
#include "cli/session/describe.h"

#define SHORT_COMMAND_BYTES 60

struct entry {
    json_t *session;
    bool is_live;
    int64_t start_ns;
};

static int compare_entries(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    if (a->is_live != b->is_live)
        return a->is_live ? -1 : 1;
    return (a->start_ns < b->start_ns) - (a->start_ns > b->start_ns);
}

static json_t *sort_sessions(const json_t *sessions, struct error *err) {
    size_t count = json_array_size(sessions);
    AUTO_FREE struct entry *entries = xcalloc(count + 1, sizeof(*entries));
    for (size_t i = 0; i < count; i++) {
        json_t *session = json_array_get(sessions, i);
        entries[i] = (struct entry){.session = session, .is_live = session_json_is_live(session)};
        const char *start = json_text_at(session, "StartTime");
        if (*start && time_parse(start, &entries[i].start_ns, err) < 0)
            return NULL;
    }
    qsort(entries, count, sizeof(*entries), compare_entries);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, entries[i].session);
    return sorted;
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
    json_auto_t *found =
        api_get(api, err, "/v1/sessions?state=%s", flag_string(invocation, "state", ""));
    json_t *sessions = found ? sort_sessions(found, err) : NULL;
    size_t max_bytes = flag_bool(invocation, "verbose", false) ? SIZE_MAX : SHORT_COMMAND_BYTES;
    if (!flag_bool(invocation, "json", false))
        for (size_t i = 0; i < json_array_size(sessions); i++)
            session_describe(json_array_get(sessions, i), max_bytes);
    return show_list(invocation, columns, sessions, "No sessions that this token may see");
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
            JSON_FLAG,
            VERBOSE_FLAG,
            {0},
        },
    .call = list,
};
