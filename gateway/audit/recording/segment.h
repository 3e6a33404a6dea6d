/* The format of a recording's files, with no I/O.
 *
 * A segment is one keeper's run of a session's journal. It is cut into files, so that retention can
 * take its oldest part and a reader can start anywhere. A file is a header and then FRAME_ENTRY
 * frames with consecutive offsets. */
#pragma once

#include "home/frame.h"

#define SEGMENT_HEADER "orchrec\1" /* the last byte is the format's version */
/* Of a file with marks. A release that knows only version 1 would leave out their entries. */
#define SEGMENT_MARKED_HEADER "orchrec\2"
#define SEGMENT_FORMAT 2
#define SEGMENT_HEADER_BYTES 8
#define SEGMENT_FULL_BYTES MIB /* a file of this size gets no further entry */
#define SEGMENT_MAX_BYTES (SEGMENT_FULL_BYTES + FRAME_MAX_BYTES + FRAME_MAX_HEAD_BYTES)

/* Added to the kind of an entry whose data begins with marks. Only a session's home numbers
 * entries, so what its keeper has to say rides in the next one. */
#define ENTRY_MARKED 0x400
#define MARK_MAX_LABEL_BYTES 255

struct mark {
    uint32_t lead_ms; /* how long before its entry it was made */
    char label[MARK_MAX_LABEL_BYTES + 1];
};

struct segment_name {
    int64_t began_ns; /* the same for all files of a segment */
    int64_t first;    /* the offset of the file's first entry */
};

/* The caller frees the result. */
char *segment_name_format(struct segment_name name);
MUST_USE bool segment_name_parse(const char *text, struct segment_name *name);

/* Cuts the header off a file. ERR_UNSUPPORTED for a newer format, and ERR_INVALID for damage. A
 * file with an incomplete header counts as empty. */
MUST_USE int segment_take_header(struct span *file, struct error *err);
/* Cuts off the entry with that offset. False if anything else comes next, as in a torn tail. */
MUST_USE bool segment_take_entry(struct span *entries, uint64_t offset, struct frame *entry);
/* Both leave out ENTRY_MARKED and the marks. This one sets `marks` to them. */
MUST_USE bool segment_take_marked_entry(struct span *entries, uint64_t offset, struct frame *entry,
                                        struct span *marks);
/* Cuts off the next mark, whose label is then UTF-8. False at their end. */
MUST_USE bool segment_take_mark(struct span *marks, struct mark *mark);
/* Appends a mark, or with NULL the end of an entry's marks. */
void segment_put_mark(struct buf *data, const struct mark *mark);
/* The oldest version of the format that can hold these entries. */
int segment_format_of(struct span entries, uint64_t first);
/* The complete entries from the offset `from` on. `entries` starts at the offset `first`. */
struct span segment_entries_from(struct span entries, uint64_t first, uint64_t from);
