/* Sends one request on to Nomad's HTTP API, and its reply back, a piece at a time.
 *
 * A blocking query is asked in slices, until its index has moved or its time is over. Nomad does
 * not notice a caller who leaves, and counts the connection until the query ends, so a slice is
 * soon over. And when no connection is free to block on, a slice is a mere look. */
#include <utlist.h>

#include "gateway/access/accounts.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/backend/nomad/http/rules.h"
#include "http/server.h"

/* A body up to this size is read before it takes a connection, however slowly it comes. */
#define GATHERED_BODY_BYTES (64 * KIB)
#define MAX_REWRITTEN_BYTES (4 * MIB)
#define ANSWER_TIMEOUT_MS (15 * 60000) /* restoring a snapshot takes minutes */
#define FIRST_SLICE_MS 4000
#define LONGEST_SLICE_MS 60000
#define LATE_SLICE_MS 30000
#define LOOK_AGAIN_MS 1000
#define LOOK_SPACING_MS 10 /* bounds what all looks together cost Nomad */

struct relay {
    struct nomad_backend *nomad;
    struct relay *prev, *next;
    struct call *call; /* NULL while only a slice that its caller has left is waited out */
    struct http_request *request;
    callback_fn *cancel_call; /* the request's own on_cancel */
    void *cancel_ctx;

    struct buf body; /* what was gathered */
    size_t body_length;
    struct turn turn;
    bool is_sent;     /* the whole request */
    bool is_repeated; /* after a connection that Nomad had closed */
    struct http_claim claim;
    struct channel *link;
    struct timer timer;

    struct http_reader reply;
    bool has_answer, drops_reply; /* any byte of it; a slice that has brought no news */
    const char *content_type;     /* once the head has been taken */

    enum http_use use;
    bool may_block; /* also one that cannot be asked in slices, which then gets only the first */
    int64_t index;
    uint64_t deadline_ms, slice_ms, asked_ms, asked_at_ms;
    bool is_resting; /* between looks */
};

static void leave_link(struct relay *relay) {
    const struct http_reader *reply = &relay->reply;
    http_claim_release(&relay->claim,
                       relay->is_sent && reply->complete && http_should_keep_alive(&reply->parser));
    relay->link = NULL;
    timer_stop(&relay->timer);
}

static void stop_resting(struct relay *relay) {
    relay->nomad->resting_count -= relay->is_resting;
    relay->is_resting = false;
    timer_stop(&relay->timer);
}

static void relay_free(void *ctx) {
    struct relay *relay = ctx;
    leave_link(relay);
    stop_resting(relay);
    http_reader_deinit(&relay->reply);
    buf_clear(&relay->body);
    DL_DELETE(relay->nomad->relays, relay);
    free_later(relay);
}

static void on_call_cancelled(void *ctx) {
    struct relay *relay = ctx;
    usage_hold(TAKE(relay->call)->caller.usage, HELD_BY_RELAY, 0);
    turn_cancel(&relay->turn);
    if (!relay->may_block || !relay->link || !relay->is_sent || relay->has_answer)
        relay_free(relay);
}

static void on_caller_left(void *ctx) {
    const struct relay *relay = ctx;
    relay->cancel_call(relay->cancel_ctx);
}

static void answer_call(struct relay *relay, struct answer answer) {
    struct call *call = TAKE(relay->call);
    if (!call)
        return;
    usage_hold(call->caller.usage, HELD_BY_RELAY, 0);
    call->pending.cancel = NULL;
    call_answer(call, answer);
}

static void fail(struct relay *relay, const struct error *err) {
    answer_call(relay, (struct answer){.err = err});
    relay_free(relay);
}

/* The reply. */

static void ask(void *ctx);

static uint64_t time_left_ms(const struct relay *relay) {
    return relay->deadline_ms - MIN(relay->deadline_ms, loop_now_ms());
}

