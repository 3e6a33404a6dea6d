#include "mux/flight.h"

/* The bound is what the path delivers in two round trips, so that it can double with each, and in
 * this time more, for which a busy peer may not run. */
#define QUEUE_US 600
#define BOUNDED_PEER_QUEUE_US 5000 /* beyond a round trip, at most, even on a busy machine */
#define MAX_BYTES (256 * MIB)
#define MARKS_PER_LIMIT 4
/* Between busy processes, bytes move in bursts at many times their rate. */
#define MIN_SAMPLE_US 10000
/* A rate is forgotten after one or two periods. */
#define MIN_PERIOD_US 500000
#define ROUND_TRIPS_PER_PERIOD 4
#define PROBE_EVERY_US 10000000

static size_t limit_of(const struct flight *flight) {
    return MAX(flight->limit, FLIGHT_MIN_BYTES);
}

static uint16_t unanswered(const struct flight *flight) {
    return (uint16_t)(flight->next_mark - flight->first_mark);
}

size_t flight_room(const struct flight *flight) {
    size_t limit = limit_of(flight), on_its_way = flight->sent - flight->delivered;
    if (flight->is_probing || on_its_way >= limit)
        return 0;
    return limit / MARKS_PER_LIMIT;
}

void flight_add(struct flight *flight, size_t bytes) {
    flight->sent += bytes;
}

bool flight_needs_mark(const struct flight *flight) {
    if (flight->is_probing && flight->sent == flight->delivered)
        return !unanswered(flight);
    return unanswered(flight) < FLIGHT_MAX_MARKS &&
           flight->sent - flight->marked >= MAX(flight_room(flight), 1);
}

uint16_t flight_mark(struct flight *flight, uint64_t now_us) {
    bool is_probe = flight->is_probing && flight->sent == flight->delivered;
    flight->marked = flight->sent;
    flight->marks[flight->next_mark % FLIGHT_MAX_MARKS] =
        (struct flight_mark){now_us, flight->sent, flight->received, flight->since, is_probe};
    return flight->next_mark++;
}

bool flight_repeat_mark(struct flight *flight, uint16_t *number) {
    *number = (uint16_t)(flight->next_mark - 1);
    struct flight_mark *mark = &flight->marks[*number % FLIGHT_MAX_MARKS];
    mark->is_probe = false; /* the answer may be to either */
    return unanswered(flight);
}

/* Only a mark that met no queue either way can show that the path has become longer. */
static void measure_round_trip(struct flight *flight, const struct flight_mark *mark,
                               uint64_t now_us) {
    uint64_t took_us = MAX(now_us - mark->sent_at_us, 1);
    bool met_no_queue = mark->is_probe && flight->received - mark->received < FLIGHT_MIN_BYTES / 2;
    if (met_no_queue || !flight->round_trip_us || took_us < flight->round_trip_us)
        flight->round_trip_us = took_us;
    uint64_t waited_us = took_us - flight->round_trip_us;
    if (mark->is_probe)
        flight->peer_queue_us =
            waited_us > flight->round_trip_us + BOUNDED_PEER_QUEUE_US ? waited_us : 0;
    else
        flight->peer_queue_us = MIN(flight->peer_queue_us, 2 * waited_us);
}

static void measure_rate(struct flight *flight, const struct flight_mark *mark, uint64_t now_us) {
    if (now_us - flight->period_began_us >=
        MAX(MIN_PERIOD_US, ROUND_TRIPS_PER_PERIOD * flight->round_trip_us)) {
        flight->best_rates[1] = flight->best_rates[0];
        flight->best_rates[0] = 0;
        flight->period_began_us = now_us;
    }
    double rate = (double)(mark->sent - mark->since.delivered) /
                  (double)MAX(now_us - mark->since.at_us, MIN_SAMPLE_US);
    flight->best_rates[0] = MAX(flight->best_rates[0], rate);
}

void flight_confirm(struct flight *flight, uint16_t number, uint64_t now_us) {
    if ((uint16_t)(number - flight->first_mark) >= unanswered(flight))
        return;
    const struct flight_mark *mark = &flight->marks[number % FLIGHT_MAX_MARKS];
    if (mark->is_probe) {
        flight->is_probing = false;
        flight->next_probe_us = now_us + PROBE_EVERY_US;
    } else if (!flight_room(flight) && now_us >= flight->next_probe_us) {
        flight->is_probing = true;
    }
    measure_round_trip(flight, mark, now_us);
    measure_rate(flight, mark, now_us);
    flight->first_mark = (uint16_t)(number + 1);
    flight->delivered = mark->sent;
    if (now_us - flight->since.at_us >= MIN_SAMPLE_US)
        flight->since = (struct flight_point){flight->delivered, now_us};
    uint64_t span_us = 2 * flight->round_trip_us + flight->peer_queue_us * 5 / 4 + QUEUE_US;
    double limit = MAX(flight->best_rates[0], flight->best_rates[1]) * (double)span_us;
    flight->limit = (size_t)MIN(limit, (double)MAX_BYTES);
}
