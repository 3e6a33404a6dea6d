/* `session list`, `session status` and `session kill`. */

#include "base/buf.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "base/tree.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/core/standing.h"
#include "cli/session/filters.h"

#define BARE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

static bool session_json_is_live(const json_t *session) {
    const char *state = json_text_at(session, "State");
    return !text_equal(state, "ended") && !text_equal(state, "lost");
}

/* Nomad cannot end an exec, so without a shim nothing ensures that the command ends. */
static bool lacks_shim(const json_t *session) {
    return json_bool_at(session, "InNomad") && !json_bool_at(session, "Shim");
}

static void add_argument(struct buf *line, const char *argument) {
    if (*argument && !argument[strspn(argument, BARE_CHARACTERS)]) {
        buf_printf(line, "%s", argument);
        return;
    }
    buf_printf(line, "'");
    for (const char *quote; (quote = strchr(argument, '\'')); argument = quote + 1)
        buf_printf(line, "%.*s'\\''", (int)(quote - argument), argument);
    buf_printf(line, "%s'", argument);
}

static char *shorten(const char *whole, size_t max_bytes) {
    if (strlen(whole) <= max_bytes)
        return xstrdup(whole);
    AUTO_FREE char *start = text_cut(whole, max_bytes);
    return xasprintf("%s...", start);
}

static char *command_line(const json_t *command, size_t max_bytes) {
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < json_array_size(command); i++) {
        const char *argument = json_string_value(json_array_get(command, i));
        buf_printf(&line, "%s", i ? " " : "");
        add_argument(&line, argument ? argument : "");
    }
    return shorten(json_array_size(command) ? buf_text(&line) : "(shell)", max_bytes);
}

/* Adds "Who", "StateLine", and "CommandLine": the command, quoted so that its arguments can be told
 * apart, and cut after `max_bytes`. */
static void session_describe(json_t *session, size_t max_bytes) {
    AUTO_FREE char *line = command_line(json_object_get(session, "Command"), max_bytes);
    const char *kind = json_bool_at(session, "Toolbox") ? "toolbox" : json_text_at(session, "Kind");
    AUTO_FREE char *labelled = xasprintf("(%s) %s", kind, line);
    json_set_text(session, "CommandLine", *kind && !text_equal(kind, "command") ? labelled : line);
    name_owner(session);
    AUTO_FREE char *state = xasprintf(
        "%s%s%s", json_text_at(session, "State"),
        json_bool_at(session, "KillPending") ? ", kill pending" : "",
        lacks_shim(session)                                                   ? ", no shim"
        : session_json_is_live(session) && json_bool_at(session, "Companion") ? ", companion"
                                                                              : "");
    json_set_text(session, "StateLine", state);
}

#define SHORT_CAUSE_BYTES 40
#define SHORT_COMMAND_BYTES 60
#define DEFAULT_LIMIT 50

struct session_list {
    struct list_printer printer;
    struct tree live_ids; /* the live sessions, which were printed first */
    struct session_filters filters;
    bool has_more;
};

static void session_list_deinit(struct session_list *list) {
    list_printer_deinit(&list->printer);
    tree_clear(&list->live_ids, NULL);
}

/* Few sessions have a request, so it gets no column of its own. */
static void name_request(json_t *session, bool is_verbose) {
    const char *id = json_text_at(session, "AccessRequestID");
    AUTO_FREE char *who = xasprintf("%s (request %.*s)", json_text_at(session, "Who"),
                                    is_verbose ? (int)strlen(id) : SHORT_ID_LENGTH, id);
    if (*id)
        json_set_text(session, "Who", who);
}

static void name_cause(json_t *session, bool is_verbose) {
    AUTO_FREE char *cause =
        shorten(json_text_at(session, "Cause"), is_verbose ? SIZE_MAX : SHORT_CAUSE_BYTES);
    AUTO_FREE char *state = xasprintf("%s (%s)", json_text_at(session, "StateLine"), cause);
    if (*cause)
        json_set_text(session, "StateLine", state);
}

static void print_session(struct session_list *list, json_t *session) {
    const struct invocation *invocation = list->printer.invocation;
    bool is_verbose = flag_bool(invocation, "verbose", false);
    if (!flag_bool(invocation, "json", false)) {
        session_describe(session, is_verbose ? SIZE_MAX : SHORT_COMMAND_BYTES);
        name_request(session, is_verbose);
        name_cause(session, is_verbose);
    }
    list_printer_add(&list->printer, session);
}

