#include "tests/unit/sockets.h"

#include "base/record.h"
#include "base/text.h"
#include "rpc/call.h"
#include "rpc/wire.h"

#define PING_CALL "82a353657101ad536572766963654d6574686f64ab5374617475732e50696e67 80"
#define PING_REPLY                                                                                 \
    "83a54572726f72a0a353657101ad536572766963654d6574686f64ab5374617475732e50696e67 80"

struct end {
    struct rpc_peer *peer; /* NULL once it has failed */
    struct rpc_request *held;
    struct sink stream;
    struct error failure;
    bool opened;
};

struct outcome {
    json_t *reply;
    struct error err;
    bool done;
};

static void on_cancel(void *ctx) {
    ((struct end *)ctx)->held = NULL;
}

static void on_call(void *ctx, struct rpc_request *request) {
    struct end *end = ctx;
    if (text_equal(request->method, "Status.Ping")) {
        rpc_reply(request, request->args);
    } else if (text_equal(request->method, "Test.Hold")) {
        end->held = request;
        request->on_cancel = on_cancel;
        request->ctx = end;
    } else {
        rpc_fail_unknown_method(request);
    }
}

static bool has_stream(void *ctx, const char *method) {
    return text_equal(method, "Test.Stream");
}

static void on_stream(void *ctx, const struct rpc_request *request, struct channel *stream) {
    sink_listen(&((struct end *)ctx)->stream, stream);
    channel_write(stream, span_of_text(json_text_at(request->args, "Greeting")));
}

static void on_open(void *ctx, struct rpc_peer *peer) {
    ((struct end *)ctx)->opened = true;
}

static void on_closed(void *ctx, struct rpc_peer *peer, const struct error *err) {
    struct end *end = ctx;
    end->peer = NULL;
    end->failure = *err;
}

static struct rpc_peer_options options_for(struct end *end, SSL_CTX *tls) {
    static const struct rpc_peer_events events = {
        {on_call, has_stream, on_stream}, .on_open = on_open, .on_closed = on_closed};
    return (struct rpc_peer_options){.tls = tls, .region = "east", .events = &events, .ctx = end};
}

static void end_deinit(struct end *end) {
    sink_close(&end->stream);
    if (end->peer)
        rpc_peer_close(TAKE(end->peer));
}

#define AUTO_END CLEANUP(end_deinit)

static void connect_ends(struct end *node, SSL_CTX *node_tls, struct end *server,
                         SSL_CTX *server_tls) {
    struct address address;
    struct listener *listener = listen_on_loopback(&address);
    struct rpc_peer_options dial = options_for(node, node_tls);
    struct rpc_peer_options accept = options_for(server, server_tls);
    node->peer = rpc_peer_dial(&address, &dial);
    server->peer = rpc_peer_accept(accept_one(listener), &accept);
    RUN_UNTIL((node->opened || !node->peer) && (server->opened || !server->peer));
}

/* A caller that writes the protocol by hand. */
static void connect_raw(struct sink *caller, struct end *server, uint64_t silence_ms) {
    struct address address;
    struct listener *listener = listen_on_loopback(&address);
    struct rpc_peer_options options = options_for(server, NULL);
    options.silence_ms = silence_ms;
    sink_listen(caller, link_dial(&address, &(struct link_options){0}));
    server->peer = rpc_peer_accept(accept_one(listener), &options);
}

static void on_done(void *ctx, json_t *reply, const struct error *err) {
    *(struct outcome *)ctx =
        (struct outcome){json_incref(reply), err ? *err : (struct error){0}, true};
}

static struct rpc_call *start_call(struct end *from, const char *method, const char *text,
                                   struct outcome *outcome) {
    json_auto_t *args = json_pack("{ss}", "Text", text);
    *outcome = (struct outcome){0};
    return rpc_call(from->peer, method, args, TEST_PATIENCE_MS, on_done, outcome);
}

static void assert_echoes(struct end *from, const char *text) {
    struct outcome outcome;
    start_call(from, "Status.Ping", text, &outcome);
    RUN_UNTIL(outcome.done);
    assert_string_equal(json_text_at(outcome.reply, "Text"), text);
    json_decref(outcome.reply);
}

static char *long_text(size_t len) {
    return memset(xcalloc(len + 1, 1), 'x', len);
}

static void test_nomads_calls_get_nomads_replies_wherever_they_are_cut(void **state) {
    const char *calls =
        "06 0001 0001 00000001 00000000  0000 0000 00000001 00000043 01" PING_CALL PING_CALL
        "0001 0004 00000001 00000000";
    const char *replies = "0001 0002 00000001 00000000"
                          "0000 0000 00000001 00000028" PING_REPLY
                          "0000 0000 00000001 00000028" PING_REPLY "0001 0004 00000001 00000000";
    for (size_t cut = 0; cut <= hex(calls).len; cut++) {
        AUTO_END struct end server = {0};
        CLEANUP(sink_close) struct sink caller;
        connect_raw(&caller, &server, 0);
        deliver_split(server.peer->link, hex(calls), cut);
        RUN_UNTIL(caller.data.len >= hex(replies).len);
        assert_holds(&caller.data, hex(replies));
    }
}

static void test_either_end_calls_the_other_past_a_call_that_waits(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    AUTO_FREE char *large = long_text(MIB);
    struct outcome waiting;
    connect_ends(&node, NULL, &server, NULL);
    start_call(&node, "Test.Hold", "late", &waiting);
    assert_echoes(&node, large);
    assert_echoes(&server, "back");
    assert_false(waiting.done);
    rpc_reply(server.held, server.held->args);
    RUN_UNTIL(waiting.done);
    assert_string_equal(json_text_at(waiting.reply, "Text"), "late");
    json_decref(waiting.reply);
}

