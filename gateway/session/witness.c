#include "gateway/session/witness.h"

#include "home/frame_queue.h"
#include "home/outbox.h"

/* What an owner who comes back may be shown again: a window, or a terminal's scrollback. */
#define TERMINAL_REPLAY_BYTES (128 * KIB)
#define PIPE_REPLAY_BYTES (2 * MIB)
/* What an owner may send again that another keeper has recorded. */
#define RESEND_BYTES ((int64_t)(PIPE_WINDOW_BYTES + MIB))

/* A direction whose bytes are matched to the journal by their offsets. */
struct track {
    struct frame_queue seen; /* relayed, and not recorded yet */
    uint64_t offset;         /* at which its next entry begins */
    uint64_t end;            /* nothing before this will be relayed any more */
};

struct witness {
    witness_record_fn *record;
    void *ctx;
    bool tty, records_input, is_detached;
    bool is_cut[DIRECTION_COUNT];
    unsigned owners;     /* two, until the shim has fenced the earlier one */
    uint64_t resumed_at; /* what the last of them claims to have */

    struct frame_queue entries; /* wait for their output to be relayed */
    uint64_t joined_at;         /* input before this entry passed through another keeper */
    uint64_t next_entry, time_ms;

    struct track output;
    int64_t replay_left; /* output at earlier offsets is not recorded, so it is bounded */

    /* A limited pipe has one caller, whose input must stay in step to be cut at the right byte. */
    bool tracks_input, awaits_first_ack;
    struct track piped;
    uint64_t piped_elsewhere; /* what the shim had taken when the owner resumed */
    int64_t resend_left;      /* of input at offsets before a join's, which is not recorded */

    struct buf input;       /* of any other session: relayed, and not recorded yet */
    uint64_t input_end;     /* of the owner, who sends some again after a resume */
    struct buf stale_input; /* of earlier owners, which the shim has not journalled */
};

static void emit(struct witness *witness, uint16_t kind, struct span data) {
    witness->record(witness->ctx,
                    &(struct frame){FRAME_ENTRY, witness->next_entry++, .time_ms = witness->time_ms,
                                    .entry_kind = kind, .data = data});
}

static void record_tracked(struct witness *witness, struct track *track, const struct frame *entry,
                           size_t units) {
    uint64_t at = track->offset, end = at + units;
    AUTO_BUF struct buf bytes = {0};
    struct span claimed = entry->data;
    bool is_verified = true;
    while (at < end) {
        const struct frame *seen = track->seen.first ? &track->seen.first->frame : NULL;
        bool was_seen = seen && seen->offset == at;
        uint64_t next = MIN(end, was_seen ? at + frame_units(seen) : seen ? seen->offset : end);
        struct span unseen = span_take(&claimed, next - at);
        buf_append(&bytes,
                   was_seen ? span_of(seen->data.data, MIN(seen->data.len, next - at)) : unseen);
        is_verified &= was_seen;
        frame_queue_trim(&track->seen, at = next);
    }
    track->offset = end;
    emit(witness, entry->entry_kind | (is_verified ? 0 : ENTRY_UNVERIFIED), buf_span(&bytes));
}

/* Several callers may type, so input is matched by its amount alone. */
static void record_input(struct witness *witness, const struct frame *entry) {
    struct span seen = buf_span(&witness->input);
    if (entry->offset < witness->joined_at || seen.len < entry->data.len) {
        emit(witness, ENTRY_STDIN | ENTRY_UNVERIFIED, entry->data);
        return;
    }
    emit(witness, ENTRY_STDIN, span_take(&seen, entry->data.len));
    buf_consume(&witness->input, entry->data.len);
}

static bool awaits_relay(const struct witness *witness, const struct frame *entry) {
    size_t units = entry_output_units(entry);
    if (units)
        return witness->output.offset + units > witness->output.end;
    uint64_t end = MAX(witness->piped.end, witness->joined_at ? witness->piped_elsewhere : 0);
    return entry->entry_kind == ENTRY_STDIN && witness->tracks_input &&
           witness->piped.offset + entry->data.len > end;
}

