#include "gateway/backend/nomad/http/rules.h"

#include <strings.h>

#include "base/clock.h"
#include "gateway/backend/nomad/backend_private.h"
#include "http/server.h"
#include "http/url.h"

#define LONGEST_WAIT_MS 300000 /* Nomad's, and its default */
#define NODE_ADDRESS_KEY "\"HTTPAddr\":"

static bool matches_any(const char *path, const char *const *patterns) {
    while (*patterns && !text_matches(path, *patterns))
        patterns++;
    return *patterns;
}

/* Nomad leaves some routes to whoever has a certificate, which the gateway must not lend. */
int passed_check(const struct call *call, struct error *err) {
    static const char *const public_paths[] = {"/v1/*", "/ui/*", "/.well-known/*", NULL};
    const struct http_request *request = call->passed->http;
    const char *path = call->passed->path;
    if (!matches_any(path, public_paths))
        return error_set(err, ERR_NOT_FOUND, "orch has no such route");
    if (strchr(request->query, ';')) /* Nomad would skip the parameter that the audit log shows */
        return error_set(err, ERR_INVALID, "a semicolon in the query must be written as %%3B");
    if (text_matches(path, "/v1/acl/bootstrap*"))
        return error_set(
            err, ERR_DENIED,
            "Permission denied: a gateway never passes acl/bootstrap; call Nomad itself");
    if (text_matches(path, "/v1/agent/join*") && !call->principal->is_management)
        return error_denied(err);
    if (http_header_has(request->headers, "upgrade", "websocket") ||
        text_equal(request->method, "CONNECT"))
        return error_set(
            err, ERR_DENIED,
            "Permission denied: a WebSocket that is no session does not pass a gateway");
    return 0;
}

static bool is_identified(const struct principal *principal) {
    return *principal->accessor_id || principal->is_management;
}

bool passed_may_hide_token(const struct call *call) {
    return !is_identified(call->principal);
}

/* Go matches keys in any case, and folds some letters from outside ASCII too. */
static bool may_name_token(const char *key) {
    for (const char *c = key; *c; c++)
        if ((unsigned char)*c > 127)
            return true;
    return strcasecmp(key, "SecretID") == 0 || strcasecmp(key, "AuthToken") == 0;
}