static void test_a_refused_call_says_why_and_leaves_the_link_up(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    AUTO_FREE char *huge = long_text(RPC_MAX_REQUEST_BYTES);
    struct outcome unknown, oversized;
    connect_ends(&node, NULL, &server, NULL);
    start_call(&node, "No.Such", "", &unknown);
    start_call(&node, "Status.Ping", huge, &oversized);
    RUN_UNTIL(unknown.done && oversized.done);
    assert_int_equal(unknown.err.code, ERR_UNSUPPORTED);
    assert_int_equal(oversized.err.code, ERR_TOO_LARGE);
    assert_echoes(&node, "still up");
}

static void test_a_call_that_is_cancelled_or_times_out_is_cancelled_at_the_peer(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    struct outcome outcome;
    connect_ends(&node, NULL, &server, NULL);
    struct rpc_call *call = start_call(&node, "Test.Hold", "", &outcome);
    RUN_UNTIL(server.held);
    rpc_call_cancel(call);
    RUN_UNTIL(!server.held);
    assert_false(outcome.done);

    rpc_call(node.peer, "Test.Hold", NULL, 1, on_done, &outcome);
    RUN_UNTIL(outcome.done);
    assert_int_equal(outcome.err.code, ERR_UNKNOWN_OUTCOME);
    assert_echoes(&node, "behind the reset");
    RUN_UNTIL(!server.held);
}

static void test_losing_the_link_gives_calls_an_unknown_outcome(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    struct outcome outcome;
    connect_ends(&node, NULL, &server, NULL);
    start_call(&node, "Test.Hold", "", &outcome);
    RUN_UNTIL(server.held);
    end_deinit(&server);
    assert_null(server.held);
    RUN_UNTIL(outcome.done && !node.peer);
    assert_int_equal(outcome.err.code, ERR_UNKNOWN_OUTCOME);
}

static void test_a_stream_carries_bytes_sent_before_its_acknowledgement(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    json_auto_t *args = json_pack("{ss}", "Greeting", "hi");
    connect_ends(&node, NULL, &server, NULL);
    sink_listen(&server.stream, rpc_open_stream(server.peer, "Test.Stream", args));
    channel_write(server.stream.channel, span_of_text("early"));
    RUN_UNTIL(node.stream.data.len == 5 && server.stream.data.len == 10);
    assert_holds(&node.stream.data, span_of_text("early"));
    assert_holds(&server.stream.data, hex("81a54572726f72a0 6869"));
}

static void test_an_unknown_stream_is_refused_by_name(void **state) {
    AUTO_END struct end node = {0}, server = {0};
    struct error err;
    connect_ends(&node, NULL, &server, NULL);
    sink_listen(&node.stream, rpc_open_stream(node.peer, "No.Such", NULL));
    RUN_UNTIL(node.stream.ended);
    assert_int_equal(rpc_read_stream_ack(buf_span(&node.stream.data), &err), -1);
    assert_string_equal(err.message, "Unknown rpc method: \"No.Such\"");
}

static void test_a_certificate_decides_the_role_or_the_refusal(void **state) {
    static const struct {
        const char *dialler, *acceptor;
        enum role role;
    } cases[] = {
        {"client.east.nomad", "server.east.nomad", ROLE_NODE},
        {"server.east.nomad", "server.east.nomad", ROLE_SERVER},
        {"server.west.nomad", "server.east.nomad", ROLE_FOREIGN_SERVER},
        {"client.west.nomad", "server.east.nomad", ROLE_NONE},
        {"cli.east.nomad", "server.east.nomad", ROLE_NONE},
        {"client.east.nomad", "client.east.nomad", ROLE_NONE},
        {"client.east.nomad", "*.east.nomad", ROLE_NONE},
    };
    CLEANUP(identity_deinit) struct identity ca = {0};
    make_ca(&ca);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_CONTEXT SSL_CTX *dial = make_context(&ca, &ca, cases[i].dialler, TLS_DIAL);
        AUTO_CONTEXT SSL_CTX *accept = make_context(&ca, &ca, cases[i].acceptor, TLS_ACCEPT_MUTUAL);
        AUTO_END struct end node = {0}, server = {0};
        connect_ends(&node, dial, &server, accept);
        if (cases[i].role == ROLE_NONE) {
            RUN_UNTIL(!node.peer && !server.peer);
            assert_false(node.opened && server.opened);
        } else {
            assert_int_equal(server.peer->role, cases[i].role);
            assert_echoes(&server, "trusted");
        }
    }
}

static void test_a_silent_peer_is_given_up(void **state) {
    AUTO_END struct end server = {0};
    CLEANUP(sink_close) struct sink caller;
    connect_raw(&caller, &server, 50);
    channel_write(caller.channel, hex("06"));
    RUN_UNTIL(!server.peer);
    assert_contains(server.failure.message, "stopped answering");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_nomads_calls_get_nomads_replies_wherever_they_are_cut),
        loop_test(test_either_end_calls_the_other_past_a_call_that_waits),
        loop_test(test_a_refused_call_says_why_and_leaves_the_link_up),
        loop_test(test_a_call_that_is_cancelled_or_times_out_is_cancelled_at_the_peer),
        loop_test(test_losing_the_link_gives_calls_an_unknown_outcome),
        loop_test(test_a_stream_carries_bytes_sent_before_its_acknowledgement),
        loop_test(test_an_unknown_stream_is_refused_by_name),
        loop_test(test_a_certificate_decides_the_role_or_the_refusal),
        loop_test(test_a_silent_peer_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
