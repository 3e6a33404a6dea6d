#include "gateway/audit/object.h"

#include <strings.h>

#include "base/text.h"
#include "http/server.h"
#include "http/url.h"

/* A secret that is given for an accessor ID by mistake looks the same, so only this much is kept.
 */
#define SHORT_ID_LEN 8
#define UUID_LEN 36
#define MAX_BODY_DEPTH 32
#define MAX_VERBATIM_FILE_BYTES 100

/* Where the arguments of a row, or a passed body, hold a field. The first that is there counts. */
static const struct whereabouts {
    const char *field, *key, *inner_key;
} whereabouts[] = {
    {"Namespace", "Job", "Namespace"},
    {"Namespace", "Volume", "Namespace"},
    {"Namespace", "Volumes", "Namespace"},
    {"JobID", "Job", "ID"},
    {"JobID", .key = "FilterJobID"},
    {"Task", .key = "Task"},
    {"Task", .key = "TaskName"},
    {"NodeID", .key = "NodeID"},
    {"Signal", .key = "Signal"},
    {"LogType", .key = "LogType"},
    {"File", .key = "Path"},
    {"Name", .key = "Name"},
    {"Name", "Token", "Name"},
    {"Name", "Definition", "Name"},
    {"Name", "Volume", "Name"},
    {"RoleID", .key = "RoleID"},
    {"BindingRuleID", .key = "BindingRuleID"},
    {"AuthMethod", "BindingRule", "AuthMethod"},
    {"AuthMethod", .key = "AuthMethodName"},
    {"VolumeID", .key = "VolumeID"},
    {"VolumeID", "Volume", "ID"},
    {"VolumeID", "Volumes", "ID"},
    {"VolumeID", "Snapshots", "SourceVolumeID"},
    {"SnapshotID", .key = "SnapshotID"},
    {"AccessRequestID", .key = "AccessRequestID"},
    {"TargetAccessorID", .key = "AccessorID"},
    {"TargetAccessorID", "Token", "AccessorID"},
};

/* Of keys that differ only in case, a record takes the exact one or the first, and Nomad the last.
 */
static json_t *member(const struct call *call, const json_t *object, const char *wanted) {
    json_t *found = call->passed ? NULL : json_object_get(object, wanted), *value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value)
        if ((call->passed || !found) && strcasecmp(key, wanted) == 0)
            found = value;
    return found;
}

/* Or else padding, such as "./././", could push the name past where a line cuts its texts. */
static void add_file(json_t *fields, const char *path) {
    AUTO_FREE char *escaped = url_escape_path(path);
    AUTO_FREE char *rooted = xasprintf("/%s", escaped);
    AUTO_FREE char *clean = url_clean_path(rooted);
    json_set_text(fields, "File", clean + (*path != '/' && clean[1]));
}

static void add(json_t *fields, const char *field, const char *text) {
    if (!text || !*text || json_object_get(fields, field))
        return;
    if (text_equal(field, "File") && strlen(text) > MAX_VERBATIM_FILE_BYTES) {
        add_file(fields, text);
        return;
    }
    AUTO_FREE char *kept =
        xstrndup(text, text_equal(field, "TargetAccessorID") ? SHORT_ID_LEN : strlen(text));
    json_set_text(fields, field, kept);
}

/* Only keys that the call is known to read may be asked for: any other could be a decoy. */
static void add_argument(json_t *fields, const struct call *call, const json_t *args,
                         const char *key) {
    const json_t *value = member(call, args, key);
    const json_t *holder = json_is_array(value) ? json_array_get(value, 0) : value;
    for (const struct whereabouts *each = whereabouts; each < whereabouts + ARRAY_SIZE(whereabouts);
         each++)
        if (text_equal(each->key, key))
            add(fields, each->field,
                json_string_value(each->inner_key ? member(call, holder, each->inner_key) : value));
}

static void add_place(json_t *fields, const struct target *place) {
    add(fields, "Namespace", place->namespace);
    add(fields, "JobID", place->job_id);
    add(fields, "AllocID", place->alloc_id);
    add(fields, "Task", place->task);
    add(fields, "NodeID", place->node_id);
}

