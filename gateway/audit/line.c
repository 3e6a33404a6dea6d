#include "gateway/audit/line.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"

/* A refusal line quotes text that an unauthorised caller chose, so its limits are tighter. */
#define MAX_REFUSED_TEXT_BYTES 256
#define MAX_REFUSED_COMMAND_BYTES KIB
/* JSON's escapes can make a command six times as long. */
#define MAX_COMMAND_TEXT_BYTES (4 * KIB)

struct line {
    json_t *fields;
    size_t text_limit, command_limit;
    bool is_cut;
};

static struct actor actor_of(const struct audit_event *event) {
    const struct session_info *info = event->session;
    return event->actor
               ? *event->actor
               : (struct actor){info->accessor_id, info->token_name, info->source, info->reason, "",
                                info->person,      info->person_name};
}

bool audit_is_refusal(const struct audit_event *event) {
    return text_equal(event->name, "refusal");
}

static json_t *readable(struct line *line, const char *text, size_t limit) {
    size_t len = strlen(text), size = MIN(len, limit) + 1;
    AUTO_FREE char *copy = xmalloc(size);
    text_copy(copy, size, text);
    line->is_cut |= len > limit;
    return json_string(copy);
}

static void add_text(struct line *line, const char *key, const char *text) {
    json_object_set_new(line->fields, key, readable(line, text ? text : "", line->text_limit));
}

static bool is_utf8(const char *text) {
    json_auto_t *string = json_string(text);
    return string;
}

static json_t *in_base64(const char *text, size_t limit) {
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, span_of(text, strnlen(text, limit)));
    return json_string(buf_text(&encoded));
}

void audit_add_bytes(json_t *fields, const char *key, struct span bytes) {
    AUTO_FREE char *text = xstrndup((const char *)bytes.data, bytes.len);
    json_object_set_new(fields, key, readable(&(struct line){0}, text, bytes.len));
    if (is_utf8(text))
        return;
    AUTO_FREE char *exact_key = xasprintf("%sBase64", key);
    json_object_set_new(fields, exact_key, in_base64(text, bytes.len));
}

static void add_command(struct line *line, const struct strings *command) {
    json_auto_t *texts = json_array(), *exact = json_array();
    bool needs_exact = false;
    size_t room = line->command_limit;
    VEC_EACH (char, argument, command) {
        if (!room) {
            line->is_cut = true;
            break;
        }
        json_array_append_new(texts, readable(line, argument, room));
        json_array_append_new(exact, in_base64(argument, room));
        needs_exact |= !is_utf8(argument);
        room -= MIN(room, strlen(argument) + 1);
    }
    json_object_set(line->fields, "Command", texts);
    if (needs_exact)
        json_object_set(line->fields, "CommandBase64", exact);
}

/* Only the start line has all of a long command, as base64 of its arguments, each ended by NUL. */
static void add_whole_command(struct line *line, const struct strings *command) {
    AUTO_BUF struct buf bytes = {0}, encoded = {0};
    VEC_EACH (char, argument, command)
        buf_append(&bytes, span_of(argument, strlen(argument) + 1));
    if (bytes.len <= line->command_limit)
        return;
    base64_encode(&encoded, buf_span(&bytes));
    json_set_text(line->fields, "WholeCommand", buf_text(&encoded));
}

static void add_target(struct line *line, const struct session_info *info) {
    add_text(line, "Region", info->region);
    add_text(line, "Namespace", info->namespace);
    add_text(line, "JobID", info->job_id);
    add_text(line, "AllocID", info->alloc_id);
    add_text(line, "Task", info->task);
    add_text(line, "NodeID", info->node_id);
    add_text(line, "NodeName", info->node_name);
}

