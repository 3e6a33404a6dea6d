/* One session in a home with no I/O, for the seeded simulation and the fuzz target. Every byte is a
 * function of its place, so one that is lost or doubled shows at once. */
#pragma once

#include "base/text.h"
#include "home/session_private.h"
#include "stream/native.h"
#include "tests/unit/unit.h"
#include "tests/unit/virtual_clock.h"

#define MAX_PEOPLE 16 /* each marks their input with four bits */
#define MAX_CHUNK_BYTES (20 * KIB)
#define SCRAMBLER 0x9e3779b97f4a7c15
#define EXIT_CODE 37
#define SESSION_ID "3f2a0000-0000-4000-8000-000000000000"

/* For loops over bytes, whose every comparison libFuzzer would trace. */
#ifdef __clang__
#define UNTRACED __attribute__((noinline, no_sanitize("coverage", "address", "undefined")))
#else
#define UNTRACED
#endif

static struct sessions sessions;

/* Sets `len` bytes to the output of that stream, from `place` on. */
UNTRACED static void fill_output(uint8_t *bytes, size_t len, unsigned stream, uint64_t place) {
    for (size_t i = 0; i < len; i++)
        bytes[i] = (uint8_t)((place + i) * SCRAMBLER >> 56 ^ stream);
}

UNTRACED static void fill_input(uint8_t *bytes, size_t len, size_t person, uint64_t place) {
    for (size_t i = 0; i < len; i++)
        bytes[i] = (uint8_t)(person << 4 | ((place + i) * SCRAMBLER >> 56 & 15));
}

static inline void assert_output(struct span data, unsigned stream, uint64_t place) {
    AUTO_FREE uint8_t *right = xmalloc(data.len + 1);
    fill_output(right, data.len, stream, place);
    if (data.len && memcmp(data.data, right, data.len) != 0)
        fail_msg("the %zu bytes of output from %ju are wrong", data.len, (uintmax_t)place);
}

static inline void assert_input(struct span data, size_t person, uint64_t place) {
    AUTO_FREE uint8_t *right = xmalloc(data.len + 1);
    fill_input(right, data.len, person, place);
    if (memcmp(data.data, right, data.len) != 0)
        fail_msg("the %zu bytes of input from %ju are wrong", data.len, (uintmax_t)place);
}

static inline struct session *the_session(void) {
    return tree_get(&sessions.by_id, SESSION_ID);
}

static inline void assert_within_window(const struct outbox *outbox) {
    size_t window = MIN(MAX(256 * KIB + outbox->growth, outbox->filled_window), outbox->max_window);
    assert_in_range(outbox->unacknowledged.weight, 0, window + 64 * KIB + MAX_CHUNK_BYTES);
}

static inline void assert_bounded(const struct session *session) {
    assert_within_window(&session->output);
    assert_within_window(&session->journal.entries);
    assert_in_range(session->scrollback.len, 0, 64 * KIB);
    for (const struct attachment *guest = session->guests; guest; guest = guest->next)
        assert_in_range(channel_queued(guest->stream->channel), 0, 400 * KIB);
}

static inline json_t *attach_request(const struct participant *who) {
    return json_pack("{ss so}", "SessionID", SESSION_ID, "Visitor",
                     record_encode(&participant_type, who));
}

/* `request` is the owner's attach_request. */
static inline void start_session(json_t *request, struct session_info *info,
                                 struct session_terms terms, struct source *source,
                                 struct frame_stream *owner) {
    text_replace(&info->id, SESSION_ID);
    json_object_set_new(request, "Session", record_encode(&session_info_type, info));
    json_object_set_new(request, "Terms", record_encode(&session_terms_type, &terms));
    struct error err;
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_decode_order(&sessions, request, &err);
    assert_non_null(order);
    session_start(&sessions, order, source, owner);
}
