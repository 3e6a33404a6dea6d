/* Standard input, output and error without blocking, and the terminal's raw mode. All of that is
 * shared with other programs, so it is undone at the end, also on a fatal signal. */
#pragma once

#include "base/loop.h"

struct stdio_file {
    int fd;
    struct watch watch; /* stopped for a file, which is always ready */
    bool is_pipe;
};

/* Opens all three, indexed by their numbers. */
void stdio_open(struct stdio_file files[3], watch_fn *const ready[3], void *ctx);
void stdio_close(struct stdio_file files[3]);

/* Puts the terminal on standard input into raw mode, until stdio_close. */
void stdio_make_raw(void);
/* Leaves the numbers as they are if there is no terminal. */
void stdio_terminal_size(uint16_t *rows, uint16_t *columns);
