#include "tests/unit/channels.h"

#include "http/websocket.h"
#include "http/websocket_frame.h"
#include "net/budget.h"
#include "net/link.h"

#define MASKED_HELLO "37fa213d 7f9f4d5158" /* RFC 6455, section 5.7 */

/* A server's WebSocket, and the bare link of its caller. */
struct pair {
    struct sink server, caller;
    struct channel *server_link;
};

static void assert_caller_gets(struct pair *pair, const char *frames) {
    RUN_UNTIL(pair->caller.data.len >= hex(frames).len);
    assert_holds(&pair->caller.data, hex(frames));
}

/* The key and its answer are those of RFC 6455, section 1.3. */
static void pair_init(struct pair *pair, size_t message_limit) {
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    pair->server_link = link_accept(fds[0], &(struct link_options){0});
    struct error err;
    struct websocket_options options = {
        .adapter = lws_adapter_new("dGhlIHNhbXBsZSBub25jZQ==", "A: b\r\n", &err),
        .message_limit = message_limit};
    assert_non_null(options.adapter);
    sink_listen(&pair->server, websocket_new(pair->server_link, &options));
    sink_listen(&pair->caller, link_accept(fds[1], &(struct link_options){0}));
    RUN_UNTIL(pair->caller.data.len);
    assert_non_null(
        strstr(buf_text(&pair->caller.data), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\nA: b\r\n\r\n"));
    buf_clear(&pair->caller.data);
}

static void pair_deinit(struct pair *pair) {
    sink_close(&pair->server);
    sink_close(&pair->caller);
}

#define AUTO_PAIR CLEANUP(pair_deinit)

static void speak_websocket(struct sink *caller) {
    sink_listen(caller,
                websocket_new(caller->channel, &(struct websocket_options){.is_client = true}));
}

static void test_a_header_has_the_shortest_length_and_is_read_only_when_whole(void **state) {
    static const struct {
        uint64_t length;
        const char *bytes;
    } cases[] = {{0, "8200"},
                 {125, "827d"},
                 {126, "827e007e"},
                 {65535, "827effff"},
                 {65536, "827f0000000000010000"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct websocket_header header = {WEBSOCKET_BINARY, .final = true,
                                          .length = cases[i].length};
        uint8_t bytes[WEBSOCKET_MAX_HEADER_BYTES];
        size_t size = websocket_header_write(&header, bytes);
        assert_int_equal(size, hex(cases[i].bytes).len);
        assert_memory_equal(bytes, hex(cases[i].bytes).data, size);
        struct websocket_end end;
        for (size_t len = 0; len <= size; len++)
            assert_int_equal(websocket_header_read(span_of(bytes, len), &header, &end),
                             len == size ? size : 0);
        assert_int_equal(header.length, cases[i].length);
    }
}

static void test_masking_carries_on_across_every_cut(void **state) {
    static const uint8_t key[4] = {0x37, 0xfa, 0x21, 0x3d}, zeros[70];
    for (size_t cut = 0; cut <= sizeof(zeros); cut++) {
        uint8_t mask[4], out[sizeof(zeros)];
        memcpy(mask, key, sizeof(mask));
        websocket_mask(mask, out, span_of(zeros, cut));
        websocket_mask(mask, out + cut, span_of(zeros, sizeof(zeros) - cut));
        for (size_t i = 0; i < sizeof(out); i++)
            assert_int_equal(out[i], key[i % 4]);
    }
}

static void test_fragments_around_a_ping_make_one_message_wherever_they_are_cut(void **state) {
    const char *frames =
        "0185" MASKED_HELLO "8985" MASKED_HELLO "0085" MASKED_HELLO "8080 01020304";
    for (size_t cut = 0; cut <= hex(frames).len; cut++) {
        AUTO_PAIR struct pair pair;
        pair_init(&pair, 10);
        deliver_split(pair.server_link, hex(frames), cut);
        assert_int_equal(pair.server.deliveries, 1);
        assert_holds(&pair.server.data, span_of_text("HelloHello"));
        assert_caller_gets(&pair, "8a05 48656c6c6f");
    }
}

struct refusal {
    const char *frames;
    unsigned code;
};

/* Closes as an owner would, and returns the code of the close frame that the peer gets. */
static unsigned close_code_after(const char *frames, struct sink *websocket, struct sink *peer) {
    channel_write(peer->channel, hex(frames));
    RUN_UNTIL(websocket->err.code);
    assert_int_equal(websocket->data.len, 0);
    websocket_set_close_reason(websocket->channel, WEBSOCKET_INTERNAL, "");
    sink_close(websocket);
    RUN_UNTIL(peer->ended);
    struct websocket_header header;
    struct websocket_end end;
    struct span frame = buf_span(&peer->data);
    span_take(&frame, (size_t)websocket_header_read(frame, &header, &end));
    assert_int_equal(header.opcode, WEBSOCKET_CLOSE);
    assert_int_equal(header.length, frame.len);
    uint8_t code[2];
    websocket_mask(header.mask, code, span_take(&frame, sizeof(code)));
    return (unsigned)load_be(code, sizeof(code));
}

static void test_a_server_answers_a_bad_frame_with_its_close_code(void **state) {
    static const struct refusal cases[] = {
        {"8105 48656c6c6f", 1002},                   /* not masked */
        {"c180 00000000", 1002},                     /* a reserved bit */
        {"9180 00000000", 1002},                     /* another */
        {"8380 00000000", 1002},                     /* an unknown opcode */
        {"8b80 00000000", 1002},                     /* an unknown control opcode */
        {"0980 00000000", 1002},                     /* a ping in fragments */
        {"89fe 007e 00000000", 1002},                /* a long ping */
        {"8085" MASKED_HELLO, 1002},                 /* a continuation of nothing */
        {"0185" MASKED_HELLO "8180 00000000", 1002}, /* a message within a message */
        {"81ff ffffffffffffffff 00000000", 1002},    /* a negative length */
        {"81ff 7fffffffffffffff 00000000", 1009},    /* over the limit */
        {"0185" MASKED_HELLO "8086 00000000", 1009}, /* over the limit together */
        {"8182 00000000 c328", 1007},                /* not UTF-8 */
        {"8881 00000000 03", 1002},                  /* half a close code */
        {"8882 00000000 03ed", 1002},                /* a close code that is never sent */
        {"8882 00000000 1388", 1002},                /* a close code out of range */
        {"8883 00000000 03e8ff", 1007},              /* a reason that is not UTF-8 */
        {"8882 00000000 03e9", 1001},                /* a good close is echoed */
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_PAIR struct pair pair;
        pair_init(&pair, 10);
        assert_int_equal(close_code_after(cases[i].frames, &pair.server, &pair.caller),
                         cases[i].code);
    }
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 0);
    assert_int_equal(close_code_after("8185" MASKED_HELLO, &pair.server, &pair.caller), 1003);
}

static void test_a_client_answers_a_bad_frame_with_its_close_code(void **state) {
    static const struct refusal cases[] = {
        {"8285" MASKED_HELLO, 1002},
        {"c200", 1002},
        {"8300", 1002},
        {"0900", 1002},
        {"897e 007e", 1002},
        {"8001 41", 1002},
        {"0200 8200", 1002},
        {"827f ffffffffffffffff", 1002},
        {"8101 41", 1003},
        {"8801 03", 1002},
        {"8802 03ed", 1002},
        {"8803 03e8ff", 1007},
        {"8802 03e9", 1001},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_PAIR struct pair pair;
        int fds[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
        sink_listen(&pair.server, link_accept(fds[0], &(struct link_options){0}));
        sink_listen(&pair.caller, link_accept(fds[1], &(struct link_options){0}));
        speak_websocket(&pair.caller);
        assert_int_equal(close_code_after(cases[i].frames, &pair.caller, &pair.server),
                         cases[i].code);
    }
}

static void test_every_ping_is_answered_while_output_waits(void **state) {
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 0);
    channel_write(pair.server.channel, span_of_text("A"));
    channel_deliver(pair.server_link, hex("8981 00000000 01 8981 00000000 02"));
    assert_caller_gets(&pair, "8201 41 8a01 01 8a01 02");
}

static void test_pongs_for_a_peer_that_does_not_read_are_bounded(void **state) {
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 0);
    uint8_t ping[6 + 125] = {0x89, 0x80 | 125};
    for (int i = 0; i < 300; i++) {
        websocket_pace(pair.server.channel); /* its ping allows the peer one more control frame */
        channel_deliver(pair.server_link, span_of(ping, sizeof(ping)));
    }
    assert_in_range(channel_queued(pair.server_link), 16 * KIB, 20 * KIB);
    assert_null(pair.server.channel->failure);
}

static size_t take_and_pause(void *ctx, struct span data) {
    struct sink *sink = ctx;
    channel_pause(sink->channel, true);
    return sink_on_data(sink, data);
}

static void test_messages_stay_apart_and_ahead_of_the_close_while_paused(void **state) {
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 10);
    static const struct channel_events events = {.on_data = take_and_pause, .on_end = sink_on_end};
    channel_listen(pair.server.channel, &events, &pair.server);
    channel_write(pair.caller.channel, hex("8185" MASKED_HELLO "8182 00000000 c3a9 8880 00000000"));
    RUN_UNTIL(pair.server.deliveries == 1);
    loop_step();
    assert_holds(&pair.server.data, span_of_text("Hello"));
    channel_pause(pair.server.channel, false);
    RUN_UNTIL(pair.server.deliveries == 2);
    loop_step();
    assert_int_equal(pair.server.err.code, 0);
    channel_pause(pair.server.channel, false);
    RUN_UNTIL(pair.server.err.code);
    assert_holds(&pair.server.data, span_of_text("é"));
}

