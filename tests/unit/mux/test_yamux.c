#include "tests/unit/channels.h"

#include "mux/flight.h"
#include "mux/yamux.h"

#define WINDOW (256 * KIB)
#define STREAMS 4
#define OPEN_1 "0001 0001 00000001 00000000"
#define ACK_1 "0001 0002 00000001 00000000"
#define FIN_1 "0001 0004 00000001 00000000"

struct side {
    struct wire wire;
    struct yamux *session;
    struct sink streams[STREAMS];
    size_t stream_count;
    struct error failure;
};

static struct sink *adopt(struct side *side, struct channel *stream) {
    assert_true(side->stream_count < STREAMS);
    sink_listen(&side->streams[side->stream_count], stream);
    return &side->streams[side->stream_count++];
}

static void on_stream(void *ctx, struct channel *stream) {
    adopt(ctx, stream);
}

static void on_failure(void *ctx, const struct error *err) {
    ((struct side *)ctx)->failure = *err;
}

static void side_init(struct side *side, bool dialled) {
    static const struct yamux_events events = {on_stream, on_failure};
    *side = (struct side){0};
    side->session = yamux_new(wire_init(&side->wire), dialled, &events, side);
}

static void side_deinit(struct side *side) {
    yamux_close(side->session);
    for (size_t i = 0; i < side->stream_count; i++)
        sink_close(&side->streams[i]);
}

#define AUTO_SIDE CLEANUP(side_deinit)

static struct sink *open_stream(struct side *side) {
    return adopt(side, yamux_open(side->session));
}

static void feed(struct side *side, const char *frames) {
    channel_deliver(&side->wire.channel, hex(frames));
    loop_step();
}

static void exchange(struct side *a, struct side *b) {
    for (loop_step(); a->wire.sent.len || b->wire.sent.len; loop_step()) {
        wire_carry(&a->wire, &b->wire, SIZE_MAX);
        wire_carry(&b->wire, &a->wire, SIZE_MAX);
    }
}

static void write_zeros(const struct sink *stream, size_t len) {
    AUTO_FREE void *zeros = xcalloc(len, 1);
    channel_write(stream->channel, span_of(zeros, len));
}

static void test_a_stream_is_announced_with_its_first_byte_and_finished_once(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, true);
    struct sink *unused = open_stream(&side), *used = open_stream(&side);
    sink_close(unused);
    assert_int_equal(side.wire.sent.len, 0);
    channel_write(used->channel, hex("05"));
    sink_close(used);
    feed(&side, "0001 0002 00000003 00000000  0001 0004 00000003 00000000");
    assert_holds(&side.wire.sent, hex("0001 0001 00000003 00000000  0000 0000 00000003 00000001 05"
                                      "0001 0004 00000003 00000000"));
}

static void test_frames_read_the_same_wherever_they_are_cut(void **state) {
    const char *frames = OPEN_1 "0000 0000 00000001 00000002 6869"
                                "0002 0001 00000000 00000007"     /* ping */
                                "0000 0000 00000009 00000001 ff"  /* no such stream */
                                "0000 0004 00000001 00000001 21"; /* data with FIN */
    for (size_t cut = 0; cut <= hex(frames).len; cut++) {
        AUTO_SIDE struct side side;
        side_init(&side, false);
        deliver_split(&side.wire.channel, hex(frames), cut);
        RUN_UNTIL(side.streams[0].ended);
        assert_int_equal(side.streams[0].err.code, 0);
        assert_holds(&side.streams[0].data, span_of_text("hi!"));
        assert_holds(&side.wire.sent, hex(ACK_1 "0002 0002 00000000 00000007"));
    }
}

static void test_streams_lose_nothing_under_random_writes_cuts_and_pauses(void **state) {
    for (uint64_t round = 1; round <= 5; round++) {
        uint64_t seed = round * 0x9e3779b97f4a7c15;
        AUTO_SIDE struct side a, b;
        struct buf written[2][STREAMS] = {0};
        struct side *sides[] = {&a, &b};
        side_init(&a, true);
        side_init(&b, false);
        for (size_t i = 0; i < STREAMS; i++) {
            append_random(&written[0][i], 1, &seed);
            channel_write(open_stream(&a)->channel, buf_span(&written[0][i]));
        }
        exchange(&a, &b);
        for (int step = 0; step < 400; step++) {
            uint32_t from = random_below(&seed, 2), i = random_below(&seed, STREAMS);
            size_t len = random_below(&seed, 1U << random_below(&seed, 20));
            struct channel *stream = sides[from]->streams[i].channel;
            append_random(&written[from][i], len, &seed);
            struct span all = buf_span(&written[from][i]);
            channel_write(stream, span_of(all.data + all.len - len, len));
            channel_pause(stream, random_below(&seed, 3) == 0);
            wire_carry(&sides[from]->wire, &sides[!from]->wire, random_below(&seed, 100000));
            loop_step();
        }
        for (size_t i = 0; i < STREAMS; i++) {
            channel_pause(a.streams[i].channel, false);
            channel_pause(b.streams[i].channel, false);
        }
        exchange(&a, &b);
        for (size_t from = 0; from < 2; from++)
            for (size_t i = 0; i < STREAMS; i++) {
                assert_holds(&sides[!from]->streams[i].data, buf_span(&written[from][i]));
                buf_clear(&written[from][i]);
            }
    }
}

