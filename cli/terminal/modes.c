#include "cli/terminal/modes.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

#define BELL 0x07
#define SHIFT_OUT 0x0e
#define SHIFT_IN 0x0f
#define SAVE_CURSOR_MODE 1048
#define SAVING_SCREEN_MODE 1049
#define PALETTE 4
#define LINK 8
#define FOREGROUND 10
#define CURSOR_COLOUR 12
#define RESET_COLOUR 100 /* added to the number that sets it */

static const struct known_mode {
    const char *marker;
    int number;
    enum reach reach;
    bool is_on, sends_reports, is_soft_reset;
} known_modes[] = {
    {"", 4, REACH_DISPLAY, .is_soft_reset = true},                  /* inserting */
    {"?", 5, .reach = REACH_DISPLAY},                               /* reverse video */
    {"?", 6, REACH_DISPLAY, .is_soft_reset = true},                 /* origin */
    {"?", 7, REACH_DISPLAY, .is_on = true},                         /* wrapping */
    {"?", 12, .reach = REACH_DISPLAY},                              /* a blinking cursor */
    {"?", 25, REACH_DISPLAY, .is_on = true, .is_soft_reset = true}, /* a visible cursor */
    {"?", 45, .reach = REACH_DISPLAY},                              /* wrapping backwards */
    {"?", 69, .reach = REACH_DISPLAY},                              /* left and right margins */
    {"?", 2026, .reach = REACH_DISPLAY},                            /* holding back the drawing */
    {"", 2, REACH_KEYBOARD, .is_soft_reset = true},                 /* a locked keyboard */
    {"", 12, REACH_KEYBOARD, .is_on = true},                        /* no local echo */
    {"", 20, .reach = REACH_KEYBOARD},                              /* Return sends two bytes */
    {"?", 1, REACH_KEYBOARD, .is_soft_reset = true},                /* cursor keys */
    {"?", 8, REACH_KEYBOARD, .is_on = true},                        /* repeating keys */
    {"?", 66, REACH_KEYBOARD, .is_soft_reset = true},               /* the keypad */
    {"?", 67, .reach = REACH_KEYBOARD},                             /* Backspace sends BS */
    {"?", 2004, .reach = REACH_KEYBOARD},                           /* bracketed paste */
    {"?", 9001, .reach = REACH_KEYBOARD},                           /* Windows' key events */
    /* The mouse, and the forms of its reports. */
    {"?", 9, REACH_KEYBOARD, .sends_reports = true},
    {"?", 1000, REACH_KEYBOARD, .sends_reports = true},
    {"?", 1001, REACH_KEYBOARD, .sends_reports = true},
    {"?", 1002, REACH_KEYBOARD, .sends_reports = true},
    {"?", 1003, REACH_KEYBOARD, .sends_reports = true},
    {"?", 1005, .reach = REACH_KEYBOARD},
    {"?", 1006, .reach = REACH_KEYBOARD},
    {"?", 1007, .reach = REACH_KEYBOARD},
    {"?", 1015, .reach = REACH_KEYBOARD},
    {"?", 1016, .reach = REACH_KEYBOARD},
    {"?", 1004, REACH_KEYBOARD, .sends_reports = true}, /* focus */
    {"?", 2031, REACH_KEYBOARD, .sends_reports = true}, /* changes of theme */
    {"?", 2048, REACH_KEYBOARD, .sends_reports = true}, /* changes of size */
};

/* Codes of SGR, and the one that switches them off. */
static const struct attribute {
    int first, last, off;
} attributes[] = {{1, 2, 22},   {3, 3, 23},   {20, 20, 23}, {4, 4, 24},     {21, 21, 24},
                  {5, 6, 25},   {7, 7, 27},   {8, 8, 28},   {9, 9, 29},     {11, 19, 10},
                  {30, 38, 39}, {90, 97, 39}, {40, 48, 49}, {100, 107, 49}, {26, 26, 50},
                  {51, 52, 54}, {53, 53, 55}, {58, 58, 59}, {60, 64, 65},   {73, 74, 75}};

static uint64_t bit(size_t index) {
    return UINT64_C(1) << index;
}

