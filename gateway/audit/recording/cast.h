/* Turns a journal into asciicast v2, piece by piece and with no I/O. Entries are untrusted. */
#pragma once

#include "base/text.h"
#include "home/frame.h"
#include "model/exec/session.h"

/* Starts the label of a marker that stands for a part which is not there. */
#define CAST_MISSING "missing: "
/* The labels of the markers round bytes that no keeper saw pass. */
#define CAST_UNVERIFIED "unverified: only the task's shim has reported what follows"
#define CAST_VERIFIED "verified again"
/* The labels of the markers where a direction reached the header's "limit". */
#define CAST_INPUT_CUT "cut: the rest of the input is over the limit, and was not recorded"
#define CAST_OUTPUT_CUT "cut: the rest of the output is over the limit, and was not recorded"
/* These start the labels of a keeper's marks. "NAME (MODE)" follows the first three. */
#define CAST_JOINED "joined: "
#define CAST_LEFT "left: "
#define CAST_TYPING "typing: "
#define CAST_UNMARKED "unmarked: "

#define CAST_PAGE_BYTES (512 * KIB) /* passed by one entry at most */

static inline bool cast_is_guest_mark(const char *label) {
    return text_after(label, CAST_JOINED) || text_after(label, CAST_LEFT) ||
           text_after(label, CAST_TYPING) || text_after(label, CAST_UNMARKED);
}

/* The state that one page of an export passes to the next. Starts zeroed. */
struct cast {
    int64_t offset;    /* of the next entry */
    int64_t time_ms;   /* of the last event; it never goes back */
    int64_t until_ms;  /* where the export of a live session stops; 0 for an ended one */
    bool is_at_keeper; /* the last entry came from the server that keeps the session now */
    bool is_unverified;
    struct partial_char { /* for each stream, the start of a character */
        uint8_t len, bytes[3];
    } held[ENTRY_STDERR + 1];
};

bool entry_ends_session(const struct frame *entry);

/* The caller frees the cursor. It needs no escaping in a URL. */
char *cast_to_cursor(const struct cast *cast);
MUST_USE int cast_from_cursor(struct cast *cast, const char *cursor, struct error *err);

/* Each appends whole lines of UTF-8. */
void cast_write_header(const struct session_info *info, struct buf *out);
/* Takes entries from the cast's offset on until `out` has `limit` bytes. Returns whether the export
 * is complete: the last one ended the session, or `until_ms` is reached. */
bool cast_write_entries(struct cast *cast, struct span entries, size_t limit, struct buf *out);
/* Before a gap: writes a replacement for each partial character, whose rest will never come. */
void cast_flush(struct cast *cast, struct buf *out);
/* The same, and then a marker. */
void cast_write_missing(struct cast *cast, const char *what, struct buf *out);