static void record_entries(struct witness *witness, bool waits) {
    while (witness->entries.first) {
        const struct frame *next = &witness->entries.first->frame;
        size_t units = entry_output_units(next);
        bool is_cut = next->entry_kind <= ENTRY_STDERR &&
                      witness->is_cut[direction_of((enum stream_id)next->entry_kind)];
        if (waits && !is_cut && awaits_relay(witness, next))
            return;
        witness->time_ms = next->time_ms;
        if (is_cut)
            emit(witness, next->entry_kind, span_of_text(""));
        else if (units)
            record_tracked(witness, &witness->output, next, units);
        else if (next->entry_kind == ENTRY_STDIN && witness->tracks_input)
            record_tracked(witness, &witness->piped, next, next->data.len);
        else if (next->entry_kind == ENTRY_STDIN)
            record_input(witness, next);
        else
            emit(witness, next->entry_kind, next->data);
        free(frame_queue_pop(&witness->entries));
    }
}

/* An owner who has lost the connection will get the output later; a detached one never. */
static void advance(struct witness *witness) {
    record_entries(witness, witness->owners || !witness->is_detached);
}

static void flush_input(struct witness *witness, struct buf *input) {
    for (struct span left = buf_span(input); left.len;)
        emit(witness, ENTRY_STDIN, span_take(&left, FRAME_DATA_BYTES));
    buf_clear(input);
}

void witness_flush(struct witness *witness) {
    record_entries(witness, false);
    for (struct queued_frame *left; (left = frame_queue_pop(&witness->output.seen)); free(left))
        emit(witness, left->frame.stream == STREAM_STDERR ? ENTRY_STDERR : ENTRY_STDOUT,
             left->frame.data);
    for (struct queued_frame *left; (left = frame_queue_pop(&witness->piped.seen)); free(left))
        emit(witness, ENTRY_STDIN, left->frame.data);
    flush_input(witness, &witness->stale_input);
    flush_input(witness, &witness->input);
}

void witness_add_empty_entry(struct witness *witness) {
    emit(witness, ENTRY_STATE, span_of_text(""));
}

void witness_cut(struct witness *witness, enum direction direction) {
    if (witness->is_cut[direction])
        return;
    witness->is_cut[direction] = true;
    if (direction == DIRECTION_OUT) {
        frame_queue_clear(&witness->output.seen);
    } else {
        frame_queue_clear(&witness->piped.seen);
        buf_clear(&witness->input);
        buf_clear(&witness->stale_input);
    }
    advance(witness);
}

void witness_join(struct witness *witness, uint64_t first_entry, struct journal_place place) {
    bool is_return = witness->next_entry || witness->entries.first;
    frame_queue_clear(&witness->entries);
    size_t seen = witness->output.seen.weight, piped = witness->piped.seen.weight;
    frame_queue_trim(&witness->output.seen, place.output_offset);
    frame_queue_trim(&witness->piped.seen, place.input_offset);
    witness->resend_left =
        RESEND_BYTES - (is_return ? 0 : (int64_t)(piped - witness->piped.seen.weight));
    witness->piped.offset = place.input_offset;
    if (is_return) /* the other keeper has recorded what this one relayed before it */
        buf_clear(&witness->input);
    else
        witness->replay_left -= (int64_t)(seen - witness->output.seen.weight);
    witness->output.offset = place.output_offset;
    witness->next_entry = first_entry;
    witness->joined_at = place.end;
}

void witness_take_entry(struct witness *witness, const struct frame *entry) {
    frame_queue_push(&witness->entries, entry);
    advance(witness);
}

void witness_note_state(struct witness *witness, enum session_state state) {
    witness->is_detached = state == SESSION_DETACHED;
    if (state >= SESSION_ENDED)
        witness_flush(witness);
}

static void skip_output(struct witness *witness, uint64_t offset) {
    witness->output.end = MAX(witness->output.end, offset);
    advance(witness);
}

void witness_owner_came(struct witness *witness, const struct participant *owner) {
    witness->owners++;
    witness->resumed_at = owner->resumes ? (uint64_t)owner->offset : 0;
    if ((witness->awaits_first_ack = owner->resumes))
        return;
    witness->input_end = 0;
    if (!witness->entries.first) { /* or else it would be taken for this owner's */
        buf_append(&witness->stale_input, buf_span(&witness->input));
        buf_clear(&witness->input);
    }
}

