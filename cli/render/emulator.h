/* A terminal, by libvterm, that draws on a grid. The library gets only whole characters, and
 * control sequences within its bounds. */
#pragma once

#include "cli/render/grid.h"
#include "cli/terminal/sequence.h"

struct emulator {
    struct grid grid;
    struct VTerm *vterm;
    bool is_plain;
    struct sequence_reader reader;
    struct buf unsent;
    uint8_t last_character[4], last_character_len;
    int cursor_row, cursor_column;
    int margins[2]; /* of the scrolling region, as they were set */
};

MUST_USE int emulator_load(struct error *err);
/* Takes up the request's screen, if it has one. The emulator lasts as long as the process. */
void emulator_init(struct emulator *emulator, const struct render_request *request,
                   struct buf *out);
void emulator_write(struct emulator *emulator, struct span output);
void emulator_resize(struct emulator *emulator, int64_t columns, int64_t rows);
/* For the next request's `screen`, to free. Modes are left out. */
char *emulator_save(const struct emulator *emulator);