static struct pen *saved_pen(struct modes *modes) {
    return &modes->saved_pens[modes->other_screen != 0];
}

enum reach modes_apply_control(struct modes *modes, uint8_t control) {
    if (control == SHIFT_OUT || control == SHIFT_IN)
        modes->pen.shift = control == SHIFT_OUT;
    return control >= BELL && control <= SHIFT_IN ? REACH_TEXT : REACH_ANYTHING;
}

enum reach modes_apply_escape(struct modes *modes, const char *text) {
    if (*text >= '(' && *text <= '+' && !text[2] && strchr("012AB", text[1])) {
        modes->pen.character_sets[*text - '('] = (char)(text[1] == 'B' ? 0 : text[1]);
        return REACH_TEXT;
    }
    switch (*text) {
    case '7':
        *saved_pen(modes) = modes->pen;
        return REACH_TEXT;
    case '8':
        modes->pen = *saved_pen(modes);
        return REACH_TEXT;
    case 'n':
    case 'o':
        modes->pen.shift = *text == 'n' ? 2 : 3;
        return REACH_TEXT;
    case '=':
    case '>':
        modes->has_keypad = *text == '=';
        return REACH_KEYBOARD;
    case 'c': /* not every terminal resets its colours with the rest */
        *modes = (struct modes){.colours = modes->colours};
        return REACH_ANYTHING;
    default:
        return strchr("DEM", *text) ? REACH_TEXT : REACH_ANYTHING;
    }
}

static uint8_t colour_bit(long number) {
    return (uint8_t)(number == PALETTE                                 ? 1
                     : number >= FOREGROUND && number <= CURSOR_COLOUR ? 2 << (number - FOREGROUND)
                                                                       : 0);
}

enum reach modes_apply_osc(struct modes *modes, const char *text) {
    char *rest;
    long number = strtol(text, &rest, 10);
    if (number == LINK && *rest == ';') {
        const char *address = strchr(rest + 1, ';');
        modes->has_link = !address || address[1];
    } else if (number >= RESET_COLOUR && !*rest) {
        modes->colours &= (uint8_t)~colour_bit(number - RESET_COLOUR);
    } else if (*rest == ';' && !strchr(rest, '?')) {
        modes->colours |= colour_bit(number);
        /* Further values are for the colours that follow. */
        while (number >= FOREGROUND && number < CURSOR_COLOUR && (rest = strchr(rest + 1, ';')))
            modes->colours |= colour_bit(++number);
    }
    return REACH_ANYTHING;
}

static void apply_attributes(struct pen *pen, const struct csi *csi) {
    for (size_t at = 0; at < csi->count; at++) {
        int code = csi->numbers[at];
        if (code == 4 && csi->ends_in_zero[at]) /* 4:0 is no underline */
            code = 24;
        if (!code)
            pen->attributes = 0;
        for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
            if (code >= attributes[i].first && code <= attributes[i].last)
                pen->attributes |= (uint32_t)bit(i);
            else if (code == attributes[i].off)
                pen->attributes &= (uint32_t)~bit(i);
        }
        if ((code == 38 || code == 48 || code == 58) && !csi->has_parts[at] && at + 1 < csi->count)
            at += csi->numbers[at + 1] == 2 ? 4 : 2;
    }
}

static void switch_screen(struct modes *modes, int number, bool is_on) {
    if (is_on && number >= SAVE_CURSOR_MODE)
        *saved_pen(modes) = modes->pen;
    if (number != SAVE_CURSOR_MODE)
        modes->other_screen = is_on ? modes->other_screen ?: number : 0;
    if (!is_on && number >= SAVE_CURSOR_MODE)
        modes->pen = *saved_pen(modes);
}

static enum reach apply_mode(struct modes *modes, const struct csi *csi) {
    bool is_private = *csi->name == '?', is_on = csi->name[is_private] == 'h';
    int number = csi->numbers[0];
    if (is_private && (number == 47 || (number >= 1047 && number <= SAVING_SCREEN_MODE))) {
        switch_screen(modes, number, is_on);
        return REACH_DISPLAY;
    }
    for (size_t i = 0; i < ARRAY_SIZE(known_modes); i++) {
        const struct known_mode *mode = &known_modes[i];
        if (mode->number == number && (*mode->marker == '?') == is_private) {
            modes->switched = (modes->switched & ~bit(i)) | (is_on != mode->is_on ? bit(i) : 0);
            return mode->reach;
        }
    }
    return REACH_ANYTHING;
}

