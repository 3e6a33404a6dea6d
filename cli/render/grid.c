#include "cli/render/grid.h"

#define REPLACEMENT 0xfffd
#define SECOND_HALF UINT32_MAX /* of a wide character */

static bool is_inside(const struct grid *grid, int row) {
    return row >= 0 && row < grid->height;
}

static int first_row_of(const struct grid *grid, int row) {
    while (row > 0 && grid->rows[row - 1]->wrap_at)
        row--;
    return row;
}

static int last_row_of(const struct grid *grid, int row) {
    while (row + 1 < grid->height && grid->rows[row]->wrap_at)
        row++;
    return row;
}

/* Reporting. */

/* These would make a terminal show a line in another order than it has. */
static bool sets_direction(uint32_t code) {
    return (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

static void append_character(struct buf *out, uint32_t code) {
    if (code == SECOND_HALF || sets_direction(code))
        return;
    if (code < ' ' || (code >= 0x7f && code < 0xa0) || code >> 11 == 0x1b || code > 0x10ffff)
        code = REPLACEMENT;
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t *bytes = buf_reserve(out, more + 1);
    for (size_t i = more; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3f);
    bytes[0] = (uint8_t)(leads[more] | code);
    out->len += more + 1;
}

void row_text(const struct row *row, int count, struct buf *out) {
    for (const struct cell *cell = row->cells; cell < row->cells + count; cell++) {
        append_character(out, cell->characters[0] ? cell->characters[0] : ' ');
        for (size_t i = 1; i < CELL_CHARACTERS && cell->characters[i]; i++)
            append_character(out, cell->characters[i]);
    }
}

void write_in_pieces(struct line line, struct buf *out) {
    while (line.text.len > RENDER_MAX_LINE_BYTES) {
        size_t len = RENDER_MAX_LINE_BYTES;
        while ((line.text.data[len] & 0xc0) == 0x80)
            len--;
        line_write(
            &(struct line){line.kind, LINE_GOES_ON, line.time_ms, span_take(&line.text, len)}, out);
    }
    line_write(&line, out);
}

static bool is_unreported(const struct grid *grid, int first, int last) {
    for (int row = first; row <= last; row++)
        if (grid->rows[row]->is_unreported)
            return true;
    return !first && grid->scrolled_off.len;
}

static void report_line(struct grid *grid, int first, int last) {
    AUTO_BUF struct buf text = {0};
    if (!first) {
        text = grid->scrolled_off;
        grid->scrolled_off = (struct buf){0};
    }
    struct line line = {
        LINE_OUTPUT, .ending = grid->rows[last]->used == grid->width ? LINE_FILLS_ROW : LINE_ENDS};
    for (int at = first; at <= last; at++) {
        struct row *row = grid->rows[at];
        row_text(row, at < last ? row->wrap_at : row->used, &text);
        line.time_ms = MAX(line.time_ms, row->time_ms);
        row->is_unreported = false;
    }
    line.text = buf_span(&text);
    while (line.text.len && line.text.data[line.text.len - 1] == ' ')
        line.text.len--;
    write_in_pieces(line, grid->out);
}

void grid_report_above(struct grid *grid, int row) {
    for (int first = 0, last; first < grid->height; first = last + 1) {
        last = last_row_of(grid, first);
        if (last >= row)
            return;
        if (is_unreported(grid, first, last))
            report_line(grid, first, last);
    }
}

/* Those above it come first, to keep the order. */
static void report_through(struct grid *grid, int row) {
    grid_report_above(grid, last_row_of(grid, row) + 1);
}

static bool is_edited(const struct grid *grid, int row) {
    return grid->edited_row != NO_ROW &&
           first_row_of(grid, row) == first_row_of(grid, grid->edited_row);
}

/* The other lines go with it, so that a screen that is drawn anew is not mixed with the next. A
 * full-screen program may show one text after another without moving the cursor away. */
static void prepare_loss(struct grid *grid, int row) {
    if (is_edited(grid, row) &&
        !(grid->is_alternate && grid->rows[grid->edited_row]->time_ms < grid->now_ms))
        return;
    int lost = first_row_of(grid, row);
    if (!is_unreported(grid, lost, last_row_of(grid, row)))
        return;
    for (int first = 0, last; first < grid->height; first = last + 1) {
        last = last_row_of(grid, first);
        if ((first == lost || !is_edited(grid, first)) && is_unreported(grid, first, last))
            report_line(grid, first, last);
    }
}

/* Changing. */

static void trim(struct row *row) {
    while (row->used && !row->cells[row->used - 1].characters[0])
        row->used--;
}

static void set_cell(struct grid *grid, int at, int column, struct cell cell) {
    struct row *row = grid->rows[at];
    if (memcmp(&row->cells[column], &cell, sizeof(cell)) == 0)
        return;
    if (row->cells[column].characters[0])
        prepare_loss(grid, at);
    row->cells[column] = cell;
    row->used = MAX(row->used, column + 1);
    trim(row);
    row->is_unreported = row->used;
    row->time_ms = grid->now_ms;
    grid->edited_row = at;
}

void grid_put(struct grid *grid, int row, int column, struct cell cell, int width) {
    if (!is_inside(grid, row) || column < 0 || column >= grid->width)
        return;
    if (!column && row && grid->edge) {
        if (!grid->rows[row - 1]->wrap_at && grid->rows[row]->used)
            prepare_loss(grid, row); /* before it becomes part of another line */
        grid->rows[row - 1]->wrap_at = MIN(grid->edge, grid->width);
    }
    if (cell.characters[0] == ' ' && !cell.characters[1])
        cell = (struct cell){0};
    set_cell(grid, row, column++, cell);
    if (width > 1 && column < grid->width)
        set_cell(grid, row, column++, (struct cell){{SECOND_HALF}});
    grid->edge = column >= grid->width - 1 ? column : 0; /* a wide one needs two cells */
}

void grid_note_cursor(struct grid *grid, int row, int column) {
    if (!column || column < grid->width - 2)
        grid->edge = 0;
    if (is_inside(grid, row) && !is_edited(grid, row))
        grid->edited_row = NO_ROW;
}

void grid_note_line_feed(struct grid *grid, int row) {
    if (grid->is_alternate || !is_inside(grid, row) || grid->rows[row]->used)
        return;
    grid->rows[row]->is_unreported = true;
    grid->rows[row]->time_ms = grid->now_ms;
}

static void blank(struct row *row, int left, int right) {
    if (left < MIN(right, row->used))
        memset(row->cells + left, 0, (size_t)(MIN(right, row->used) - left) * sizeof(struct cell));
    trim(row);
}

static void clear_row(struct row *row) {
    blank(row, 0, GRID_MAX_COLUMNS);
    row->wrap_at = 0;
    row->is_unreported = false;
    row->time_ms = 0;
}

static struct area clip(const struct grid *grid, struct area area) {
    return (struct area){MAX(area.top, 0), MIN(area.bottom, grid->height), MAX(area.left, 0),
                         MIN(area.right, grid->width)};
}

/* Lets go of the blank rows at the end of that row's line. */
static void shorten_line(struct grid *grid, int row) {
    int first = first_row_of(grid, row);
    for (int last = last_row_of(grid, row); last >= first && !grid->rows[last]->used; last--) {
        clear_row(grid->rows[last]);
        struct row *above = last > first ? grid->rows[last - 1] : NULL;
        if (!above || above->used == above->wrap_at)
            return;
        above->wrap_at = 0;
    }
}

void grid_erase(struct grid *grid, struct area area) {
    area = clip(grid, area);
    if (area.bottom - area.top == grid->height && area.right - area.left == grid->width)
        grid_report_above(grid, grid->height);
    if (area.bottom - area.top == grid->height)
        grid->edited_row = NO_ROW;
    for (int at = area.top; at < area.bottom; at++) {
        struct row *row = grid->rows[at];
        if (area.left >= row->used)
            continue;
        prepare_loss(grid, at);
        blank(row, area.left, area.right);
        /* A line editor erases a long line row by row. */
        if (!grid->is_alternate && is_edited(grid, at))
            shorten_line(grid, at);
        else if (!row->used)
            clear_row(row);
        else if (area.right == grid->width)
            row->wrap_at = 0;
    }
}

void grid_copy(struct grid *grid, struct area to, int from_row, int from_column) {
    int down = from_row - to.top, right = from_column - to.left;
    to = clip(grid, to);
    for (int i = 0; i < to.bottom - to.top; i++) {
        int row = down >= 0 ? to.top + i : to.bottom - 1 - i;
        for (int j = 0; j < to.right - to.left && is_inside(grid, row + down); j++) {
            int column = right >= 0 ? to.left + j : to.right - 1 - j;
            if (column + right >= 0 && column + right < grid->width)
                set_cell(grid, row, column, grid->rows[row + down]->cells[column + right]);
        }
    }
}

/* A line may be longer than the screen. */
static void let_top_row_go(struct grid *grid) {
    const struct row *row = grid->rows[0];
    if (!row->wrap_at || !is_unreported(grid, 0, last_row_of(grid, 0))) {
        report_through(grid, 0);
        return;
    }
    row_text(row, row->wrap_at, &grid->scrolled_off);
    if (grid->scrolled_off.len < RENDER_MAX_LINE_BYTES)
        return;
    write_in_pieces(
        (struct line){LINE_OUTPUT, LINE_GOES_ON, row->time_ms, buf_span(&grid->scrolled_off)},
        grid->out);
    buf_clear(&grid->scrolled_off);
    grid->rows[1]->is_unreported = true;
}

void grid_scroll(struct grid *grid, int top, int bottom, int up) {
    top = MAX(top, 0);
    bottom = MIN(bottom, grid->height);
    for (int count = MIN(abs(up), bottom - top); count > 0; count--) {
        int leaving = up > 0 ? top : bottom - 1, entering = up > 0 ? bottom - 1 : top;
        struct row *row = grid->rows[leaving];
        if (leaving)
            report_through(grid, leaving);
        else
            let_top_row_go(grid);
        memmove(grid->rows + top + (up < 0), grid->rows + top + (up > 0),
                (size_t)(bottom - top - 1) * sizeof(struct row *));
        clear_row(grid->rows[entering] = row);
        if (top)
            grid->rows[top - 1]->wrap_at = 0;
    }
    grid->edited_row = NO_ROW;
}

int grid_resize(struct grid *grid, int height, int width, int cursor_row) {
    int up = MAX(cursor_row + 1 - height, 0);
    grid_scroll(grid, 0, grid->height, up);
    for (int row = 0; row < grid->height; row++) {
        if (row >= height ? grid->rows[row]->used : grid->rows[row]->used > width)
            report_through(grid, row);
    }
    for (int row = 0; row < MAX(height, grid->height); row++) {
        if (!grid->rows[row])
            grid->rows[row] = NEW(struct row);
        blank(grid->rows[row], width, GRID_MAX_COLUMNS);
        if (row >= height)
            clear_row(grid->rows[row]);
    }
    grid->height = height;
    grid->width = width;
    return up;
}
