#include "tests/unit/unit.h"

#include "mux/flight.h"

#define MS UINT64_C(1000)
#define SECOND (1000 * MS)
#define MEGABIT 0.125 /* in bytes a microsecond */

/* A sender that always has more, before a link with an endless buffer. The time is simulated. */
struct path {
    double rate;
    uint64_t round_trip_us, peer_queue_us;
    struct flight flight;
    uint64_t now_us, answered_at_us[FLIGHT_MAX_MARKS];
    double idle_at_us; /* when the link will have sent its queue */
};

struct outcome {
    uint64_t percent_used, longest_queue_us;
};

static void mark_if_needed(struct path *path) {
    if (flight_needs_mark(&path->flight))
        path->answered_at_us[flight_mark(&path->flight, path->now_us) % FLIGHT_MAX_MARKS] =
            MAX((uint64_t)path->idle_at_us, path->now_us) + path->round_trip_us +
            path->peer_queue_us;
}

static struct outcome run(struct path *path, uint64_t duration_us) {
    struct flight *flight = &path->flight;
    uint64_t began_us = path->now_us, delivered = flight->delivered, longest_us = 0;
    while (path->now_us < began_us + duration_us) {
        mark_if_needed(path);
        size_t piece = MIN(flight_room(flight), 128 * KIB);
        if (piece) {
            flight_add(flight, piece);
            path->idle_at_us =
                MAX(path->idle_at_us, (double)path->now_us) + (double)piece / path->rate;
            longest_us = MAX(longest_us, (uint64_t)path->idle_at_us - path->now_us);
            continue;
        }
        assert_int_not_equal(flight->first_mark, flight->next_mark); /* or it would wait for good */
        path->now_us =
            MAX(path->now_us, path->answered_at_us[flight->first_mark % FLIGHT_MAX_MARKS]);
        flight->received += path->peer_queue_us ? 64 * KIB : 0;
        flight_confirm(flight, flight->first_mark, path->now_us);
    }
    double capacity = path->rate * (double)(path->now_us - began_us);
    return (struct outcome){(uint64_t)(100 * (double)(flight->delivered - delivered) / capacity),
                            longest_us};
}

static void test_any_path_is_kept_busy_with_a_short_queue(void **state) {
    static const struct {
        double rate;
        uint64_t round_trip_us, longest_queue_us;
    } cases[] = {
        {MEGABIT, MS, 100 * MS},           {MEGABIT, 100 * MS, 260 * MS},
        {100 * MEGABIT, MS, 3 * MS},       {2000 * MEGABIT, 50 * MS, 110 * MS},
        {10000 * MEGABIT, 50, 3 * MS / 2},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct path path = {cases[i].rate, .round_trip_us = cases[i].round_trip_us};
        run(&path, 2 * SECOND);
        struct outcome outcome = run(&path, 60 * SECOND);
        assert_in_range(outcome.percent_used, 95, 101);
        assert_in_range(outcome.longest_queue_us, 0, cases[i].longest_queue_us);
    }
}

static void test_the_queue_is_short_again_after_the_link_slows_down(void **state) {
    struct path path = {100 * MEGABIT, .round_trip_us = 10 * MS};
    run(&path, SECOND);
    path.rate = MEGABIT;
    run(&path, 5 * SECOND);
    assert_in_range(run(&path, 20 * SECOND).longest_queue_us, 0, 100 * MS);
}

static void test_the_link_is_busy_again_after_the_path_grows_longer(void **state) {
    struct path path = {100 * MEGABIT, .round_trip_us = MS};
    run(&path, SECOND);
    path.round_trip_us = 50 * MS;
    run(&path, 12 * SECOND);
    assert_in_range(run(&path, 20 * SECOND).percent_used, 95, 101);
}

static void test_the_link_stays_busy_while_answers_wait_behind_the_peers_data(void **state) {
    struct path path = {100 * MEGABIT, .round_trip_us = MS};
    run(&path, SECOND);
    path.peer_queue_us = 20 * MS;
    run(&path, 12 * SECOND);
    struct outcome outcome = run(&path, 20 * SECOND);
    assert_in_range(outcome.percent_used, 90, 101);
    assert_in_range(outcome.longest_queue_us, 0, 2 * path.peer_queue_us);
    path.peer_queue_us = 0;
    run(&path, 11 * SECOND);
    assert_in_range(run(&path, SECOND).longest_queue_us, 0, 3 * MS);
}

/* Fills a new flight, and returns the number of the probe that follows once it has drained. */
static uint16_t begin_probe(struct flight *flight) {
    flight_add(flight, FLIGHT_MIN_BYTES);
    flight_confirm(flight, flight_mark(flight, 0), MS);
    assert_true(flight_needs_mark(flight));
    return flight_mark(flight, MS);
}

static void test_a_probe_travels_alone(void **state) {
    struct flight flight = {0};
    uint16_t probe = begin_probe(&flight);
    assert_int_equal(flight_room(&flight), 0);
    assert_false(flight_needs_mark(&flight));
    flight_confirm(&flight, probe, 51 * MS);
    assert_int_equal(flight.round_trip_us, 50 * MS);
    assert_int_not_equal(flight_room(&flight), 0);
}

static void test_the_peers_queue_is_not_taken_for_a_longer_path(void **state) {
    struct flight flight = {0};
    uint16_t probe = begin_probe(&flight);
    flight.received += 64 * KIB;
    flight_confirm(&flight, probe, SECOND);
    assert_int_equal(flight.round_trip_us, MS);
}

static void test_a_lost_answer_is_asked_for_again_and_is_no_round_trip(void **state) {
    struct flight flight = {0};
    uint16_t probe = begin_probe(&flight), repeated;
    assert_true(flight_repeat_mark(&flight, &repeated));
    assert_int_equal(repeated, probe);
    flight_confirm(&flight, repeated, 5 * SECOND);
    assert_int_equal(flight.round_trip_us, MS);
    assert_false(flight_repeat_mark(&flight, &repeated));
    assert_true(flight_needs_mark(&flight));
}

static void test_only_an_awaited_answer_counts(void **state) {
    struct flight flight = {0};
    flight_add(&flight, KIB);
    uint16_t first = flight_mark(&flight, 0);
    flight_add(&flight, KIB);
    uint16_t second = flight_mark(&flight, 0);
    flight_confirm(&flight, second + 1, MS);
    assert_int_equal(flight.delivered, 0);
    flight_confirm(&flight, second, MS);
    flight_confirm(&flight, first, MS); /* Go's yamux may answer out of order */
    assert_int_equal(flight.delivered, 2 * KIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_path_is_kept_busy_with_a_short_queue),
        cmocka_unit_test(test_the_queue_is_short_again_after_the_link_slows_down),
        cmocka_unit_test(test_the_link_is_busy_again_after_the_path_grows_longer),
        cmocka_unit_test(test_the_peers_queue_is_not_taken_for_a_longer_path),
        cmocka_unit_test(test_a_probe_travels_alone),
        cmocka_unit_test(test_the_link_stays_busy_while_answers_wait_behind_the_peers_data),
        cmocka_unit_test(test_a_lost_answer_is_asked_for_again_and_is_no_round_trip),
        cmocka_unit_test(test_only_an_awaited_answer_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