static void apply_keyboard(struct keyboard *keyboard, const struct csi *csi) {
    int number = csi->numbers[0], how = csi->numbers[1], *flags = &keyboard->flags[keyboard->depth];
    if (*csi->name == '=') {
        *flags = how == 2 ? *flags | number : how == 3 ? *flags & ~number : number;
    } else if (*csi->name == '>') {
        keyboard->depth = MIN(keyboard->depth + 1, MAX_KEYBOARD_DEPTH);
        keyboard->flags[keyboard->depth] = number;
    } else {
        for (int left = MAX(number, 1); left && keyboard->depth; left--)
            keyboard->flags[keyboard->depth--] = 0;
    }
}

static void reset_softly(struct modes *modes) {
    for (size_t i = 0; i < ARRAY_SIZE(known_modes); i++)
        if (known_modes[i].is_soft_reset)
            modes->switched &= ~bit(i);
    modes->pen = *saved_pen(modes) = (struct pen){0};
    modes->top = modes->bottom = 0;
    modes->has_keypad = false;
}

bool csi_sets_modes(const struct csi *csi) {
    const char *name = csi->name + (*csi->name == '?');
    return text_equal(name, "h") || text_equal(name, "l");
}

static bool only_draws(const struct csi *csi) {
    const char *name = csi->name + (text_equal(csi->name, "?J") || text_equal(csi->name, "?K"));
    if (*name == 'J') /* 3 erases the viewer's own scrollback */
        return csi->count == 1 && csi->numbers[0] < 3;
    if (*name == 'T') /* with more numbers it tracks the mouse */
        return csi->count == 1;
    return !name[1] && strchr("@ABCDEFGHIKLMPSXZ`abdefsu", *name);
}

enum reach modes_apply_csi(struct modes *modes, const struct csi *csi, int rows) {
    const char *name = csi->name;
    if (csi_sets_modes(csi))
        return apply_mode(modes, csi);
    if (text_equal(name, "m")) {
        apply_attributes(&modes->pen, csi);
        return REACH_TEXT;
    }
    if (text_equal(name, "r")) {
        modes->top = csi->numbers[0] > 1 ? csi->numbers[0] : 0;
        modes->bottom = rows && csi->numbers[1] >= rows ? 0 : csi->numbers[1];
        return REACH_DISPLAY;
    }
    if (text_equal(name, " q")) {
        modes->cursor_shape = csi->numbers[0];
        return REACH_DISPLAY;
    }
    if (text_equal(name, "!p")) {
        reset_softly(modes);
        return REACH_DISPLAY;
    }
    if (text_equal(name, ">m") && (csi->numbers[0] == 4 || !csi->numbers[0])) {
        modes->other_keys = csi->numbers[0] ? csi->numbers[1] : 0;
        return REACH_KEYBOARD;
    }
    if (name[1] == 'u' && strchr("<=>", *name)) {
        apply_keyboard(&modes->keyboards[modes->other_screen != 0], csi);
        return REACH_KEYBOARD;
    }
    return only_draws(csi) ? REACH_TEXT : REACH_ANYTHING;
}

bool modes_send_reports(const struct modes *modes) {
    for (size_t i = 0; i < ARRAY_SIZE(known_modes); i++)
        if (known_modes[i].sends_reports && modes->switched & bit(i))
            return true;
    return false;
}

static PRINTF(2) void add(struct mode_changes *changes, const char *format, ...) {
    size_t room = sizeof(changes->text) - changes->len;
    va_list arguments;
    va_start(arguments, format);
    size_t len = (size_t)vsnprintf(changes->text + changes->len, room, format, arguments);
    va_end(arguments);
    changes->len += len < room ? len : 0;
}

