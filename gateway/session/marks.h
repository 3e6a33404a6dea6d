/* Who joined a terminal, who left it and who typed, as its keeper saw. Each mark waits here for the
 * entry of the recording that will carry it. There is no I/O. */
#pragma once

#include "gateway/audit/recording/segment.h"

/* Starts zeroed, with nobody known to be typing. */
struct marks {
    struct vec waiting;
    char *typist;           /* "NAME (MODE)" in the last mark of typing; NULL if unknown */
    uint64_t paid_until_ms; /* each mark moves it on, which bounds their rate */
    bool is_skipping;
};

/* When something happened: by the loop's clock, and before which entry of the journal. */
struct mark_moment {
    uint64_t time_ms, entry;
};

void marks_deinit(struct marks *marks);
/* The typing of `who` needs no mark until somebody else has typed. With NULL, anybody's does. */
void marks_assume_typist(struct marks *marks, const struct participant *who);
void marks_note_joined(struct marks *marks, const struct participant *who, struct mark_moment now);
void marks_note_left(struct marks *marks, const struct participant *who, struct mark_moment now);
void marks_note_typing(struct marks *marks, const struct participant *who, struct mark_moment now);
/* Puts the marks up to `now` into `entry`, whose data then borrows from `storage`. */
void marks_load(struct marks *marks, struct mark_moment now, struct frame *entry,
                struct buf *storage);
