#include "tests/unit/sockets.h"

#include "base/text.h"
#include "net/cipher.h"
#include "net/dial.h"

#define SERVER "server.global.nomad"
#define CLIENT "client.global.nomad"

struct pair {
    struct sink dialler, acceptor;
};

static struct identity ca, other_ca;

static void pair_init(struct pair *pair, struct link_options dial, struct link_options accept) {
    struct address address;
    struct listener *listener = listen_on_loopback(&address);
    sink_listen(&pair->dialler, link_dial(&address, &dial));
    sink_listen(&pair->acceptor, link_accept(accept_one(listener), &accept));
}

static void pair_deinit(struct pair *pair) {
    sink_close(&pair->dialler);
    sink_close(&pair->acceptor);
}

#define AUTO_PAIR CLEANUP(pair_deinit)

static void pair_init_trusting(struct pair *pair, bool tls) {
    AUTO_CONTEXT SSL_CTX *client = tls ? make_context(&ca, &ca, CLIENT, TLS_DIAL) : NULL;
    AUTO_CONTEXT SSL_CTX *server = tls ? make_context(&ca, &ca, SERVER, TLS_ACCEPT_MUTUAL) : NULL;
    pair_init(pair, (struct link_options){.tls = client, .server_name = SERVER, .tls_marker = 4},
              (struct link_options){.tls = server, .tls_marker = 4});
}

static void test_writes_of_any_size_arrive_in_order_both_ways(void **state) {
    for (int tls = 0; tls < 2; tls++) {
        uint64_t seed = 7;
        AUTO_PAIR struct pair pair;
        AUTO_BUF struct buf all = {0};
        pair_init_trusting(&pair, tls);
        append_random(&all, 4 * MIB, &seed);
        for (struct span rest = buf_span(&all); rest.len;) {
            struct span piece =
                span_take(&rest, random_below(&seed, 1U << random_below(&seed, 19)));
            channel_write(pair.dialler.channel, piece);
            channel_write(pair.acceptor.channel, piece);
            if (random_below(&seed, 3) == 0)
                loop_step();
        }
        RUN_UNTIL(pair.dialler.data.len >= all.len && pair.acceptor.data.len >= all.len);
        assert_holds(&pair.dialler.data, buf_span(&all));
        assert_holds(&pair.acceptor.data, buf_span(&all));
        assert_true(pair.dialler.opened && pair.dialler.drained);
    }
}

static void test_closing_with_input_unread_still_delivers_all_output(void **state) {
    for (int tls = 0; tls < 2; tls++) {
        AUTO_PAIR struct pair pair;
        AUTO_FREE void *zeros = xcalloc(8, MIB);
        pair_init_trusting(&pair, tls);
        channel_write(pair.dialler.channel, span_of_text("up"));
        RUN_UNTIL(pair.acceptor.data.len);
        channel_pause(pair.acceptor.channel, true);
        channel_write(pair.dialler.channel, span_of(zeros, 8 * MIB));
        channel_write(pair.acceptor.channel, span_of(zeros, 8 * MIB));
        loop_step();
        sink_close(&pair.acceptor);
        RUN_UNTIL(pair.dialler.ended);
        assert_int_equal(pair.dialler.err.code, 0);
        assert_int_equal(pair.dialler.data.len, 8 * MIB);
    }
}

static void write_last_word(void *ctx) {
    struct sink *sink = ctx;
    if (!sink->drained)
        channel_write(sink->channel, span_of_text("end"));
    sink->drained = true;
}

static void test_a_short_write_after_a_backlog_is_sent_unprompted(void **state) {
    static const struct channel_events events = {sink_on_data, sink_on_end,
                                                 .on_drained = write_last_word};
    AUTO_PAIR struct pair pair;
    AUTO_FREE void *zeros = xcalloc(8, MIB);
    pair_init_trusting(&pair, true);
    RUN_UNTIL(pair.dialler.opened && pair.acceptor.opened);
    channel_listen(pair.dialler.channel, &events, &pair.dialler);
    pair.dialler.drained = false;
    channel_write(pair.dialler.channel, span_of(zeros, 8 * MIB));
    RUN_UNTIL(pair.acceptor.data.len == 8 * MIB + strlen("end"));
}

static void test_each_end_learns_the_names_of_the_other(void **state) {
    AUTO_PAIR struct pair pair;
    CLEANUP(strings_clear) struct strings client = {0}, server = {0};
    pair_init_trusting(&pair, true);
    RUN_UNTIL(pair.dialler.opened && pair.acceptor.opened);
    assert_true(link_peer_names(pair.acceptor.channel, &client));
    assert_true(link_peer_names(pair.dialler.channel, &server));
    assert_true(strings_contain(&client, CLIENT) && !strings_contain(&client, SERVER));
    assert_true(strings_contain(&server, SERVER));
}

