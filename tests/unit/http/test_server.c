#include "tests/unit/sockets.h"

#include "base/text.h"
#include "http/client.h"
#include "http/server.h"

struct site {
    struct http_server *server;
    struct address address;
    struct http_request *held;
    struct sink upgraded;
    struct budget strangers;
};

struct outcome {
    int status;
    struct sink sink; /* the body, and then what an upgraded connection brings */
    bool done;
};

static void on_cancel(void *ctx) {
    ((struct site *)ctx)->held = NULL;
}

static void echo_body(void *ctx) {
    struct http_request *request = ctx;
    http_respond(request, 200, "text/plain", request->body);
}

static void on_request(void *ctx, struct http_request *request) {
    struct site *site = ctx;
    if (text_equal(request->path, "/hold")) {
        site->held = request;
        request->on_cancel = on_cancel;
        request->ctx = site;
    } else if (text_equal(request->path, "/upgrade")) {
        string_map_set(&request->reply_headers, "Connection", "Upgrade");
        string_map_set(&request->reply_headers, "Upgrade", "websocket");
        CLEANUP(string_map_clear) struct string_map headers = {0};
        string_map_merge(&headers, &request->reply_headers);
        sink_listen(&site->upgraded, http_take_connection(request));
        http_write_response(site->upgraded.channel, 101, &headers, NULL);
        channel_write(site->upgraded.channel, span_of_text("first"));
    } else if (request->unread_body) {
        request->ctx = request;
        http_read_body(request, HTTP_MAX_REQUEST_BYTES, echo_body);
    } else {
        echo_body(request);
    }
}

static void site_init(struct site *site, SSL_CTX *tls, size_t max_links) {
    *site = (struct site){.strangers = {"of strangers", .descriptor_fraction = 1}};
    site->server = http_server_start(listen_on_loopback(&site->address),
                                     &(struct http_server_options){tls, max_links, on_request, site,
                                                                   .strangers = &site->strangers});
}

static void site_deinit(struct site *site) {
    sink_close(&site->upgraded);
    http_server_stop(site->server);
    budget_deinit(&site->strangers);
}

#define AUTO_SITE CLEANUP(site_deinit)
#define AUTO_SINK CLEANUP(sink_close)

static void send_raw(struct sink *caller, const struct site *site, const char *text) {
    sink_listen(caller, link_dial(&site->address, &(struct link_options){0}));
    channel_write(caller->channel, span_of_text(text));
}

static void on_response(void *ctx, const struct http_response *response, const struct error *err) {
    struct outcome *outcome = ctx;
    outcome->done = true;
    if (err) {
        outcome->sink.err = *err;
        return;
    }
    outcome->status = response->status;
    if (response->upgraded)
        sink_listen(&outcome->sink, response->upgraded);
    buf_append(&outcome->sink.data, response->body);
}

static void fetch(struct outcome *outcome, struct address address, const char *target, SSL_CTX *tls,
                  struct span body) {
    struct http_fetch_request request = {address, tls, "site", body.len ? "PUT" : "GET",
                                         target,  {0}, body,   .timeout_ms = TEST_PATIENCE_MS};
    *outcome = (struct outcome){0};
    http_fetch(&request, on_response, outcome);
}

static void test_a_large_body_goes_there_and_back_over_tls(void **state) {
    CLEANUP(identity_deinit) struct identity ca = {0};
    make_ca(&ca);
    AUTO_CONTEXT SSL_CTX *server = make_context(&ca, &ca, "site", TLS_ACCEPT);
    AUTO_CONTEXT SSL_CTX *client = make_context(&ca, &ca, "user", TLS_DIAL);
    AUTO_SITE struct site site;
    AUTO_BUF struct buf body = {0};
    struct outcome outcome;
    site_init(&site, server, 0);
    append_random(&body, HTTP_MAX_REQUEST_BYTES, &(uint64_t){5});
    fetch(&outcome, site.address, "/", client, buf_span(&body));
    RUN_UNTIL(outcome.done);
    assert_holds(&outcome.sink.data, buf_span(&body));

    buf_printf(&body, "!");
    fetch(&outcome, site.address, "/", client, buf_span(&body));
    RUN_UNTIL(outcome.done);
    assert_int_equal(outcome.status, ERR_TOO_LARGE);
    sink_close(&outcome.sink);
}

