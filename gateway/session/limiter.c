#include "gateway/session/limiter.h"

#include "gateway/audit/recording/cast.h"
#include "home/outbox.h"

#define MAX_UNCOUNTED_BYTES (2 * PIPE_WINDOW_BYTES)
#define MAX_SIZE_BYTES (sizeof("65535x65535") - 1)
/* {"State": "ended"} in msgpack: all that an export reads of a state. */
#define ENDED_STATE                                                                                \
    "\x81\xa5State\xa5"                                                                            \
    "ended"

void limiter_resume(struct limiter *limiter, const struct recording_count *stored) {
    limiter->uncounted_bytes = 0;
    if (!stored)
        return;
    limiter->count.entries = MAX(limiter->count.entries, stored->entries);
    for (size_t i = 0; i < DIRECTION_COUNT; i++)
        limiter->count.bytes[i] = MAX(limiter->count.bytes[i], stored->bytes[i]);
}

bool limiter_is_abused(const struct limiter *limiter) {
    return limiter->uncounted_bytes > MAX_UNCOUNTED_BYTES;
}

static void limit_data(struct limiter *limiter, struct frame *entry, enum direction direction,
                       bool is_counted) {
    int64_t *used = &limiter->count.bytes[direction];
    if (limiter_has_cut(limiter, direction)) {
        entry->data.len = 0;
    } else if (!is_counted) {
        limiter->uncounted_bytes += entry->data.len;
        entry->data.len = limiter_is_abused(limiter) ? 0 : entry->data.len;
    } else if ((*used += (int64_t)entry->data.len) > limiter->limit) {
        entry->data.len -= (size_t)(*used - limiter->limit);
        entry->entry_kind |= ENTRY_CUT;
    }
}

struct frame limiter_pass(struct limiter *limiter, const struct frame *entry) {
    struct frame kept = *entry;
    if (!limiter->limit)
        return kept;
    int64_t number = (int64_t)MIN(entry->offset, INT64_MAX - 1);
    bool is_new = number >= limiter->count.entries;
    int kind = entry->entry_kind & ~ENTRY_UNVERIFIED;
    limiter->count.entries = MAX(limiter->count.entries, number + 1);
    if (kind <= ENTRY_STDERR)
        limit_data(limiter, &kept, direction_of((enum stream_id)kind),
                   is_new && kind == entry->entry_kind);
    else if (kind == ENTRY_RESIZE)
        kept.data.len = MIN(kept.data.len, MAX_SIZE_BYTES);
    else
        kept.data = span_of_text(entry_ends_session(entry) ? ENDED_STATE : "");
    return kept;
}
