/* What a terminal does in its normal mode, for a caller whose own is raw while the command has
 * none: echo, erasing, and the keys that interrupt and that end the input. No I/O. */
#pragma once

#include "base/buf.h"

#define LINE_EDITOR_BYTES 4096 /* a longer line is passed on in parts */

/* Starts zeroed. */
struct line_editor {
    size_t len;
    uint8_t line[LINE_EDITOR_BYTES];
    bool has_ended;
};

enum line_event {
    LINE_NOTHING,
    LINE_INTERRUPT,
    LINE_QUIT,
    LINE_END_OF_INPUT, /* comes once; only the two above can follow it */
};

/* Takes keys off `typed` up to the first event. Appends to `input` what the command is to read
 * before that, and to `echo` what the caller is to see. */
enum line_event line_editor_type(struct line_editor *editor, struct span *typed, struct buf *input,
                                 struct buf *echo);
/* Appends the unfinished line to `input`. */
void line_editor_flush(struct line_editor *editor, struct buf *input);
/* Appends `output` with a carriage return before each line feed. */
void line_editor_print(struct span output, struct buf *screen);
