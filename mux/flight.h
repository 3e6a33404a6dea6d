/* Bounds the bytes that are on their way to a peer, wherever they wait: in this process, in either
 * kernel or in the network. The sender puts marks among them, which the peer answers. The answers
 * give the rate of delivery and the round trip, and the bound is what keeps the path busy at that
 * rate with only a short queue. It does no I/O, and is told the time.
 */
#pragma once

#include "base/buf.h"

/* The bound at first, and on the slowest link. */
#define FLIGHT_MIN_BYTES (8 * KIB)
#define FLIGHT_MAX_MARKS 16

/* A rate is measured from such a point. */
struct flight_point {
    uint64_t delivered, at_us;
};

struct flight_mark {
    uint64_t sent_at_us, sent, received;
    struct flight_point since;
    bool is_probe;
};

/* Starts zeroed. */
struct flight {
    uint64_t sent, marked, delivered; /* offsets */
    struct flight_point since;
    uint64_t received; /* from the peer; the owner counts them */
    struct flight_mark marks[FLIGHT_MAX_MARKS];
    uint16_t first_mark, next_mark; /* of those that are unanswered */

    uint64_t round_trip_us; /* with no queue; 0 if unknown */
    uint64_t peer_queue_us; /* how long answers wait behind the data of a peer that has no bound */
    /* From time to time a full path drains, and one mark travels alone to measure that. Data
     * behind it would share its TLS record, and delay it too. */
    bool is_probing;
    uint64_t next_probe_us;
    double best_rates[2]; /* bytes a microsecond, in this period and the last */
    uint64_t period_began_us;
    size_t limit;
};

/* How many bytes may be sent now, in one piece. */
size_t flight_room(const struct flight *flight);
void flight_add(struct flight *flight, size_t bytes);
/* Ask before and after each piece, and when there is no room for one. */
bool flight_needs_mark(const struct flight *flight);
/* Returns the number with which the peer must answer. */
uint16_t flight_mark(struct flight *flight, uint64_t now_us);
/* For a peer that may have dropped an answer: whether one is awaited, and its number. */
bool flight_repeat_mark(struct flight *flight, uint16_t *number);
/* Also settles all earlier marks. Ignores a number that is not awaited. */
void flight_confirm(struct flight *flight, uint16_t number, uint64_t now_us);
