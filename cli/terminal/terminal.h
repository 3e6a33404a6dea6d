/* The user's terminal, on loan to a session or a replay. It is given back as it was: at the end, on
 * a fatal signal, and for as long as this process is suspended or in the background. */
#pragma once

#include "cli/exec/stdio.h"
#include "cli/terminal/screen.h"

/* Set the first group of members, and zero the rest. One may be open at a time. */
struct terminal {
    struct stdio_file *files; /* all three, open */
    enum reach reach;         /* of the output; may be changed at any time */
    /* The output is not an answer to this user, so it is held to `reach` also in a pipe that may
     * lead to their terminal. */
    bool is_second_hand;
    bool adds_returns; /* to line feeds, in raw mode too */
    callback_fn *on_foreground, *on_drained;
    void *ctx;

    bool passes_screen[3]; /* by descriptor */
    bool is_terminal;      /* what they lead to, rather than a pipe */
    struct stdio_file output;
    struct screen screen;
    struct buf unwritten;
    int write_errno;
    bool has_keyboard, wants_raw, is_in_background;
    bool needs_redraw; /* a full-screen program's picture was lost; for the owner to clear */
    struct timer foreground_check;
    struct signal_watch suspend, resume;
};

void terminal_open(struct terminal *terminal);
/* Waits a moment at most for a terminal that takes no output. */
void terminal_close(struct terminal *terminal);

/* Whenever this process is in the foreground. */
void terminal_make_raw(struct terminal *terminal);
/* As Ctrl-Z does outside raw mode. */
void terminal_suspend(void);
/* False while standard input is the shell's to read; on_foreground follows. */
bool terminal_may_read(struct terminal *terminal);
/* As stdio_write, to standard output or error. */
ssize_t terminal_write(struct terminal *terminal, int fd, struct span data);
/* orch's own words, on standard error. They are lost if that is far behind. */
void terminal_tell(struct terminal *terminal, const char *text);
/* Whether all that terminal_write took is written; if not, on_drained follows. */
bool terminal_is_drained(const struct terminal *terminal);

/* Leaves the numbers as they are if there is no terminal. */
void terminal_size(uint16_t *rows, uint16_t *columns);