void witness_expect_replay(struct witness *witness) {
    witness->replay_left = witness->tty ? TERMINAL_REPLAY_BYTES : PIPE_REPLAY_BYTES;
}

bool witness_is_deceived(const struct witness *witness) {
    return witness->replay_left < 0 || witness->resend_left < 0;
}

void witness_owner_left(struct witness *witness) {
    witness->owners--;
    advance(witness);
}

static void see_output(struct witness *witness, struct frame frame) {
    uint64_t end = frame.offset + frame_units(&frame);
    uint64_t from = MAX(witness->output.end, witness->output.offset);
    witness->replay_left -= (int64_t)MIN(frame.data.len, from - MIN(from, frame.offset));
    if (end > from) {
        frame_advance(&frame, from - MIN(from, frame.offset));
        frame_queue_push(&witness->output.seen, &frame);
    }
    skip_output(witness, end);
}

static void see_piped(struct witness *witness, struct frame frame) {
    struct track *piped = &witness->piped;
    uint64_t end = frame.offset + frame.data.len;
    frame_advance(&frame, piped->end - MIN(piped->end, frame.offset));
    size_t fresh = frame.data.len;
    frame_advance(&frame, piped->offset - MIN(piped->offset, frame.offset));
    witness->resend_left -= (int64_t)(fresh - frame.data.len);
    if (frame.data.len)
        frame_queue_push(&piped->seen, &frame);
    piped->end = MAX(piped->end, end);
    advance(witness);
}

static void see_ack(struct witness *witness, uint64_t offset) {
    if (witness->joined_at) /* another keeper relayed that much */
        witness->input_end = MAX(witness->input_end, offset);
    if (witness->awaits_first_ack)
        witness->piped_elsewhere = offset;
    witness->awaits_first_ack = false;
    advance(witness);
}

static void see_input(struct witness *witness, struct frame frame, bool is_owners) {
    if (witness->tracks_input) {
        see_piped(witness, frame);
        return;
    }
    if (is_owners) {
        uint64_t end = frame.offset + frame.data.len;
        frame_advance(&frame, witness->input_end - MIN(witness->input_end, frame.offset));
        witness->input_end = MAX(witness->input_end, end);
    }
    buf_append(&witness->input, frame.data);
}

void witness_see(struct witness *witness, const struct frame *frame, bool is_from_caller,
                 bool is_owners) {
    if (witness->is_cut[is_from_caller ? DIRECTION_IN : DIRECTION_OUT] && frame_units(frame))
        return;
    if (is_from_caller && frame->type == FRAME_DATA && witness->records_input)
        see_input(witness, *frame, is_owners);
    if (is_from_caller || !is_owners)
        return;
    if (frame->type == FRAME_DATA || frame->type == FRAME_END)
        see_output(witness, *frame);
    else if (frame->type == FRAME_STARTED) /* the shim has checked the claim */
        skip_output(witness, witness->resumed_at);
    else if (frame->type == FRAME_GAP)
        skip_output(witness, frame->offset);
    else if (frame->type == FRAME_DETACH) /* the state entry may be held up by a full journal */
        witness->is_detached = true;
    else if (frame->type == FRAME_ACK)
        see_ack(witness, frame->offset);
}

size_t witness_held_bytes(const struct witness *witness) {
    return witness->entries.weight + witness->output.seen.weight + witness->piped.seen.weight +
           witness->input.len + witness->stale_input.len;
}

struct witness *witness_new(const struct session_info *info, witness_record_fn *record, void *ctx) {
    struct witness *witness = NEW(struct witness);
    *witness = (struct witness){record,
                                ctx,
                                info->tty,
                                .records_input = info->records_input,
                                .is_detached = info->state == SESSION_DETACHED,
                                .tracks_input = info->record_limit && !info->tty};
    return witness;
}

void witness_free(struct witness *witness) {
    if (!witness)
        return;
    frame_queue_clear(&witness->entries);
    frame_queue_clear(&witness->output.seen);
    frame_queue_clear(&witness->piped.seen);
    buf_clear(&witness->input);
    buf_clear(&witness->stale_input);
    free(witness);
}
