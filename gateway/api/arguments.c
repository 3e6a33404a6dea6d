#include "gateway/api/arguments.h"

#include <strings.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/record.h"
#include "base/text.h"
#include "http/url.h"

#define MAX_PARSED_BYTES (16 * MIB)

enum kind {
    TEXT,
    BOOLEAN,
    NUMBER,
    DURATION,
    JSON
};

static const struct parameter {
    const char *name, *argument;
    enum kind kind;
    const char *complaint; /* where Nomad has a text of its own */
} parameters[] = {
    {"region", "Region", TEXT, NULL},
    {"namespace", "Namespace", TEXT, NULL},
    {"prefix", "Prefix", TEXT, NULL},
    {"index", "MinQueryIndex", NUMBER, "Invalid index"},
    {"wait", "MaxQueryTime", DURATION, "Invalid wait time"},
    {"per_page", "PerPage", NUMBER, NULL},
    {"next_token", "NextToken", TEXT, NULL},
    {"reverse", "Reverse", BOOLEAN, NULL},
    {"filter", "Filter", TEXT, NULL},
    {"all", "All", BOOLEAN, NULL},
    {"purge", "Purge", BOOLEAN, NULL},
    {"node_id", "NodeID", TEXT, NULL},
    {"node_pool", "NodePool", TEXT, NULL},
    {"node", "NodeID", TEXT, NULL},
    {"plugin_id", "PluginID", TEXT, NULL},
    {"snapshot_id", "SnapshotID", TEXT, NULL},
    {"force", "Force", BOOLEAN, NULL},
    {"type", "VolumeType", TEXT, NULL},
    {"task", "Task", TEXT, NULL},
    {"cursor", "Cursor", TEXT, NULL},
    {"state", "State", TEXT, NULL},
    {"format", "Format", TEXT, NULL},
    {"type", "LogType", TEXT, NULL},
    {"origin", "Origin", TEXT, NULL},
    {"offset", "Offset", NUMBER, NULL},
    {"follow", "Follow", BOOLEAN, NULL},
    {"until_dead", "UntilDead", BOOLEAN, NULL},
    {"plain", "PlainText", BOOLEAN, NULL},
    {"command", "Cmd", JSON, NULL},
    {"tty", "Tty", BOOLEAN, NULL},
    {"ws_handshake", "Handshake", BOOLEAN, NULL},
};

/* NULL if the text is not of that kind. */
static json_t *read_value(enum kind kind, const char *text) {
    bool flag;
    int64_t number;
    struct error ignored;
    switch (kind) {
    case BOOLEAN:
        return text_to_bool(text, &flag) ? json_boolean(flag) : NULL;
    case NUMBER:
        return text_to_int(text, 0, INT64_MAX, &number) ? json_integer(number) : NULL;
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
    static const char *const expected[] = {"UTF-8 text", "true or false", "a whole number",
                                           "a duration", "JSON without NUL bytes"};
    CLEANUP(string_map_clear) struct string_map given = {0};
    if (url_parse_query(query, &given, err) < 0)
        return -1;
    for (const struct parameter *row = parameters; row < parameters + ARRAY_SIZE(parameters);
         row++) {
        const char *text = string_map_get(&given, row->name);
        if (!text || !*text ||
            json_object_set_new(args, row->argument, read_value(row->kind, text)) == 0)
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