static bool is_no_news(const struct relay *relay) {
    int64_t index;
    if (relay->use != HTTP_USE_BLOCKING || !time_left_ms(relay))
        return false;
    /* A route that answers early with an old index does not block at all. */
    bool has_blocked = loop_now_ms() - relay->asked_at_ms >= relay->asked_ms / 2;
    return has_blocked && text_to_int(http_header(&relay->reply.headers, "x-nomad-index"), 0,
                                      relay->index, &index);
}

static void ask_again(struct relay *relay) {
    leave_link(relay);
    if (relay->claim.use == HTTP_USE_BLOCKING) {
        relay->slice_ms = MIN(2 * relay->slice_ms, LONGEST_SLICE_MS);
        ask(relay);
        return;
    }
    relay->is_resting = true;
    relay->nomad->resting_count++;
    uint64_t pause_ms = MAX(LOOK_AGAIN_MS, relay->nomad->resting_count * LOOK_SPACING_MS);
    timer_start(&relay->timer, MIN(pause_ms, time_left_ms(relay)), ask, relay);
}

/* What one query has seen need not wait for the next look of those that ask the same. */
static void share_news(const struct relay *relay) {
    int64_t index;
    if (relay->use != HTTP_USE_BLOCKING || !relay->nomad->resting_count ||
        !text_to_int(http_header(&relay->reply.headers, "x-nomad-index"), 0, INT64_MAX, &index) ||
        index <= relay->index)
        return;
    for (struct relay *other = relay->nomad->relays; other; other = other->next) {
        if (other->is_resting && text_equal(other->call->passed->path, relay->call->passed->path) &&
            text_equal(other->request->query, relay->request->query))
            ask(other);
    }
}

static void on_part_sent(void *ctx) {
    channel_pause(((struct relay *)ctx)->link, false);
}

static void send_last_part(struct relay *relay, bool is_only_part) {
    struct http_request *request = relay->request;
    unsigned status = relay->reply.parser.status_code;
    struct span body = buf_span(&relay->reply.body);
    AUTO_BUF struct buf rewritten = {0};
    if (passed_needs_rewrite(relay->call->passed, status)) {
        passed_rewrite(status, body, &rewritten);
        body = buf_span(&rewritten);
    }
    answer_call(relay, (struct answer){.passed_status = (int)status});
    if (is_only_part && !relay->reply.answers_head_request) /* whose length is not that of `body` */
        http_respond(request, (int)status, relay->content_type, body);
    else
        http_respond_part(request, (int)status, relay->content_type, body, NULL);
    relay_free(relay);
}

static void take_reply(struct relay *relay) {
    struct http_reader *reply = &relay->reply;
    const struct passed_request *passed = relay->call->passed;
    unsigned status = reply->parser.status_code;
    bool is_first_part = !relay->content_type;
    if (is_first_part && (relay->drops_reply = relay->drops_reply || is_no_news(relay))) {
        buf_clear(&reply->body);
        if (reply->complete)
            ask_again(relay);
        return;
    }
    if (passed_needs_rewrite(passed, status) && !reply->complete)
        return;
    timer_stop(&relay->timer);
    relay->call->passed_status = (int)status;
    if (is_first_part) {
        relay->content_type = passed_reply_headers(passed, &reply->headers);
        share_news(relay);
    }
    if (reply->complete) {
        send_last_part(relay, is_first_part);
    } else if (is_first_part || reply->body.len) {
        channel_pause(relay->link, true);
        http_respond_part(relay->request, (int)status, relay->content_type, buf_span(&reply->body),
                          on_part_sent);
        buf_clear(&reply->body);
    }
}

static void await_reply(struct relay *relay) {
    http_reader_deinit(&relay->reply);
    http_reader_init(&relay->reply, HTTP_RESPONSE, HTTP_UNKNOWN_LENGTH);
    relay->reply.answers_head_request = text_equal(relay->request->method, "HEAD");
    relay->drops_reply = false;
}