static void test_a_paused_stream_takes_one_window_and_delays_no_other(void **state) {
    AUTO_SIDE struct side a, b;
    side_init(&a, true);
    side_init(&b, false);
    struct sink *flood = open_stream(&a);
    write_zeros(flood, 1);
    exchange(&a, &b);
    channel_pause(b.streams[0].channel, true);
    write_zeros(flood, 4 * WINDOW - 1);
    channel_write(open_stream(&a)->channel, span_of_text("key"));
    exchange(&a, &b);
    assert_holds(&b.streams[1].data, span_of_text("key"));
    assert_int_equal(channel_queued(flood->channel), 3 * WINDOW);

    sink_close(flood);
    channel_pause(b.streams[0].channel, false);
    exchange(&a, &b);
    assert_int_equal(b.streams[0].data.len, 4 * WINDOW);
    assert_true(b.streams[0].ended);
    assert_int_equal(b.streams[0].err.code, 0);
}

static void test_a_keystroke_overtakes_a_backlog_in_a_widened_stream(void **state) {
    AUTO_SIDE struct side a, b;
    side_init(&a, true);
    side_init(&b, false);
    struct sink *flood = open_stream(&a);
    write_zeros(flood, 1);
    exchange(&a, &b);
    yamux_widen(b.streams[0].channel, 8 * MIB);
    exchange(&a, &b);
    write_zeros(flood, 8 * MIB - 1);
    loop_step();
    channel_write(open_stream(&a)->channel, span_of_text("k"));
    for (; !b.streams[1].data.len; loop_step())
        wire_carry(&a.wire, &b.wire, KIB);
    assert_in_range(b.streams[0].data.len, 1, MIB);

    /* The rest needs no more credit. */
    for (; a.wire.sent.len; loop_step())
        wire_carry(&a.wire, &b.wire, SIZE_MAX);
    assert_int_equal(b.streams[0].data.len, 8 * MIB);
    assert_true(flood->drained);
}

static void test_a_reset_fails_only_its_own_stream(void **state) {
    AUTO_SIDE struct side a, b;
    side_init(&a, true);
    side_init(&b, false);
    write_zeros(open_stream(&a), 1);
    write_zeros(open_stream(&a), 1);
    yamux_reset(TAKE(a.streams[0].channel));
    exchange(&a, &b);
    assert_contains(b.streams[0].err.message, "reset");
    assert_false(b.streams[1].ended);
    assert_int_equal(b.failure.code, 0);
}

static void test_breaking_the_rules_fails_the_session_and_its_streams(void **state) {
    static const char *const cases[][2] = {
        {"0101 0001 00000003 00000000", "does not speak yamux"},
        {"0004 0000 00000000 00000000", "does not speak yamux"},
        {OPEN_1, "cannot be opened"},
        {"0001 0001 00000002 00000000", "cannot be opened"},
        {"0001 0001 00000000 00000000", "cannot be opened"},
        {"0000 0000 00000001 00040001", "exceeded its window"},
        {"0003 0000 00000000 00000001", "gave up"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_SIDE struct side side;
        side_init(&side, false);
        feed(&side, OPEN_1);
        feed(&side, cases[i][0]);
        assert_contains(side.failure.message, cases[i][1]);
        assert_int_equal(side.streams[0].err.code, ERR_UNKNOWN_OUTCOME);
    }
}

static void test_a_cut_transport_is_never_a_clean_end(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, false);
    feed(&side, OPEN_1 "0000 0000 00000001 00000009 6869");
    channel_end(&side.wire.channel);
    RUN_UNTIL(side.streams[0].ended);
    assert_int_equal(side.streams[0].err.code, ERR_UNKNOWN_OUTCOME);
}

static void test_after_go_away_old_streams_go_on_and_new_ones_fail(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, false);
    feed(&side, OPEN_1 "0003 0000 00000000 00000000  0000 0000 00000001 00000001 21" FIN_1);
    assert_holds(&side.streams[0].data, span_of_text("!"));
    struct sink *late = open_stream(&side);
    write_zeros(late, 1);
    RUN_UNTIL(late->ended);
    assert_int_equal(late->err.code, ERR_UNAVAILABLE);
}

