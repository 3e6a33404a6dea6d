/* The characters on a screen, which reports each line before it is lost: when it scrolls off, or is
 * erased or drawn over. A line that is being edited is not lost until the cursor has left it.
 * Positions outside the screen are ignored. */
#pragma once

#include "gateway/audit/search/rendering.h"

#define GRID_MAX_COLUMNS 500
#define GRID_MAX_ROWS 200
#define CELL_CHARACTERS 3 /* one, and marks that combine with it */
#define NO_ROW (-1)

struct cell {
    uint32_t characters[CELL_CHARACTERS]; /* none in a blank */
};

struct row {
    struct cell cells[GRID_MAX_COLUMNS];
    int used;    /* the cells from here on are blank */
    int wrap_at; /* after this many cells the line goes on in the next row; or 0 */
    bool is_unreported;
    int64_t time_ms;
};

/* The ends are not included. */
struct area {
    int top, bottom, left, right;
};

/* Set `out`, zero the rest, and call grid_resize. */
struct grid {
    struct buf *out; /* takes the lines */
    int64_t now_ms;
    int height, width;
    struct row *rows[GRID_MAX_ROWS];
    int edited_row; /* the last that changed, while the cursor stays in its line; or NO_ROW */
    int edge;       /* where the last character ended, if the next may wrap; or 0 */
    bool is_alternate;
    struct buf scrolled_off; /* the unreported start of the top row's line */
};

/* Returns by how many rows the cursor has moved up. */
int grid_resize(struct grid *grid, int height, int width, int cursor_row);
void grid_put(struct grid *grid, int row, int column, struct cell cell, int width);
void grid_note_cursor(struct grid *grid, int row, int column);
/* Before a line feed, so that an empty line is reported too. */
void grid_note_line_feed(struct grid *grid, int row);
void grid_erase(struct grid *grid, struct area area);
void grid_copy(struct grid *grid, struct area to, int from_row, int from_column);
/* Whole rows; down if `up` is negative. */
void grid_scroll(struct grid *grid, int top, int bottom, int up);

/* Reports the lines that end above that row. */
void grid_report_above(struct grid *grid, int row);
/* Appends a row's first `count` cells as UTF-8. */
void row_text(const struct row *row, int count, struct buf *out);
/* Writes a line in as many pieces as it takes. */
void write_in_pieces(struct line line, struct buf *out);