static void test_a_websocket_is_charged_three_descriptors(void **state) {
    struct budget budget = {"of strangers", .max_connections = 1, .descriptor_fraction = 1};
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 0);
    usage_assign(pair.server_link->usage, &budget, "a");
    loop_step();
    assert_int_equal(budget.descriptors.used, 3);
    websocket_set_close_reason(pair.server.channel, WEBSOCKET_POLICY, "");
    sink_close(&pair.server);
    assert_int_equal(budget.descriptors.used, 1); /* the link lingers */
    budget_deinit(&budget);
}

static void test_a_stream_arrives_whole_both_ways_and_before_the_close(void **state) {
    uint64_t seed = 3;
    AUTO_PAIR struct pair pair;
    AUTO_BUF struct buf all = {0};
    pair_init(&pair, 0);
    speak_websocket(&pair.caller);
    append_random(&all, 2 * MIB, &seed);
    for (struct span rest = buf_span(&all); rest.len; loop_step())
        channel_write(pair.caller.channel,
                      span_take(&rest, random_below(&seed, 1U << random_below(&seed, 20))));
    RUN_UNTIL(pair.server.data.len >= all.len);
    assert_holds(&pair.server.data, buf_span(&all));
    channel_write(pair.server.channel, buf_span(&all));
    sink_close(&pair.server);
    RUN_UNTIL(pair.caller.ended);
    assert_holds(&pair.caller.data, buf_span(&all));
}