/* Prints the newest `limit` sessions in `state`. A page may be empty and yet not be the last. */
static int print_sessions(const struct api *api, struct session_list *list, const char *state,
                          int64_t limit, struct error *err) {
    AUTO_FREE char *token = xstrdup("");
    do {
        AUTO_FREE char *per_page = xasprintf("%jd", (intmax_t)MIN(limit, LIST_PAGE_SIZE));
        json_auto_t *page = api_get_page(
            api, &token, err,
            "/v1/sessions?reverse=true&state=%s&per_page=%s&next_token=%s&" SESSION_FILTER_QUERY,
            state, per_page, token, SESSION_FILTER_VALUES(&list->filters));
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
        {"State", "StateLine", CELL_PLAIN},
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
    if (session_filters_read(&sessions.filters, invocation, err) < 0)
        return -1;
    /* No live session is left out for being old. */
    if ((!*state && print_sessions(api, &sessions, "live", INT64_MAX, err) < 0) ||
        print_sessions(api, &sessions, state, limit ? limit : INT64_MAX, err) < 0)
        return -1;
    list_printer_finish(&sessions.printer, "No sessions that this token may see");
    if (sessions.has_more && !is_json)
        print_line("(There may be older ones: -limit 0 lists all.)");
    /* A faulty policy hides others' sessions, and nothing else would say so. */
    json_decref(standing_read(api));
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
            SESSION_FILTER_FLAGS,
            {"limit", FLAG_STRING, "N",
             "Only the newest N, or 0 for all (default 50; all with -json)."},
            JSON_FLAG,
            VERBOSE_FLAG,
            {0},
        },
    .lists = true,
    .call = list,
};

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"State", "StateLine", CELL_PLAIN},
        {"Command", "CommandLine", CELL_PLAIN},
        {"Action", "Action", CELL_PLAIN},
        {"Reason", "Reason", CELL_PLAIN},
        {"Who", "Who", CELL_PLAIN},
        {"Person", "Person", CELL_PLAIN},
        {"Access Request", "AccessRequestID", CELL_PLAIN},
        {"Accessor ID", "AccessorID", CELL_PLAIN},
        {"Source", "Source", CELL_PLAIN},
        {"Region", "Region", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"Alloc", "AllocID", CELL_PLAIN},
        {"Task", "Task", CELL_PLAIN},
        {"Node", "NodeName", CELL_PLAIN},
        {"Terminal", "Tty", CELL_PLAIN},
        {"Caveat", "Caveat", CELL_PLAIN},
        {"Attached", "Attached", CELL_PLAIN},
        {"Started", "StartTime", CELL_TIME},
        {"Ended", "EndTime", CELL_TIME},
        {"Bytes In", "BytesIn", CELL_PLAIN},
        {"Bytes Out", "BytesOut", CELL_PLAIN},
        {"Exit Code", "ExitCode", CELL_PLAIN},
        {"Ending", "Ending", CELL_PLAIN},
        {"Cause", "Cause", CELL_PLAIN},
        {"Kill", "KillCause", CELL_PLAIN},
        {"Recorded", "Recorded", CELL_PLAIN},
        {"Recording Cut", "RecordingCuts", CELL_PLAIN},
        {"Recording Error", "RecordingError", CELL_PLAIN},
        {0},
    };
    if (!*invocation->args.items[0])
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_t *session = api_get(api, err, "/v1/session/%s", invocation->args.items[0]);
    if (session && !flag_bool(invocation, "json", false))
        session_describe(session, SIZE_MAX);
    return show_object(invocation, fields, session);
}

const struct command session_status_command = {
    .name = "session status",
    .arguments = "SESSION-PREFIX",
    .summary = "Show a session.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = status,
};

#define END_WAIT_NS (4 * SECOND_NS)
#define MAY_RUN_ON "its command may run on, because it has no shim and Nomad cannot end an exec"

/* The kill is already stored, so if this wait fails, the kill is reported as pending. */
static void await_end(const struct api *api, json_t **session) {
    uint64_t deadline_ns = uv_hrtime() + END_WAIT_NS;
    int64_t index = 0;
    struct error ignored;
    while (session_json_is_live(*session) && uv_hrtime() < deadline_ns) {
        json_t *newer =
            api_await(api, &index, &ignored, "/v1/session/%s", json_text_at(*session, "ID"));
        if (!newer)
            return;
        json_decref(*session);
        *session = newer;
    }
}

static const char *outcome_of(const json_t *session, bool had_ended) {
    bool is_in_nomad = json_bool_at(session, "InNomad");
    if (had_ended)
        return "had already ended";
    if (json_bool_at(session, "StoreFull"))
        return "killed, which its record will show once etcd has room";
    if (text_equal(json_text_at(session, "State"), "ended"))
        return lacks_shim(session) ? "was hung up" : "killed";
    if (!session_json_is_live(session))
        return is_in_nomad ? "is lost: no gateway can reach its command"
                           : "is lost: the kill is pending, in case its node returns with it";
    return is_in_nomad
               ? "has not ended yet: the kill is pending, and holds until a gateway has reached it"
               : "has not ended yet: the kill is pending, and holds until its node has acted on it";
}

static bool may_run_on(const json_t *session) {
    return lacks_shim(session) && !json_is_integer(json_object_get(session, "ExitCode")) &&
           !text_equal(json_text_at(session, "Ending"), "task");
}

static int kill_session(const struct api *api, const struct invocation *invocation,
                        struct error *err) {
    if (!*invocation->args.items[0])
        return error_set(err, ERR_INVALID, "the session's ID is empty");
    json_auto_t *session = api_delete(api, err, "/v1/session/%s", invocation->args.items[0]);
    if (!session)
        return -1;
    bool had_ended = text_equal(json_text_at(session, "State"), "ended");
    if (!json_bool_at(session, "StoreFull")) /* where the record does not change */
        await_end(api, &session);
    bool is_json = flag_bool(invocation, "json", false);
    if (is_json)
        print_json(session);
    else
        print_line("Session \"%s\" %s%s", json_text_at(session, "ID"),
                   outcome_of(session, had_ended), may_run_on(session) ? "; " MAY_RUN_ON : "");
    if (is_json && may_run_on(session))
        print_problem("warning: " MAY_RUN_ON);
    return 0;
}

const struct command session_kill_command = {
    .name = "session kill",
    .arguments = "SESSION-PREFIX",
    .summary = "End a session, and tell its callers who did.",
    .details = "Another's session takes session-kill. It waits a few seconds for the end. If the\n"
               "node or the shim cannot be reached, the kill is pending until it can. In a Nomad\n"
               "task with no shim, the command is only hung up, and may run on.\n",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = kill_session,
};
