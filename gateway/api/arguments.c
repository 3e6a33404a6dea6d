#include "gateway/api/arguments.h"

#include <strings.h>

#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "http/url.h"

#define MAX_PARSED_BYTES (16 * MIB)

enum kind {
    TEXT,
    BOOLEAN,
    SWITCH, /* a boolean that is true without a value */
    NUMBER,
    INTEGER, /* a number that may be negative */
    DURATION,
    JSON
};

static const struct parameter {
    const char *name, *argument;
    enum kind kind;
    const char *complaint; /* where Nomad has a text of its own */
    const char *parent;    /* the object that holds the argument, if any */
} parameters[] = {
    {"region", "Region", .kind = TEXT},
    {"namespace", "Namespace", .kind = TEXT},
    {"prefix", "Prefix", .kind = TEXT},
    {"index", "MinQueryIndex", NUMBER, .complaint = "Invalid index"},
    {"wait", "MaxQueryTime", DURATION, .complaint = "Invalid wait time"},
    {"per_page", "PerPage", .kind = NUMBER},
    {"next_token", "NextToken", .kind = TEXT},
    {"reverse", "Reverse", .kind = BOOLEAN},
    {"filter", "Filter", .kind = TEXT},
    {"stale", "AllowStale", .kind = SWITCH},
    {"job", "FilterJobID", .kind = TEXT},
    {"status", "FilterEvalStatus", .kind = TEXT},
    {"related", "IncludeRelated", .kind = BOOLEAN},
    {"resources", "Resources", BOOLEAN, .parent = "Fields"},
    {"task_states", "TaskStates", BOOLEAN, .parent = "Fields"},
    {"os", "OS", BOOLEAN, .parent = "Fields"},
    {"meta", "Meta", BOOLEAN, .parent = "Fields"},
    {"global", "GlobalOnly", .kind = BOOLEAN},
    {"all", "All", .kind = BOOLEAN},
    {"diffs", "Diffs", .kind = BOOLEAN},
    {"purge", "Purge", .kind = BOOLEAN},
    {"node_id", "NodeID", .kind = TEXT},
    {"node_pool", "NodePool", .kind = TEXT},
    {"node", "NodeID", .kind = TEXT},
    {"plugin_id", "PluginID", .kind = TEXT},
    {"snapshot_id", "SnapshotID", .kind = TEXT},
    {"force", "Force", .kind = BOOLEAN},
    {"type", "VolumeType", .kind = TEXT},
    {"task", "Task", .kind = TEXT},
    {"cursor", "Cursor", .kind = TEXT},
    {"state", "State", .kind = TEXT},
    {"text", "Text", .kind = TEXT},
    {"since", "Since", .kind = TEXT},
    {"until", "Until", .kind = TEXT},
    {"who", "Who", .kind = TEXT},
    {"per_session", "PerSession", .kind = NUMBER},
    {"format", "Format", .kind = TEXT},
    {"type", "LogType", .kind = TEXT},
    {"origin", "Origin", .kind = TEXT},
    {"offset", "Offset", .kind = NUMBER},
    {"path", "Path", .kind = TEXT},
    {"limit", "Limit", .kind = INTEGER},
    {"follow", "Follow", .kind = BOOLEAN},
    {"until_dead", "UntilDead", .kind = BOOLEAN},
    {"plain", "PlainText", .kind = BOOLEAN},
    {"command", "Cmd", .kind = JSON},
    {"action", "Action", .kind = TEXT},
    {"allocID", "AllocID", .kind = TEXT},
    {"group", "Group", .kind = TEXT},
    {"tty", "Tty", .kind = BOOLEAN},
    {"allow_restart", "AllowRestart", .kind = BOOLEAN},
    {"ws_handshake", "Handshake", .kind = BOOLEAN},
};

/* NULL if the text is not of that kind. */
static json_t *read_value(enum kind kind, const char *text) {
    bool flag;
    int64_t number;
    struct error ignored;
    switch (kind) {
    case SWITCH:
    case BOOLEAN:
        return text_to_bool(*text ? text : "true", &flag) ? json_boolean(flag) : NULL;
    case NUMBER:
        return text_to_int(text, 0, INT64_MAX, &number) ? json_integer(number) : NULL;
    case INTEGER:
        return text_to_int(text, INT64_MIN, INT64_MAX, &number) ? json_integer(number) : NULL;
    case DURATION:
        return duration_parse(text, &number, &ignored) == 0 ? json_integer(number) : NULL;
    case JSON:
        return json_parsed_size(span_of_text(text)) > MAX_PARSED_BYTES ? NULL
                                                                       : json_loads(text, 0, NULL);
    default:
        return json_string(text);
    }
}

static int add_query(json_t *args, const char *query, struct error *err) {
    static const char *const expected[] = {
        "UTF-8 text", "true or false", "true or false",         "a whole number",
        "an integer", "a duration",    "JSON without NUL bytes"};
    CLEANUP(string_map_clear) struct string_map given = {0};
    if (url_parse_query(query, &given, err) < 0)
        return -1;
    for (const struct parameter *row = parameters; row < parameters + ARRAY_SIZE(parameters);
         row++) {
        const char *text = string_map_get(&given, row->name);
        if (!text || (!*text && row->kind != SWITCH))
            continue;
        if (row->parent && !json_object_get(args, row->parent))
            json_object_set_new(args, row->parent, json_object());
        json_t *holder = row->parent ? json_object_get(args, row->parent) : args;
        if (json_object_set_new(holder, row->argument, read_value(row->kind, text)) == 0)
            continue;
        if (row->complaint)
            return error_set(err, ERR_INVALID, "%s", row->complaint);
        return error_set(err, ERR_INVALID, "%s must be %s", row->name, expected[row->kind]);
    }
    return 0;
}

const char *token_of(const struct http_request *request) {
    const char *token = http_header(request->headers, "x-nomad-token");
    const char *authorization = http_header(request->headers, "authorization");
    if (*token || strncasecmp(authorization, "Bearer ", strlen("Bearer ")) != 0)
        return token;
    token = authorization + strlen("Bearer ");
    return token + strspn(token, " ");
}

/* "key=value,key=value" */
static void add_secrets(json_t *args, const char *header) {
    AUTO_FREE char *copy = xstrdup(header);
    json_auto_t *secrets = json_object();
    for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        if (value)
            json_set_text(secrets, key, value);
    }
    if (json_object_size(secrets))
        json_object_set(args, "Secrets", secrets);
}

json_t *arguments_from_http(const struct http_request *request, struct error *err) {
    json_auto_t *args = json_object();
    if (add_query(args, request->query, err) < 0)
        return NULL;
    add_secrets(args, http_header(request->headers, "x-nomad-csi-secrets"));
    json_set_text(args, "AuthToken", token_of(request));
    return TAKE(args);
}