static void fail_reply(struct relay *relay, const char *cause) {
    struct error err;
    error_set(&err, ERR_UNKNOWN_OUTCOME, "no whole answer came from Nomad at %s: %s",
              relay->claim.host, cause);
    fail(relay, &err);
}

static size_t on_data(void *ctx, struct span data) {
    struct relay *relay = ctx;
    struct http_reader *reply = &relay->reply;
    struct error err;
    relay->has_answer = true;
    ssize_t used = http_read(reply, data, &err);
    unsigned status = reply->parser.status_code;
    if (!relay->call)
        relay_free(relay);
    else if (used < 0)
        fail_reply(relay, err.message);
    else if (status == HTTP_STATUS_SWITCHING_PROTOCOLS || reply->body.len > MAX_REWRITTEN_BYTES)
        fail_reply(relay, "it is of a kind that does not pass a gateway");
    else if (reply->complete && status < HTTP_STATUS_OK)
        await_reply(relay);
    else if (reply->has_head && status >= HTTP_STATUS_OK)
        take_reply(relay);
    return (size_t)MAX(used, 0);
}

static void on_end(void *ctx, const struct error *cause) {
    struct relay *relay = ctx;
    struct error ignored;
    bool may_repeat = relay->call && relay->claim.is_reused && !relay->has_answer &&
                      !relay->is_repeated && !relay->body_length &&
                      text_equal(relay->request->method, "GET") &&
                      !text_after(relay->call->passed->path, "/v1/client/");
    if (may_repeat) {
        relay->is_repeated = true;
        leave_link(relay);
        ask(relay);
    } else if (relay->call && !cause && http_read(&relay->reply, span_of_text(""), &ignored) >= 0 &&
               relay->reply.complete) {
        take_reply(relay); /* the end of the connection was that of the body */
    } else {
        fail_reply(relay, cause ? cause->message : "it closed the connection");
    }
}

static void on_timeout(void *ctx) {
    fail_reply(ctx, "it took too long");
}

/* The request. */

static void send_body(struct relay *relay, struct span piece) {
    bool is_chunked = relay->body_length == HTTP_UNKNOWN_LENGTH;
    relay->is_sent = !relay->request->unread_body;
    if (!is_chunked)
        channel_write(relay->link, piece);
    else if (piece.len)
        http_write_chunk(relay->link, piece);
    if (is_chunked && relay->is_sent)
        http_write_chunk(relay->link, span_of_text(""));
    timer_start(&relay->timer,
                relay->asked_ms ? relay->asked_ms + LATE_SLICE_MS : ANSWER_TIMEOUT_MS, on_timeout,
                relay);
}

static void on_body_part(void *ctx) {
    struct relay *relay = ctx;
    send_body(relay, relay->request->body);
}

/* Nomad may answer before it has read the body, which is then left unread. */
static void on_drained(void *ctx) {
    struct relay *relay = ctx;
    if (relay->call && !relay->is_sent && !relay->has_answer)
        http_read_body_part(relay->request, on_body_part);
}