static void change_keyboard(struct keyboard *from, const struct keyboard *to,
                            struct mode_changes *changes) {
    if (memcmp(from, to, sizeof(*to)) == 0)
        return;
    if (from->depth)
        add(changes, CSI "<%du", from->depth);
    if (from->flags[0] != to->flags[0])
        add(changes, CSI "=%du", to->flags[0]);
    for (int i = 1; i <= to->depth; i++)
        add(changes, CSI ">%du", to->flags[i]);
    *from = *to;
}

/* A screen's keyboard can be changed only while that screen is shown. */
static void change_screen(struct modes *from, const struct modes *to, enum reach reach,
                          struct mode_changes *changes) {
    bool has_keyboard = reach >= REACH_KEYBOARD;
    if (from->other_screen && !to->other_screen) {
        if (has_keyboard)
            change_keyboard(&from->keyboards[1], &to->keyboards[1], changes);
        add(changes, CSI "?%dl", from->other_screen);
        switch_screen(from, from->other_screen, false);
    }
    if (!from->other_screen && has_keyboard)
        change_keyboard(&from->keyboards[0], &to->keyboards[0], changes);
    if (!from->other_screen && to->other_screen) {
        add(changes, CSI "?%dh", to->other_screen);
        switch_screen(from, to->other_screen, true);
    }
    if (from->other_screen && has_keyboard)
        change_keyboard(&from->keyboards[1], &to->keyboards[1], changes);
}

static void change_pen(struct pen *from, const struct pen *to, struct mode_changes *changes) {
    static const char *const shifts[] = {"\017", "\016", ESC "n", ESC "o"};
    if (from->attributes && !to->attributes) {
        add(changes, CSI "0m");
        from->attributes = 0;
    }
    for (int i = 0; i < 4; i++)
        if (from->character_sets[i] != to->character_sets[i])
            add(changes, ESC "%c%c", '(' + i,
                (from->character_sets[i] = to->character_sets[i]) ?: 'B');
    if (from->shift != to->shift)
        add(changes, "%s", shifts[from->shift = to->shift]);
}

static void change_display(struct modes *from, const struct modes *to,
                           struct mode_changes *changes) {
    if (from->top != to->top || from->bottom != to->bottom) { /* which moves the cursor */
        add(changes, ESC "7" CSI "%.0d%s%.0dr" ESC "8", to->top, to->bottom ? ";" : "", to->bottom);
        from->top = to->top;
        from->bottom = to->bottom;
        *saved_pen(from) = from->pen;
    }
    if (from->cursor_shape != to->cursor_shape)
        add(changes, CSI "%d q", from->cursor_shape = to->cursor_shape);
    for (int number = PALETTE; number <= CURSOR_COLOUR; number++)
        if (from->colours & ~to->colours & colour_bit(number))
            add(changes, ESC "]%d" ESC "\\", RESET_COLOUR + number);
    from->colours &= to->colours;
    if (from->has_link && !to->has_link)
        add(changes, ESC "]8;;" ESC "\\");
    from->has_link &= to->has_link;
}

void modes_change(struct modes *from, const struct modes *to, enum reach reach,
                  struct mode_changes *changes) {
    for (size_t i = 0; i < ARRAY_SIZE(known_modes); i++) {
        const struct known_mode *mode = &known_modes[i];
        if (mode->reach > reach || !((from->switched ^ to->switched) & bit(i)))
            continue;
        from->switched ^= bit(i);
        add(changes, CSI "%s%d%c", mode->marker, mode->number,
            mode->is_on != !!(to->switched & bit(i)) ? 'h' : 'l');
    }
    if (reach >= REACH_KEYBOARD && from->has_keypad != to->has_keypad)
        add(changes, (from->has_keypad = to->has_keypad) ? ESC "=" : ESC ">");
    if (reach >= REACH_KEYBOARD && from->other_keys != to->other_keys)
        add(changes, CSI ">4;%.0dm", from->other_keys = to->other_keys);
    if (reach >= REACH_DISPLAY) {
        change_screen(from, to, reach, changes);
        change_display(from, to, changes);
    }
    change_pen(&from->pen, &to->pen, changes);
}