int passed_check_body(struct span body, struct error *err) {
    json_auto_t *json =
        json_parsed_size(body) > 8 * MAX_TOKENLESS_BODY_BYTES
            ? NULL
            : json_loadb((const char *)body.data, body.len,
                         JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
    const char *key;
    const json_t *value;
    if (!json)
        return error_set(err, ERR_DENIED,
                         "Permission denied: without a valid token, only a JSON body passes");
    json_object_foreach (json, key, value)
        if (may_name_token(key) && json_string_length(value))
            return error_set(
                err, ERR_DENIED,
                "Permission denied: a token belongs in X-Nomad-Token, not in the body");
    return 0;
}

static bool read_wait(const struct passed_request *passed, int64_t *wait_ns) {
    const char *wait = string_map_get(&passed->query, "wait");
    struct error ignored;
    return !wait || !*wait || duration_parse(wait, wait_ns, &ignored) == 0;
}

enum http_use passed_use(const struct passed_request *passed, int64_t *index, uint64_t *wait_ms) {
    static const char *const streams[] = {"/v1/event/stream", "/v1/agent/monitor*",
                                          "/v1/client/fs/stream/*", "/v1/client/fs/logs/*", NULL};
    int64_t wait_ns = 0;
    if (matches_any(passed->path, streams))
        return HTTP_USE_STREAM;
    /* Only a read may be sent more than once. */
    bool is_read =
        text_equal(passed->http->method, "GET") || text_equal(passed->path, "/v1/jobs/statuses");
    if (!is_read || text_after(passed->path, "/v1/client/") ||
        !text_to_int(string_map_get(&passed->query, "index") ?: "", 1, INT64_MAX, index) ||
        !read_wait(passed, &wait_ns))
        return HTTP_USE_BRIEF;
    *wait_ms = wait_ns > 0 ? (uint64_t)MIN(wait_ns / MILLISECOND_NS + 1, LONGEST_WAIT_MS)
                           : LONGEST_WAIT_MS;
    return HTTP_USE_BLOCKING;
}

char *passed_request_line(const struct passed_request *passed, uint64_t wait_ms) {
    AUTO_FREE char *path = url_escape_path(passed->path);
    const char *query = passed->http->query;
    int64_t wait_ns;
    if (!read_wait(passed, &wait_ns)) /* Nomad says what is wrong with it */
        wait_ms = 0;
    /* Nomad takes the first of a parameter that repeats. */
    AUTO_FREE char *wait = wait_ms ? xasprintf("wait=%jums&", (uintmax_t)wait_ms) : xstrdup("");
    return xasprintf("%s %s%s%s%s HTTP/1.1", passed->http->method, path, *query ? "?" : "", wait,
                     query);
}

static bool shows_node(const struct passed_request *passed) {
    const char *id = text_after(passed->path, "/v1/node/");
    return id && !strchr(id, '/') && !text_equal(id, "pools");
}

void passed_request_headers(const struct call *call, struct string_map *headers) {
    /* Nomad must see the token that was judged and audited, and no other. */
    static const char *const replaced[] = {"authorization", "host", "origin", "x-nomad-token",
                                           NULL};
    const struct string_map *callers = call->passed->http->headers;
    for (const struct string_pair *each = callers->pairs; each < callers->pairs + callers->count;
         each++)
        if (!http_is_hop_by_hop(callers, each->key) && !matches_any(each->key, replaced))
            string_map_set(headers, each->key, each->value);
    if (*call->options->auth_token) /* one that is nobody's here must not be somebody's there */
        string_map_set(headers, "x-nomad-token",
                       is_identified(call->principal) ? call->options->auth_token : NIL_UUID);
    if (shows_node(call->passed))
        string_map_remove(headers, "accept-encoding");
    string_map_set(headers, "via", "1.1 " GATEWAY_VIA_NAME);
}

const char *passed_reply_headers(const struct passed_request *passed,
                                 const struct string_map *nomads) {
    /* Which sites may read an answer is for the gateway's allowed_origins to say. */
    static const char *const replaced[] = {"access-control-*", "content-type", "date",
                                           "x-content-type-options", NULL};
    struct string_map *headers = &passed->http->reply_headers;
    for (size_t i = 0; i < nomads->count; i++)
        if (!http_is_hop_by_hop(nomads, nomads->pairs[i].key) &&
            !matches_any(nomads->pairs[i].key, replaced))
            string_map_set(headers, nomads->pairs[i].key, nomads->pairs[i].value);
    const char *type = http_header(nomads, "content-type");
    if (text_after(passed->path, "/ui/")) {
        /* Nomad's pages ask a node first, and a blank address makes that the host "v1". */
        const char *own = http_header(nomads, "content-security-policy");
        AUTO_FREE char *both = xasprintf("%s%sconnect-src 'self'", own, *own ? ", " : "");
        string_map_set(headers, "content-security-policy", both);
        return type;
    }
    /* A task chooses what its files hold, and they come from the origin of pages that hold tokens.
     */
    string_map_set(headers, "content-security-policy", "sandbox; default-src 'none'");
    string_map_set(headers, "X-Accel-Buffering", "no");
    bool is_file =
        text_after(passed->path, "/v1/client/fs/") && !text_after(type, "application/json");
    return is_file ? "text/plain" : type;
}

bool passed_needs_rewrite(const struct passed_request *passed, unsigned status) {
    return shows_node(passed) || status == HTTP_STATUS_TOO_MANY_REQUESTS;
}

/* With a node's address, Nomad's CLI would take its exec there, past the gateway. Inside a JSON
 * string the key's quotes would be escaped, so the text can be searched without parsing it. */
static void blank_node_address(struct span body, struct buf *out) {
    for (const uint8_t *key;
         (key = memmem(body.data, body.len, NODE_ADDRESS_KEY, strlen(NODE_ADDRESS_KEY)));) {
        buf_append(out, span_take(&body, (size_t)(key - body.data) + strlen(NODE_ADDRESS_KEY)));
        size_t quote = body.len && *body.data == ' ', end = quote + 1;
        if (quote >= body.len || body.data[quote] != '"')
            continue;
        while (end < body.len && body.data[end] != '"')
            end += body.data[end] == '\\' ? 2 : 1;
        buf_append(out, span_take(&body, quote + 1));
        span_take(&body, end - quote - 1);
    }
    buf_append(out, body);
}

void passed_rewrite(unsigned status, struct span body, struct buf *out) {
    blank_node_address(body, out);
    if (status == HTTP_STATUS_TOO_MANY_REQUESTS && memmem(body.data, body.len, "connections", 11))
        buf_printf(out, " To Nomad, all callers of a gateway are one address. Raise "
                        "http_max_conns_per_client in Nomad's limits, or lower it in the gateway's "
                        "remote_region.");
}