static void add_row_object(json_t *fields, const struct call *call) {
    const struct endpoint *row = call->endpoint;
    const struct call_options *options = call->options;
    struct view *view = call->server->view;
    const struct alloc *alloc =
        row->finds == FINDS_ALLOC ? view_alloc(view, options->alloc_id) : NULL;
    if (call->target)
        add_place(fields, call->target);
    else if (alloc)
        add_place(fields, &(struct target){alloc->namespace, alloc->job_id, alloc->id,
                                           .node_id = alloc->node_id});
    add(fields, "JobID", options->job_id);
    add(fields, "AllocID", options->alloc_id);
    add(fields, "NodeID", options->node_id);
    add(fields, "SessionID", options->session_id);
    for (size_t i = 0; row->request && i < row->request->field_count; i++)
        add_argument(fields, call, call->args, row->request->fields[i].key);
}

/* Passed requests. */

static void add_segment(json_t *fields, const char *field, const char *rest) {
    AUTO_FREE char *id = rest && strcspn(rest, "/") == UUID_LEN ? xstrndup(rest, UUID_LEN) : NULL;
    add(fields, field, id);
}

/* A job's ID may hold slashes, so Nomad tells its routes by their ends. */
static void add_job(json_t *fields, const char *rest) {
    static const char *const ends[] = {"/dispatch", "/dispatch/payload", "/evaluate", "/revert",
                                       "/scale",    "/periodic/force",   "/stable"};
    size_t len = strlen(rest);
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        if (text_ends_with(rest, ends[i]))
            len = strlen(rest) - strlen(ends[i]);
    if (text_matches(rest, "*/versions/*/tag"))
        len = (size_t)(strstr(rest, "/versions/") - rest);
    AUTO_FREE char *id = xstrndup(rest, len);
    add(fields, "JobID", id);
}

static void add_passed_object(json_t *fields, const struct passed_request *passed) {
    const char *path = passed->path;
    const char *token = text_after(path, "/v1/acl/token/"), *job = text_after(path, "/v1/job/");
    const char *file_call = text_after(path, "/v1/client/fs/");
    bool names_token = token && strlen(token) >= UUID_LEN;
    AUTO_FREE char *shown =
        xstrndup(path, strlen(path) - (names_token ? strlen(token) - SHORT_ID_LEN : 0));
    add(fields, "Path", shown);
    add(fields, "TargetAccessorID", names_token ? token : NULL);
    if (job)
        add_job(fields, job);
    add_segment(fields, "AllocID", text_after(path, "/v1/allocation/"));
    add_segment(fields, "AllocID", text_after(path, "/v1/client/allocation/"));
    add_segment(fields, "NodeID", text_after(path, "/v1/node/"));
    add(fields, "NodeID", string_map_get(&passed->query, "node_id"));
    add(fields, "SnapshotID", string_map_get(&passed->query, "snapshot_id"));
    if (!file_call || !strchr(file_call, '/'))
        return;
    add_segment(fields, "AllocID", strchr(file_call, '/') + 1);
    add(fields, "File", string_map_get(&passed->query, "path"));
    add(fields, "Task", string_map_get(&passed->query, "task"));
    add(fields, "LogType", string_map_get(&passed->query, "type"));
}

void object_of_call(json_t *fields, const struct call *call) {
    if (call->passed)
        add_passed_object(fields, call->passed);
    else
        add_row_object(fields, call);
    add(fields, "Namespace",
        json_object_get(fields, "JobID") ? call->namespace : call->options->namespace);
}

/* JSON that is cut short is parsed up to its last comma, with its open brackets closed. */
static json_t *parse_start(struct span text, bool *is_whole) {
    char closers[MAX_BODY_DEPTH];
    size_t depth = 0, kept_len = 0;
    bool is_in_string = false;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (is_in_string) {
            i += byte == '\\';
            is_in_string = byte != '"';
        } else if (byte == '"') {
            is_in_string = true;
        } else if (byte == ',') {
            kept_len = i;
        } else if (byte == '{' || byte == '[') {
            if (depth == MAX_BODY_DEPTH)
                break;
            closers[depth++] = byte == '{' ? '}' : ']';
            kept_len = i + 1;
        } else if ((byte == '}' || byte == ']') && depth) {
            kept_len = i + 1;
            if (!--depth)
                break;
        }
    }
    *is_whole = !depth;
    AUTO_BUF struct buf whole = {0};
    buf_append(&whole, span_of(text.data, kept_len));
    while (depth)
        buf_append(&whole, span_of(&closers[--depth], 1));
    return json_loadb(buf_text(&whole), whole.len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
}