static void test_a_server_keeps_the_connection_until_the_caller_closes_too(void **state) {
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 10);
    sink_close(&pair.server);
    channel_write(pair.caller.channel, hex("8185" MASKED_HELLO));
    assert_caller_gets(&pair, "8802 03e8");
    loop_step();
    assert_false(pair.caller.ended);
    channel_write(pair.caller.channel, hex("8880 00000000"));
    RUN_UNTIL(pair.caller.ended);
    assert_int_equal(pair.caller.err.code, 0);
}

static void test_a_long_close_reason_is_cut_to_fit(void **state) {
    AUTO_PAIR struct pair pair;
    AUTO_FREE char *reason = xasprintf("denied%0116dé and more", 0);
    pair_init(&pair, 0);
    speak_websocket(&pair.caller);
    websocket_set_close_reason(pair.server.channel, WEBSOCKET_POLICY, reason);
    sink_close(&pair.server);
    RUN_UNTIL(pair.caller.ended);
    assert_int_equal(strlen(strstr(pair.caller.err.message, "denied")), 122);
}

static void test_paced_bytes_count_as_queued_until_the_caller_confirms_them(void **state) {
    static const uint8_t zeros[16 * KIB];
    AUTO_PAIR struct pair pair;
    pair_init(&pair, 0);
    websocket_pace(pair.server.channel);
    assert_caller_gets(&pair, "8908 0000000000000000");
    channel_deliver(pair.server_link, hex("8a88 00000000 0000000000000000"));
    channel_write(pair.server.channel, span_of(zeros, sizeof(zeros)));
    RUN_UNTIL(pair.caller.data.len > sizeof(zeros));
    assert_int_equal(channel_queued(pair.server.channel), sizeof(zeros));
    pair.server.drained = false;
    channel_deliver(pair.server_link, hex("8a88 00000000 0000000000004000"));
    assert_int_equal(channel_queued(pair.server.channel), 0);
    RUN_UNTIL(pair.server.drained);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_a_header_has_the_shortest_length_and_is_read_only_when_whole),
        loop_test(test_masking_carries_on_across_every_cut),
        loop_test(test_fragments_around_a_ping_make_one_message_wherever_they_are_cut),
        loop_test(test_a_server_answers_a_bad_frame_with_its_close_code),
        loop_test(test_a_client_answers_a_bad_frame_with_its_close_code),
        loop_test(test_every_ping_is_answered_while_output_waits),
        loop_test(test_pongs_for_a_peer_that_does_not_read_are_bounded),
        loop_test(test_messages_stay_apart_and_ahead_of_the_close_while_paused),
        loop_test(test_a_websocket_is_charged_three_descriptors),
        loop_test(test_a_stream_arrives_whole_both_ways_and_before_the_close),
        loop_test(test_a_server_keeps_the_connection_until_the_caller_closes_too),
        loop_test(test_a_long_close_reason_is_cut_to_fit),
        loop_test(test_paced_bytes_count_as_queued_until_the_caller_confirms_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
