/* Stands between a program's output and a terminal: holds back what reaches too far, and knows what
 * the rest has left switched on. */
#pragma once

#include "cli/terminal/modes.h"

/* Starts zeroed. */
struct screen {
    int rows; /* the terminal's height, if it is known */
    struct sequence_reader reader;
    struct modes shown, wanted; /* by the terminal, and by the program */
    bool is_mid_sequence;       /* the terminal has been sent the start of one */
};

/* Appends what the terminal is to get. With REACH_ANYTHING, that is `output` as it is. */
void screen_show(struct screen *screen, struct span output, enum reach reach, struct buf *out);
/* Adds what puts the terminal back as it was, which may be nothing. Safe in a signal's handler. */
void screen_undo(struct screen *screen, struct mode_changes *changes);
/* Adds what switches on again what was undone or held back. */
void screen_redo(struct screen *screen, enum reach reach, struct mode_changes *changes);