static void test_no_byte_passes_when_either_end_is_not_trusted(void **state) {
    const struct {
        const struct identity *client_issuer, *server_issuer;
        const char *expected_name, *cause;
    } cases[] = {
        {&ca, &other_ca, SERVER, "certificate is not accepted"},
        {&ca, &ca, "server.west.nomad", "hostname mismatch"},
        {&ca, &ca, NULL, "IP address mismatch"},
        {&other_ca, &ca, SERVER, "alert"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_CONTEXT SSL_CTX *client = make_context(&ca, cases[i].client_issuer, CLIENT, TLS_DIAL);
        AUTO_CONTEXT SSL_CTX *server =
            make_context(&ca, cases[i].server_issuer, SERVER, TLS_ACCEPT_MUTUAL);
        AUTO_PAIR struct pair pair;
        pair_init(&pair,
                  (struct link_options){.tls = client, .server_name = cases[i].expected_name},
                  (struct link_options){.tls = server});
        channel_write(pair.dialler.channel, span_of_text("secret"));
        channel_write(pair.acceptor.channel, span_of_text("secret"));
        RUN_UNTIL(pair.dialler.err.code && pair.acceptor.err.code);
        assert_contains(pair.dialler.err.message, cases[i].cause);
        assert_int_equal(pair.dialler.data.len + pair.acceptor.data.len, 0);
    }
}

static void test_a_plain_caller_of_a_tls_listener_is_named_as_such(void **state) {
    AUTO_CONTEXT SSL_CTX *server = make_context(&ca, &ca, SERVER, TLS_ACCEPT_MUTUAL);
    AUTO_PAIR struct pair pair;
    pair_init(&pair, (struct link_options){0}, (struct link_options){server, .tls_marker = 4});
    channel_write(pair.dialler.channel, hex("06"));
    RUN_UNTIL(pair.acceptor.ended && pair.dialler.ended);
    assert_contains(pair.acceptor.err.message, "does not use TLS");
}

static void test_a_link_can_be_closed_at_every_step_of_opening(void **state) {
    AUTO_CONTEXT SSL_CTX *client = make_context(&ca, &ca, CLIENT, TLS_DIAL);
    for (int steps = 0; steps < 6; steps++) {
        struct address address;
        struct listener *listener = listen_on_loopback(&address);
        struct sink dialler;
        text_copy(address.host, sizeof(address.host), steps % 2 ? "localhost" : "127.0.0.1");
        sink_listen(&dialler, link_dial(&address, &(struct link_options){.tls = client}));
        for (int i = 0; i < steps; i++)
            loop_step();
        sink_close(&dialler);
        listener_close(listener);
        loop_run();
        assert_false(dialler.opened || dialler.ended);
    }
}

static void test_handshakes_that_come_together_leave_the_loop_its_turns(void **state) {
    AUTO_CONTEXT SSL_CTX *client = make_context(&ca, &ca, CLIENT, TLS_DIAL);
    AUTO_CONTEXT SSL_CTX *server = make_context(&ca, &ca, SERVER, TLS_ACCEPT_MUTUAL);
    static struct sink acceptors[200];
    int diallers[ARRAY_SIZE(acceptors)];
    AUTO_BUF struct buf hello = {0};
    CLEANUP(cipher_deinit) struct cipher dialler;
    cipher_init(&dialler, client, SERVER, NULL, &hello);
    for (size_t i = 0; i < ARRAY_SIZE(acceptors); i++) {
        int fds[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
        assert_int_equal(send(fds[0], buf_span(&hello).data, hello.len, 0), hello.len);
        diallers[i] = fds[0];
        sink_listen(&acceptors[i], link_accept(fds[1], &(struct link_options){.tls = server}));
    }
    size_t answered = 0;
    while (answered < ARRAY_SIZE(acceptors)) {
        size_t before = answered;
        loop_step();
        answered = 0;
        for (size_t i = 0; i < ARRAY_SIZE(acceptors); i++)
            answered += recv(diallers[i], &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
        assert_true(before || answered < ARRAY_SIZE(acceptors) / 2);
    }
    for (size_t i = 0; i < ARRAY_SIZE(acceptors); i++) {
        sink_close(&acceptors[i]);
        close(diallers[i]);
    }
}

static void pass_records(struct cipher *from, struct cipher *to) {
    static uint8_t plain[2 * TLS_RECORD_BYTES];
    struct error ignored;
    size_t len;
    if (cipher_decrypt(to, buf_span(from->wire), plain, &len, &ignored) < 0)
        to->established = false;
    buf_clear(from->wire);
}

static const char *shake_hands(SSL_CTX *client, SSL_CTX *server, const char *name) {
    AUTO_BUF struct buf up = {0}, down = {0};
    CLEANUP(cipher_deinit) struct cipher dialler, acceptor;
    cipher_init(&dialler, client, name, NULL, &up);
    cipher_init(&acceptor, server, NULL, NULL, &down);
    for (int flight = 0; flight < 2; flight++) {
        pass_records(&dialler, &acceptor);
        pass_records(&acceptor, &dialler);
    }
    return !dialler.established ? "refused" : SSL_session_reused(dialler.ssl) ? "resumed" : "full";
}

static void test_a_session_is_resumed_only_under_the_name_that_was_verified(void **state) {
    AUTO_CONTEXT SSL_CTX *client = make_context(&ca, &ca, CLIENT, TLS_DIAL);
    AUTO_CONTEXT SSL_CTX *server = make_context(&ca, &ca, SERVER, TLS_ACCEPT_MUTUAL);
    AUTO_CONTEXT SSL_CTX *renewed = make_context(&ca, &ca, SERVER, TLS_ACCEPT_MUTUAL);
    assert_string_equal(shake_hands(client, server, SERVER), "full");
    assert_string_equal(shake_hands(client, server, SERVER), "resumed");
    assert_string_equal(shake_hands(client, server, "server.west.nomad"), "refused");
    assert_string_equal(shake_hands(client, server, "127.0.0.1"), "refused");
    assert_string_equal(shake_hands(client, server, SERVER), "resumed");
    assert_string_equal(shake_hands(client, renewed, SERVER), "full");
}

static void test_redialling_slows_and_waits_longer_with_each_round_of_servers(void **state) {
    struct redial redial = {0};
    for (int attempt = 0; attempt < 3; attempt++) {
        assert_in_range(redial_pause_ms(&redial, 3), 0, 99);
        assert_int_equal(redial_timeout_ms(&redial), 4000);
    }
    redial_pause_ms(&redial, 3);
    assert_int_equal(redial_timeout_ms(&redial), 8000);
    unsigned quarters[4] = {0};
    for (int attempt = 0; attempt < 1000; attempt++)
        quarters[redial_pause_ms(&redial, 3) / 1000]++;
    for (size_t i = 0; i < ARRAY_SIZE(quarters); i++)
        assert_in_range(quarters[i], 150, 350);
    assert_int_equal(redial_timeout_ms(&redial), 30000);
}

static void test_addresses_are_read_as_users_write_them(void **state) {
    static const char *const cases[][2] = {
        {"host", "host:7"}, {"host:1", "host:1"}, {"::1", "[::1]:7"}, {"[::1]:2", "[::1]:2"},
        {"", NULL},         {":1", NULL},         {"host:", NULL},    {"host:65536", NULL},
        {"[::1", NULL},     {"[::1]x", NULL},     {"a b", NULL},      {"user@host", NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct address address;
        struct error err;
        assert_int_equal(address_parse(cases[i][0], 7, &address, &err), cases[i][1] ? 0 : -1);
        if (cases[i][1]) {
            AUTO_FREE char *text = address_format(&address);
            assert_string_equal(text, cases[i][1]);
        }
    }
}

static void test_link_local_addresses_are_known_in_each_form(void **state) {
    static const struct {
        const char *host;
        bool is_link_local;
    } cases[] = {
        {"169.254.0.0", true},
        {"169.254.255.255", true},
        {"::ffff:169.254.1.1", true},
        {"fe80::1", true},
        {"febf::1", true},
        {"fd00:ec2::254", true},
        {"169.253.255.255", false},
        {"169.255.0.0", false},
        {"127.0.0.1", false},
        {"::ffff:10.0.0.1", false},
        {"fec0::1", false},
        {"fd00:ec2::253", false},
        {"2001:db8::a9fe:101", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct addrinfo *parsed;
        struct sockaddr_storage socket = {0};
        struct address address;
        struct error err;
        assert_int_equal(address_parse(cases[i].host, 0, &address, &err), 0);
        assert_int_equal(address_resolve(&address, AI_NUMERICHOST, &parsed), 0);
        memcpy(&socket, parsed->ai_addr, parsed->ai_addrlen);
        freeaddrinfo(parsed);
        assert_int_equal(address_is_link_local(&socket), cases[i].is_link_local);
    }
}

static int make_cas(void **state) {
    make_ca(&ca);
    make_ca(&other_ca);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_writes_of_any_size_arrive_in_order_both_ways),
        loop_test(test_closing_with_input_unread_still_delivers_all_output),
        loop_test(test_a_short_write_after_a_backlog_is_sent_unprompted),
        loop_test(test_each_end_learns_the_names_of_the_other),
        loop_test(test_no_byte_passes_when_either_end_is_not_trusted),
        loop_test(test_a_plain_caller_of_a_tls_listener_is_named_as_such),
        loop_test(test_a_link_can_be_closed_at_every_step_of_opening),
        loop_test(test_handshakes_that_come_together_leave_the_loop_its_turns),
        loop_test(test_a_session_is_resumed_only_under_the_name_that_was_verified),
        loop_test(test_redialling_slows_and_waits_longer_with_each_round_of_servers),
        loop_test(test_addresses_are_read_as_users_write_them),
        loop_test(test_link_local_addresses_are_known_in_each_form),
    };
    return cmocka_run_group_tests(tests, make_cas, NULL);
}