static void on_claimed(void *ctx, struct channel *link, const struct error *err) {
    static const struct channel_events events = {
        .on_data = on_data, .on_end = on_end, .on_drained = on_drained};
    struct relay *relay = ctx;
    if (err && err->code == ERR_FULL && relay->claim.use == HTTP_USE_BLOCKING) {
        relay->claim.use = HTTP_USE_BRIEF;
        http_claim_start(&relay->claim, relay->nomad->http);
        return;
    }
    if (err) {
        fail(relay, err);
        return;
    }
    relay->link = link;
    relay->has_answer = false;
    await_reply(relay);
    channel_listen(link, &events, relay);
    relay->asked_at_ms = loop_now_ms();
    if (relay->use == HTTP_USE_BLOCKING)
        relay->asked_ms = relay->claim.use == HTTP_USE_BLOCKING
                              ? MAX(MIN(relay->slice_ms, time_left_ms(relay)), 1)
                              : 1;

    CLEANUP(string_map_clear) struct string_map headers = {0};
    AUTO_FREE char *length = xasprintf("%zu", relay->body_length);
    passed_request_headers(relay->call, &headers);
    string_map_set(&headers, "host", relay->claim.host);
    if (relay->body_length == HTTP_UNKNOWN_LENGTH)
        string_map_set(&headers, "transfer-encoding", "chunked");
    else if (relay->body_length || !text_equal(relay->request->method, "GET"))
        string_map_set(&headers, "content-length", length);
    AUTO_FREE char *line =
        passed_request_line(relay->call->passed, relay->asked_ms
                                                     ?: relay->may_block ? FIRST_SLICE_MS
                                                                         : 0);
    http_write(link, line, &headers, NULL);
    send_body(relay, buf_span(&relay->body));
}

static void ask(void *ctx) {
    struct relay *relay = ctx;
    stop_resting(relay);
    relay->claim.use = relay->use;
    http_claim_start(&relay->claim, relay->nomad->http);
}

static void check_body(void *ctx) {
    struct relay *relay = ctx;
    struct error err;
    if (passed_check_body(buf_span(&relay->body), &err) < 0)
        fail(relay, &err);
    else
        ask(relay);
}

static void gather_body(void *ctx) {
    struct relay *relay = ctx;
    struct http_request *request = relay->request;
    buf_append(&relay->body, request->body);
    usage_hold(relay->call->caller.usage, HELD_BY_RELAY, relay->body.len);
    bool is_checked = passed_may_hide_token(relay->call);
    if (is_checked && (relay->body.len > MAX_TOKENLESS_BODY_BYTES ||
                       (request->unread_body > MAX_TOKENLESS_BODY_BYTES &&
                        request->unread_body != HTTP_UNKNOWN_LENGTH))) {
        fail(relay, &(struct error){ERR_DENIED,
                                    "Permission denied: a body of over 1 MiB needs a valid token"});
        return;
    }
    if (request->unread_body && (is_checked || relay->body.len < GATHERED_BODY_BYTES)) {
        http_read_body_part(request, gather_body);
        return;
    }
    if (!request->unread_body)
        relay->body_length = relay->body.len;
    else if (relay->use == HTTP_USE_BLOCKING) /* it cannot be sent again */
        relay->use = HTTP_USE_STREAM;
    if (is_checked && relay->body.len)
        call_take_turn(&relay->turn, relay->call, check_body, relay);
    else
        ask(relay);
}

void nomad_pass(struct call *call) {
    struct http_request *request = call->passed->http;
    struct error err;
    if (passed_check(call, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){nomad_backend_of(call->backend),
                            .call = call,
                            .request = request,
                            .cancel_call = request->on_cancel,
                            .cancel_ctx = request->ctx,
                            .body_length = request->unread_body,
                            .claim = {call->account, .done = on_claimed, .ctx = relay},
                            .slice_ms = FIRST_SLICE_MS};
    uint64_t wait_ms = 0;
    relay->use = passed_use(call->passed, &relay->index, &wait_ms);
    relay->may_block =
        relay->use != HTTP_USE_STREAM && string_map_get(&call->passed->query, "index");
    relay->deadline_ms = loop_now_ms() + wait_ms;
    DL_APPEND(relay->nomad->relays, relay);
    request->on_cancel = on_caller_left;
    request->ctx = relay;
    call->passed_body = &relay->body;
    call->pending = (struct operation){on_call_cancelled, relay};
    gather_body(relay);
}

bool nomad_can_pass(struct backend *backend) {
    return http_pool_is_up(nomad_backend_of(backend)->http);
}

void relays_close(struct nomad_backend *nomad) {
    while (nomad->relays)
        relay_free(nomad->relays); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}