static void add_outcome(json_t *fields, const struct session_info *info) {
    json_set_text(fields, "State", session_state_name(info->state));
    json_set_text(fields, "Ending", session_ending_name(session_ending_of(info)));
    json_object_set_new(fields, "BytesIn", json_integer(info->bytes_in));
    json_object_set_new(fields, "BytesOut", json_integer(info->bytes_out));
    json_object_set_new(fields, "ExitCode",
                        info->exit_code == NO_EXIT_CODE ? json_null()
                                                        : json_integer(info->exit_code));
}

static json_t *first_fields(const char *server, const char *name) {
    AUTO_FREE char *now = time_format(clock_now_ns());
    return json_pack("{ss ss ss}", "Time", now, "Event", name, "Server", server);
}

/* In ASCII, so that no character can pass for a line break or steer a reader's terminal. */
static void append(struct buf *out, const json_t *fields) {
    AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT | JSON_ENSURE_ASCII);
    buf_printf(out, "%s\n", text);
}

void audit_line_of_event(struct buf *out, const char *server, const struct audit_event *event) {
    const struct session_info *info = event->session;
    struct actor actor = actor_of(event);
    json_auto_t *fields = first_fields(server, event->name);
    bool is_refusal = audit_is_refusal(event), is_end = text_equal(event->name, "end");
    struct line line = {.fields = fields,
                        .text_limit = is_refusal ? MAX_REFUSED_TEXT_BYTES : MAX_REASON_BYTES,
                        .command_limit =
                            is_refusal ? MAX_REFUSED_COMMAND_BYTES : MAX_COMMAND_TEXT_BYTES};
    add_text(&line, "SessionID", info->id);
    add_text(&line, "AccessorID", actor.accessor_id);
    add_text(&line, "TokenName", actor.token_name);
    if (*actor.person) {
        add_text(&line, "Person", actor.person);
        add_text(&line, "PersonName", actor.person_name);
    }
    add_text(&line, "Source", actor.source);
    add_text(&line, "Reason", actor.reason);
    add_target(&line, info);
    add_text(&line, "Kind", exec_kind_names[info->kind]);
    add_command(&line, &info->command);
    if (text_equal(event->name, "start"))
        add_whole_command(&line, &info->command);
    if (!event->actor && *info->peer)
        add_text(&line, "Peer", info->peer);
    json_object_set_new(fields, "Tty", json_boolean(info->tty));
    if (*info->access_request_id)
        add_text(&line, "AccessRequestID", info->access_request_id);
    if (*info->action)
        add_text(&line, "Action", info->action);
    if (info->has_toolbox)
        json_object_set_new(fields, "Toolbox", json_true());
    if (*info->user)
        add_text(&line, "User", info->user);
    if (event->mode)
        add_text(&line, "Mode", event->mode);
    if (event->cause || is_end)
        add_text(&line, "Cause", event->cause ? event->cause : info->cause);
    if (event->more)
        json_object_update(fields, event->more);
    if (is_end)
        add_outcome(fields, info);
    if (info->is_unverified)
        json_object_set_new(fields, "Unverified", json_true());
    if (line.is_cut)
        json_object_set_new(fields, "Cut", json_true());
    append(out, fields);
}

void audit_line_of_call(struct buf *out, const char *server, const struct audit_call_line *call) {
    json_auto_t *fields = first_fields(server, call->name);
    bool is_doubtful = call->is_expendable || call->account->is_stranger;
    struct line line = {fields,
                        .text_limit = is_doubtful ? MAX_REFUSED_TEXT_BYTES : MAX_REASON_BYTES};
    const char *key;
    json_t *value;
    json_object_foreach (call->fields, key, value)
        if (json_is_string(value))
            add_text(&line, key, json_string_value(value));
        else
            json_object_set(fields, key, value);
    if (line.is_cut)
        json_object_set_new(fields, "Cut", json_true());
    append(out, fields);
}

void audit_line_of_dropped(struct buf *out, const char *server, size_t count) {
    json_auto_t *fields = first_fields(server, "dropped");
    json_object_set_new(fields, "Count", json_integer((json_int_t)count));
    append(out, fields);
}
