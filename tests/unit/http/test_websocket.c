#include "tests/unit/channels.h"

#include "http/websocket.h"
#include "http/websocket_frame.h"
#include "net/link.h"

#define MASKED_HELLO "37fa213d 7f9f4d5158" /* RFC 6455, section 5.7 */

/* A server's WebSocket, and the bare link of its caller. */
struct pair {
    struct sink server, caller;
    struct channel *server_link;
};

static void pair_init(struct pair *pair, size_t message_limit) {
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    pair->server_link = link_accept(fds[0], &(struct link_options){0});
    sink_listen(&pair->server,
                websocket_new(pair->server_link,
                              &(struct websocket_options){.message_limit = message_limit}));
    sink_listen(&pair->caller, link_accept(fds[1], &(struct link_options){0}));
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

static void assert_caller_gets(struct pair *pair, const char *frames) {
    RUN_UNTIL(pair->caller.data.len >= hex(frames).len);
    assert_holds(&pair->caller.data, hex(frames));
}

static void test_the_accept_key_is_that_of_the_rfc(void **state) {
    AUTO_FREE char *key = websocket_accept_key("dGhlIHNhbXBsZSBub25jZQ==");
    assert_string_equal(key, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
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
        struct error err;
        for (size_t len = 0; len <= size; len++)
            assert_int_equal(websocket_header_read(span_of(bytes, len), &header, &err),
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

static void test_a_bad_frame_fails_the_channel(void **state) {
    static const char *const frames[] = {
        "8105 48656c6c6f",                   /* not masked */
        "c180 00000000",                     /* a reserved bit */
        "8380 00000000",                     /* an unknown opcode */
        "0980 00000000",                     /* a ping in fragments */
        "89fe 007e 00000000",                /* a long ping */
        "81ff ffffffffffffffff 00000000",    /* over the limit */
        "0185" MASKED_HELLO "8086 00000000", /* over the limit together */
    };
    for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
        AUTO_PAIR struct pair pair;
        pair_init(&pair, 10);
        channel_write(pair.caller.channel, hex(frames[i]));
        RUN_UNTIL(pair.server.err.code);
        assert_int_equal(pair.server.data.len, 0);
    }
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
    assert_true(pair.server.drained);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_the_accept_key_is_that_of_the_rfc),
        loop_test(test_a_header_has_the_shortest_length_and_is_read_only_when_whole),
        loop_test(test_masking_carries_on_across_every_cut),
        loop_test(test_fragments_around_a_ping_make_one_message_wherever_they_are_cut),
        loop_test(test_a_bad_frame_fails_the_channel),
        loop_test(test_a_stream_arrives_whole_both_ways_and_before_the_close),
        loop_test(test_a_server_keeps_the_connection_until_the_caller_closes_too),
        loop_test(test_a_long_close_reason_is_cut_to_fit),
        loop_test(test_paced_bytes_count_as_queued_until_the_caller_confirms_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