/* The keys that Nomad reads in the bodies of these routes. */
static const struct body_keys {
    const char *path, *keys[3];
} body_keys[] = {
    {"/v1/jobs", {"Job"}},
    {"/v1/job/*", {"Job"}},
    {"/v1/client/allocation/*", {"Task", "TaskName", "Signal"}},
    {"/v1/volume*", {"Volume", "Volumes", "Snapshots"}},
    {"/v1/acl/*", {"Name"}},
    {"/v1/namespace", {"Name"}},
    {"/v1/node/pools", {"Name"}},
    {"/v1/node/*/eligibility", {"NodeID"}},
    {"/v1/var/*", {NULL}},
};

/* In Nomad, a job's namespace is the query's first, and a volume's or a variable's the body's. */
static void settle_namespace(json_t *found, const struct call *call, const json_t *body) {
    const char *path = call->passed->path;
    const char *outer = json_string_value(member(call, body, "Namespace"));
    bool is_job = json_object_get(found, "JobID");
    if (is_job && *call->options->namespace)
        json_object_del(found, "Namespace");
    else if (outer && *outer && (is_job || text_after(path, "/v1/var/")))
        json_set_text(found, "Namespace", outer);
    add(found, "Namespace", is_job ? call->namespace : NULL);
}

void object_of_passed_body(json_t *fields, const struct call *call, struct span text) {
    const char *path = call->passed->path, *method = call->passed->http->method;
    const struct body_keys *row = body_keys, *end = body_keys + ARRAY_SIZE(body_keys);
    while (row < end && !text_matches(path, row->path))
        row++;
    if (row == end || !text.len ||
        (text_equal(method, "DELETE") && !text_after(path, "/v1/client/")))
        return;
    bool is_whole;
    json_auto_t *body = parse_start(text, &is_whole), *found = json_object();
    if (!body || !is_whole) /* what was not read may overrule what was */
        json_object_set_new(fields, "BodyUnread", json_true());
    for (size_t i = 0; i < ARRAY_SIZE(row->keys) && row->keys[i]; i++)
        add_argument(found, call, body, row->keys[i]);
    /* Of the routes of one job, only the one that registers it reads a job. */
    const char *job = text_after(path, "/v1/job/");
    if (job && !(text_equal(job, json_text_at(found, "JobID")) &&
                 text_equal(job, json_text_at(fields, "JobID")))) {
        json_object_clear(found);
        add(found, "JobID", json_text_at(fields, "JobID"));
    }
    settle_namespace(found, call, body);
    json_object_update(fields, found);
}

void object_of_result(json_t *fields, const json_t *result) {
    const char *accessor_id = json_text_at(result, "AccessorID");
    /* An access request names its asker's token, which is not acted on. */
    if (text_after(json_text_at(fields, "Method"), "AccessRequest."))
        json_set_text(fields, "AccessRequestID", json_text_at(result, "ID"));
    else if (*accessor_id)
        json_set_text(fields, "TargetAccessorID", accessor_id);
    if (json_object_get(result, "BindType"))
        add(fields, "BindingRuleID", json_text_at(result, "ID"));
    else if (json_object_get(result, "Policies"))
        add(fields, "RoleID", json_text_at(result, "ID"));
    if (json_object_get(fields, "AuthMethod")) { /* a login, whose caller had no token */
        add(fields, "Person", json_text_at(result, "Person"));
        add(fields, "PersonName", json_text_at(result, "PersonName"));
    }
    add(fields, "VolumeID", json_text_at(json_object_get(result, "Volume"), "ID"));
}
