/* What output can leave switched on in a terminal, and how to get from one such state to another.
 */
#pragma once

#include "cli/terminal/sequence.h"

#define MAX_KEYBOARD_DEPTH 8

/* How far a sequence reaches. Each includes those before it. */
enum reach {
    REACH_TEXT,     /* characters, colours and the cursor's place */
    REACH_DISPLAY,  /* the other screen, margins, the cursor's shape */
    REACH_KEYBOARD, /* what keys, the mouse and pasting send */
    REACH_ANYTHING, /* queries, and all that is not known to be harmless */
};

/* What saving the cursor saves too. */
struct pen {
    uint32_t attributes;    /* a bit for each group that one code switches off */
    char character_sets[4]; /* G0 to G3; 0 for ASCII */
    uint8_t shift;          /* the one in use */
};

/* Zeroed, it is a terminal as a shell hands it to a command. */
struct modes {
    uint64_t switched; /* a bit for each known mode that is not at its default */
    int other_screen;  /* the mode that entered it, or 0 */
    int top, bottom;   /* margins; 0 for none */
    int cursor_shape, other_keys;
    bool has_keypad, has_link;
    uint8_t colours; /* a bit each: the palette, the foreground, the background, the cursor's */
    struct pen pen, saved_pens[2];
    struct keyboard { /* kitty's protocol has a stack for each screen */
        int flags[MAX_KEYBOARD_DEPTH + 1], depth;
    } keyboards[2];
};

/* Each notes what the sequence changes, and returns its reach. */
enum reach modes_apply_control(struct modes *modes, uint8_t control);
enum reach modes_apply_escape(struct modes *modes, const char *text);
enum reach modes_apply_osc(struct modes *modes, const char *text);
/* `rows` is the terminal's height, or 0. Give a sequence that sets modes one number at a time. */
enum reach modes_apply_csi(struct modes *modes, const struct csi *csi, int rows);
bool csi_sets_modes(const struct csi *csi);

/* Whether the terminal may send something while nobody types. */
bool modes_send_reports(const struct modes *modes);

/* Of a fixed size, so that a signal's handler can fill it. */
struct mode_changes {
    char text[1024];
    size_t len;
};

/* Adds the sequences that turn `*from` into `to`, as far as they are within `reach`, and updates
 * `*from`. Colours and links are only ever reset. */
void modes_change(struct modes *from, const struct modes *to, enum reach reach,
                  struct mode_changes *changes);
