#include "gateway/api/reply.h"

#include <openssl/sha.h>

#include "base/base64.h"
#include "base/record.h"
#include "base/text.h"
#include "http/websocket.h"
#include "store/tables.h"
#include "stream/native.h"
#include "stream/nomad/edge.h"

#define JSON_TYPE "application/json"
/* For a route that anyone may call. */
#define MAX_OPEN_BODY_BYTES (32 * KIB) /* a JWT may list many groups */
#define MAX_NAMED_SERVERS 16

struct reply {
    struct http_request *request;
    struct incoming_call incoming; /* what the call for each page is made from */
    struct call *call;             /* NULL between pages */
    bool has_pages, has_entries;   /* of a list, so far */
};

static void reply_free(void *ctx) {
    struct reply *reply = ctx;
    if (reply->call)
        call_cancel(reply->call);
    json_decref(reply->incoming.args);
    free(reply);
}

static void add_state_headers(struct string_map *headers, const struct answer *answer) {
    AUTO_FREE char *index = xasprintf("%jd", (intmax_t)answer->index);
    string_map_set(headers, "X-Nomad-Index", index);
    string_map_set(headers, "X-Nomad-KnownLeader", "true");
    string_map_set(headers, "X-Nomad-LastContact", "0");
}

static void add_digest(struct string_map *headers, struct span body) {
    uint8_t sum[SHA256_DIGEST_LENGTH];
    AUTO_BUF struct buf value = {0};
    buf_printf(&value, "sha-256=");
    base64_encode(&value, span_of(SHA256(body.data, body.len, sum), sizeof(sum)));
    string_map_set(headers, "Digest", buf_text(&value));
}

static void respond_whole(struct reply *reply, const struct answer *answer) {
    struct http_request *request = reply->request;
    const struct endpoint *endpoint = reply->incoming.endpoint;
    if (answer->next_token)
        string_map_set(&request->reply_headers, "X-Nomad-NextToken", answer->next_token);
    if (answer->err) {
        http_respond_error(request, answer->err);
        return;
    }
    if (endpoint->text_type && json_is_string(answer->result)) {
        http_respond(request, HTTP_STATUS_OK, endpoint->text_type,
                     span_of_text(json_string_value(answer->result)));
        return;
    }
    AUTO_FREE char *body = endpoint->write && json_is_null(answer->result)
                               ? xstrdup("")
                               : json_dumps(answer->result, JSON_COMPACT | JSON_ENCODE_ANY);
    if (body && endpoint->has_digest)
        add_digest(&request->reply_headers, span_of_text(body));
    if (body)
        http_respond(request, HTTP_STATUS_OK, JSON_TYPE, span_of_text(body));
    else
        http_respond_error(request,
                           &(struct error){ERR_FAILED, "the answer holds text that is not UTF-8"});
}

static void run_call(void *ctx);

/* Returns true if another page follows. */
static bool respond_page(struct reply *reply, const struct answer *answer) {
    AUTO_FREE char *entries =
        answer->err ? NULL : json_dumps(answer->result, JSON_COMPACT | JSON_EMBED);
    if (!entries) {
        http_abort(reply->request);
        return false;
    }
    const char *lead = !reply->has_pages ? "[" : reply->has_entries && *entries ? "," : "";
    AUTO_FREE char *part = xasprintf("%s%s%s", lead, entries, answer->next_token ? "" : "]");
    reply->has_pages = true;
    reply->has_entries |= *entries != '\0';
    if (answer->next_token) {
        json_set_text(reply->incoming.args, "NextToken", answer->next_token);
        json_object_del(reply->incoming.args, "MinQueryIndex");
    }
    http_respond_part(reply->request, HTTP_STATUS_OK, JSON_TYPE, span_of_text(part),
                      answer->next_token ? run_call : NULL);
    return answer->next_token;
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct reply *reply = ctx;
    reply->call = NULL;
    if (answer->index)
        add_state_headers(&reply->request->reply_headers, answer);
    if (!reply->has_pages &&
        !(answer->next_token && json_bool_at(reply->incoming.args, "WholeList")))
        respond_whole(reply, answer);
    else if (respond_page(reply, answer))
        return;
    reply_free(reply);
}

static void run_call(void *ctx) {
    struct reply *reply = ctx;
    reply->call = call_new(&reply->incoming, on_answer, reply);
    reply->incoming.read_body = NULL;
    reply->incoming.body_bound = 0;
    call_run(reply->call);
}

static void on_body(void *ctx) {
    struct reply *reply = ctx;
    call_take_body(reply->call, reply->request->body);
}

static size_t body_limit(const struct endpoint *endpoint) {
    return endpoint->access == ACCESS_ANYONE ? MAX_OPEN_BODY_BYTES : HTTP_MAX_REQUEST_BYTES;
}

static void read_body(void *ctx) {
    struct reply *reply = ctx;
    http_read_body(reply->request, body_limit(reply->incoming.endpoint), on_body);
}

void reply_to_call(struct http_request *request, const struct incoming_call *call) {
    struct reply *reply = NEW(struct reply);
    *reply = (struct reply){request, .incoming = *call};
    json_incref(call->args);
    if (request->unread_body) {
        reply->incoming.read_body = read_body;
        reply->incoming.body_bound = MIN(request->unread_body, body_limit(call->endpoint));
    }
    if (call->endpoint->list)
        json_object_set_new(call->args, "WholeList",
                            json_boolean(!json_int_at(call->args, "PerPage")));
    request->on_cancel = reply_free;
    request->ctx = reply;
    run_call(reply);
}

/* Lists the servers through which a caller can reconnect. Addresses can repeat, because a restarted
 * server may still have its former record. */
static void name_other_servers(const struct server *server, struct string_map *headers) {
    AUTO_FREE char *own = address_format(&server->http_advertise);
    CLEANUP(strings_clear) struct strings others = {0};
    VIEW_EACH (struct member, member, server->view, "member/")
        if (others.count < MAX_NAMED_SERVERS && !text_equal(member->http_address, own) &&
            !strings_contain(&others, member->http_address))
            strings_add(&others, member->http_address);
    AUTO_FREE char *list = strings_join(&others, ",");
    if (others.count)
        string_map_set(headers, "X-Orch-Servers", list);
}

struct frame_stream *upgrade_to_frames(const struct server *server, struct http_request *request,
                                       const json_t *args, struct error *err) {
    bool is_native = http_header_has(request->headers, "sec-websocket-protocol", EXEC_SUBPROTOCOL);
    if (is_native) {
        string_map_set(&request->reply_headers, "Sec-WebSocket-Protocol", EXEC_SUBPROTOCOL);
        name_other_servers(server, &request->reply_headers);
    }
    struct channel *websocket = websocket_accept(
        request, is_native ? (struct websocket_options){0} : NOMAD_WEBSOCKET_OPTIONS, err);
    if (!websocket)
        return NULL;
    return is_native ? frame_stream_on_websocket(websocket)
                     : nomad_edge_on_websocket(websocket, json_bool_at(args, "Tty"),
                                               json_bool_at(args, "Handshake"));
}
