/* A shim is as untrusted as its task, so a recording must not rest on its journal. The witness sees
 * the frames that the keeper relays, and puts their bytes into the journal's entries, whose numbers
 * tie the parts of several keepers together. Bytes that it did not see get ENTRY_UNVERIFIED. */
#pragma once

#include "home/frame.h"
#include "model/exec/session.h"

/* Called from inside the functions below. Must not free the witness. */
typedef void witness_record_fn(void *ctx, const struct frame *entry);

struct witness *witness_new(const struct session_info *info, witness_record_fn *record, void *ctx);
/* Records all that it still holds. */
void witness_flush(struct witness *witness);
/* Takes NULL. */
void witness_free(struct witness *witness);
size_t witness_held_bytes(const struct witness *witness);

/* For a session that had another keeper: the offsets of its journal's started frame. */
void witness_join(struct witness *witness, uint64_t output_offset, uint64_t journal_end);
void witness_take_entry(struct witness *witness, const struct frame *entry);
/* `state` is that of a state entry, which has yet to be taken. */
void witness_note_state(struct witness *witness, enum session_state state);

void witness_owner_came(struct witness *witness, const struct participant *owner);
void witness_owner_left(struct witness *witness);
/* Any frame between the shim and a caller. Of guests, only what they type is witnessed. */
void witness_see(struct witness *witness, const struct frame *frame, bool is_from_caller,
                 bool is_owners);