static void test_beside_a_terminal_other_streams_wait_for_the_peers_answers(void **state) {
    AUTO_SIDE struct side a, b;
    side_init(&a, true);
    side_init(&b, false);
    struct sink *terminal = open_stream(&a), *bulk = open_stream(&a);
    yamux_set_terminal(terminal->channel);
    write_zeros(bulk, WINDOW);
    for (loop_step(); a.wire.sent.len; loop_step())
        wire_carry(&a.wire, &b.wire, SIZE_MAX);
    assert_int_equal(b.streams[0].data.len, FLIGHT_MIN_BYTES);

    channel_write(terminal->channel, hex("6b"));
    write_zeros(terminal, 4 * FLIGHT_MIN_BYTES);
    loop_step();
    wire_carry(&a.wire, &b.wire, SIZE_MAX);
    assert_int_equal(b.streams[1].data.len, 1 + 4 * FLIGHT_MIN_BYTES);
    assert_int_equal(b.streams[0].data.len, FLIGHT_MIN_BYTES);

    exchange(&a, &b);
    assert_int_equal(b.streams[0].data.len, WINDOW);
    yamux_tick(a.session);
    assert_false(yamux_was_congested(a.session, 1000)); /* marks are not the pings of ticks */
}

static void test_a_tick_makes_up_for_answers_that_were_dropped(void **state) {
    AUTO_SIDE struct side a, b;
    side_init(&a, true);
    side_init(&b, false);
    yamux_set_terminal(open_stream(&a)->channel);
    write_zeros(open_stream(&a), WINDOW);
    for (loop_step(); a.wire.sent.len; loop_step())
        wire_carry(&a.wire, &b.wire, SIZE_MAX);
    buf_clear(&b.wire.sent);
    yamux_tick(a.session);
    exchange(&a, &b);
    assert_int_equal(b.streams[0].data.len, WINDOW);
}

static void test_the_bound_ends_with_the_last_terminal(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, true);
    struct sink *terminal = open_stream(&side), *bulk = open_stream(&side);
    yamux_set_terminal(terminal->channel);
    write_zeros(bulk, WINDOW / 2);
    loop_step();
    assert_int_not_equal(channel_queued(bulk->channel), 0);
    sink_close(terminal);
    loop_step();
    assert_int_equal(channel_queued(bulk->channel), 0);
}

static void test_an_idle_peer_is_pinged_only_when_silent(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, true);
    assert_int_equal(yamux_tick(side.session), 1);
    assert_int_equal(yamux_tick(side.session), 2);
    assert_holds(&side.wire.sent, hex("0002 0001 00000000 00000000  0002 0001 00000000 00000001"));
    feed(&side, "0002 0002 00000000 00000000");
    assert_int_equal(yamux_tick(side.session), 0);
    assert_int_equal(side.wire.sent.len, 0);
}

static void test_a_peer_that_sends_data_is_pinged_and_may_prove_congested(void **state) {
    AUTO_SIDE struct side side;
    side_init(&side, true);
    feed(&side, "0000 0000 00000009 00000003 61");
    assert_int_equal(yamux_tick(side.session), 0);
    assert_holds(&side.wire.sent, hex("0002 0001 00000000 00000000"));
    assert_false(yamux_was_congested(side.session, 1000));
    feed(&side, "62");
    assert_int_equal(yamux_tick(side.session), 0);
    assert_true(yamux_was_congested(side.session, 1000));
}

static void test_a_stream_past_the_limit_is_refused_and_the_rest_go_on(void **state) {
    static struct channel *others[YAMUX_MAX_STREAMS - 1];
    AUTO_SIDE struct side side;
    side_init(&side, false);
    feed(&side, OPEN_1);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        others[i] = yamux_open(side.session);
    struct sink *own = open_stream(&side);
    RUN_UNTIL(own->err.code);
    assert_string_equal(own->err.message, "the link takes no more streams");
    feed(&side, "0001 0001 00000003 00000000  0000 0000 00000001 00000001 61");
    assert_holds(&side.wire.sent, hex(ACK_1 "0001 0008 00000003 00000000"));
    assert_holds(&side.streams[0].data, span_of_text("a"));
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        channel_close(others[i]);
    feed(&side, "0001 0001 00000005 00000000");
    assert_int_equal(side.stream_count, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(test_a_stream_is_announced_with_its_first_byte_and_finished_once),
        loop_test(test_frames_read_the_same_wherever_they_are_cut),
        loop_test(test_streams_lose_nothing_under_random_writes_cuts_and_pauses),
        loop_test(test_a_paused_stream_takes_one_window_and_delays_no_other),
        loop_test(test_a_keystroke_overtakes_a_backlog_in_a_widened_stream),
        loop_test(test_a_reset_fails_only_its_own_stream),
        loop_test(test_breaking_the_rules_fails_the_session_and_its_streams),
        loop_test(test_a_cut_transport_is_never_a_clean_end),
        loop_test(test_after_go_away_old_streams_go_on_and_new_ones_fail),
        loop_test(test_beside_a_terminal_other_streams_wait_for_the_peers_answers),
        loop_test(test_a_tick_makes_up_for_answers_that_were_dropped),
        loop_test(test_the_bound_ends_with_the_last_terminal),
        loop_test(test_an_idle_peer_is_pinged_only_when_silent),
        loop_test(test_a_peer_that_sends_data_is_pinged_and_may_prove_congested),
        loop_test(test_a_stream_past_the_limit_is_refused_and_the_rest_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