static void test_pipelined_requests_are_answered_in_order(void **state) {
    AUTO_SITE struct site site;
    AUTO_SINK struct sink caller;
    site_init(&site, NULL, 0);
    send_raw(&caller, &site,
             "GET /hold HTTP/1.1\r\nHost: a\r\n\r\n"
             "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\ntwo"
             "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nConnection: close\r\n\r\nthree");
    RUN_UNTIL(site.held);
    http_respond(site.held, 200, "text/plain", span_of_text("one"));
    RUN_UNTIL(caller.ended);
    assert_true(text_matches(buf_text(&caller.data), "HTTP*\noneHTTP*\ntwoHTTP*\nthree"));
}

static void test_a_caller_that_leaves_cancels_its_request(void **state) {
    AUTO_SITE struct site site;
    struct sink caller;
    site_init(&site, NULL, 0);
    send_raw(&caller, &site, "GET /hold HTTP/1.1\r\nHost: a\r\n\r\n");
    RUN_UNTIL(site.held);
    sink_close(&caller);
    RUN_UNTIL(!site.held);
}

static void test_a_body_is_invited_when_the_caller_waits_for_that(void **state) {
    AUTO_SITE struct site site;
    AUTO_SINK struct sink caller;
    site_init(&site, NULL, 0);
    send_raw(&caller, &site,
             "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    RUN_UNTIL(caller.data.len);
    assert_holds(&caller.data, span_of_text("HTTP/1.1 100 Continue\r\n\r\n"));
}

static void test_an_upgrade_loses_no_early_byte_either_way(void **state) {
    AUTO_SITE struct site site;
    AUTO_SINK struct sink caller;
    struct outcome outcome;
    site_init(&site, NULL, 0);
    send_raw(&caller, &site,
             "GET /upgrade HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\nearly");
    RUN_UNTIL(site.upgraded.data.len);
    assert_holds(&site.upgraded.data, span_of_text("early"));
    sink_close(&site.upgraded);

    fetch(&outcome, site.address, "/upgrade", NULL, span_of_text(""));
    RUN_UNTIL(outcome.sink.data.len);
    assert_holds(&outcome.sink.data, span_of_text("first"));
    sink_close(&outcome.sink);
}

static void test_a_connection_over_the_limit_gets_429(void **state) {
    AUTO_SITE struct site site;
    AUTO_SINK struct sink first, second;
    site_init(&site, NULL, 1);
    send_raw(&first, &site, "GET /hold HTTP/1.1\r\nHost: a\r\n\r\n");
    RUN_UNTIL(site.held);
    send_raw(&second, &site, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    RUN_UNTIL(second.ended);
    assert_contains(buf_text(&second.data), "HTTP/1.1 429");
}

static void test_the_client_tells_a_whole_answer_from_a_cut_one(void **state) {
    static const char *const cases[][2] = {
        {"HTTP/1.0 200 OK\r\n\r\nto the end", "to the end"},
        {"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", NULL},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", NULL},
        {"", NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct address address;
        struct listener *listener = listen_on_loopback(&address);
        struct outcome outcome;
        fetch(&outcome, address, "/", NULL, span_of_text(""));
        struct channel *server = link_accept(accept_one(listener), &(struct link_options){0});
        channel_write(server, span_of_text(cases[i][0]));
        channel_close(server);
        RUN_UNTIL(outcome.done);
        assert_int_equal(outcome.sink.err.code, cases[i][1] ? 0 : ERR_UNKNOWN_OUTCOME);
        assert_holds(&outcome.sink.data, span_of_text(cases[i][1] ? cases[i][1] : ""));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_a_large_body_goes_there_and_back_over_tls),
        loop_test(test_pipelined_requests_are_answered_in_order),
        loop_test(test_a_caller_that_leaves_cancels_its_request),
        loop_test(test_a_body_is_invited_when_the_caller_waits_for_that),
        loop_test(test_an_upgrade_loses_no_early_byte_either_way),
        loop_test(test_a_connection_over_the_limit_gets_429),
        loop_test(test_the_client_tells_a_whole_answer_from_a_cut_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
