/* A shim is as untrusted as its task, so a recording must not rest on its journal. The witness sees
 * the frames that the keeper relays, and puts their bytes into the journal's entries, whose numbers
 * tie the parts of several keepers together. Bytes that it did not see get ENTRY_UNVERIFIED. */
#pragma once

#include "home/frame.h"
#include "model/exec/session.h"

/* Called from inside the functions below. Must not free the witness. */
typedef void witness_record_fn(void *ctx, const struct frame *entry);

struct witness *witness_new(const struct session_info *info, witness_record_fn *record, void *ctx);
/* At the session's end: records all that it still holds. Any sooner, it would use up entry numbers
 * that the next keeper needs. */
void witness_flush(struct witness *witness);
/* After that, for marks that no entry of the shim has carried. */
void witness_add_empty_entry(struct witness *witness);
/* Takes NULL. */
void witness_free(struct witness *witness);
/* No more of that direction is recorded: drops what it holds of it, and leaves its entries empty.
 */
void witness_cut(struct witness *witness, enum direction direction);
size_t witness_held_bytes(const struct witness *witness);

/* What a shim says before it sends its journal. */
struct journal_place {
    uint64_t output_offset; /* at which the first entry that it sends begins */
    uint64_t end;           /* the number of the first entry that it has yet to make */
    uint64_t input_offset;  /* how much input it had journalled before that first entry */
};

/* Before `first_entry` is taken, if another keeper has had those before it. */
void witness_join(struct witness *witness, uint64_t first_entry, struct journal_place place);
void witness_take_entry(struct witness *witness, const struct frame *entry);
/* `state` is that of a state entry, which has yet to be taken. */
void witness_note_state(struct witness *witness, enum session_state state);

void witness_owner_came(struct witness *witness, const struct participant *owner);
/* For an owner who is not the first to come. */
void witness_expect_replay(struct witness *witness);
/* Whether the shim has shown the owner more under offsets that had passed than a replay explains.
 */
bool witness_is_deceived(const struct witness *witness);
void witness_owner_left(struct witness *witness);
/* Any frame between the shim and a caller. Of guests, only what they type is witnessed. */
void witness_see(struct witness *witness, const struct frame *frame, bool is_from_caller,
                 bool is_owners);
